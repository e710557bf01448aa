/*
 * fingerprint.c
 *	  fingerprint, canonical_json and derive_key.
 *
 * Their results are stored by users, here and downstream, and must be the
 * same in every release, edition and database encoding.
 */
#include "postgres.h"

#include "libpq/pqformat.h"
#include "mb/pg_wchar.h"
#include "utils/builtins.h"

#include "args.h"
#include "canonical.h"
#include "compat.h"
#include "token.h"

PG_FUNCTION_INFO_V1(idempotency_canonical_json);
PG_FUNCTION_INFO_V1(idempotency_fingerprint);
PG_FUNCTION_INFO_V1(idempotency_derive_key);

/* The SHA-256 of a buffer begun with pq_begintypsend(), as a bytea */
static Datum
sha256_of(StringInfo buffer)
{
	return DirectFunctionCall1(sha256_bytea,
							   PointerGetDatum(pq_endtypsend(buffer)));
}

/* canonical_json(payload) */
Datum
idempotency_canonical_json(PG_FUNCTION_ARGS)
{
	Jsonb *payload = DatumGetJsonbP(arg_required(fcinfo, 0, "payload"));
	StringInfoData json;

	initStringInfo(&json);
	canonical_append(&json, payload, NULL);
	return CStringGetTextDatum(pg_any_to_server(json.data, json.len, PG_UTF8));
}

/* fingerprint(payload, ignore) */
Datum
idempotency_fingerprint(PG_FUNCTION_ARGS)
{
	Jsonb *payload = DatumGetJsonbP(arg_required(fcinfo, 0, "payload"));
	ArrayType *ignore = PG_ARGISNULL(1) ? NULL : PG_GETARG_ARRAYTYPE_P(1);
	StringInfoData json;

	pq_begintypsend(&json);
	canonical_append(&json, payload, ignore);
	return sha256_of(&json);
}

/* Append text as UTF-8 behind its length, so that no two lists read alike */
static void
append_counted(StringInfo out, const text *value)
{
	Utf8 utf8 = to_utf8(VARDATA_ANY(value), VARSIZE_ANY_EXHDR(value));

	pq_sendint32(out, utf8.length);
	pq_sendbytes(out, utf8.bytes, utf8.length);
}

/* derive_key(scope, key, step) */
Datum
idempotency_derive_key(PG_FUNCTION_ARGS)
{
	pg_uuid_t *derived = palloc(sizeof(pg_uuid_t));
	StringInfoData parts;
	const bytea *hash;

	pq_begintypsend(&parts);
	append_counted(&parts, arg_name(fcinfo, 0, "scope"));
	append_counted(&parts, arg_name(fcinfo, 1, "key"));
	append_counted(&parts, arg_label(fcinfo, 2, "step"));
	hash = DatumGetByteaP(sha256_of(&parts));

	memcpy(derived->data, VARDATA(hash), UUID_LEN);
	uuid_stamp_version(derived, 8);
	PG_RETURN_UUID_P(derived);
}
