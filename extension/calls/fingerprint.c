/*
 * fingerprint.c
 *	  fingerprint, fingerprint_request, canonical_json and derive_key.
 *
 * Their results are stored by users, here and downstream, and must be the
 * same in every release, edition and database encoding.
 */
#include "postgres.h"

#include "libpq/pqformat.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "utils/builtins.h"

#include "base/compat.h"
#include "calls/args.h"
#include "calls/fingerprint.h"
#include "fingerprint/canonical_request.h"
#include "machine/token.h"

PG_FUNCTION_INFO_V1(idempotency_canonical_json);
PG_FUNCTION_INFO_V1(idempotency_fingerprint);
PG_FUNCTION_INFO_V1(idempotency_fingerprint_request);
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

/* The fingerprint of a JSON value; ignore may be NULL */
bytea *
fingerprint_of(Jsonb *payload, ArrayType *ignore)
{
	StringInfoData json;

	pq_begintypsend(&json);
	canonical_append(&json, payload, ignore);
	return DatumGetByteaP(sha256_of(&json));
}

/* fingerprint(payload, ignore) */
Datum
idempotency_fingerprint(PG_FUNCTION_ARGS)
{
	Jsonb *payload = DatumGetJsonbP(arg_required(fcinfo, 0, "payload"));
	ArrayType *ignore = PG_ARGISNULL(1) ? NULL : PG_GETARG_ARRAYTYPE_P(1);

	PG_RETURN_BYTEA_P(fingerprint_of(payload, ignore));
}

/* The places that an array of JSON Pointers names */
static Ignore *
ignore_from_pointers(ArrayType *pointers)
{
	ArrayIterator iterator = array_create_iterator(pointers, 0, NULL);
	Ignore *root = palloc0(sizeof(Ignore));
	Datum pointer;
	bool isnull;

	for (int n = 1; array_iterate(iterator, &pointer, &isnull); n++)
	{
		CHECK_FOR_INTERRUPTS();
		if (isnull || !ignore_add(root, text_to_utf8(DatumGetTextPP(pointer))))
			refuse(ERRCODE_INVALID_PARAMETER_VALUE,
				   errmsg("entry %d of ignore is not a JSON Pointer", n),
				   errhint("Begin each name with \"/\", as in /data/sent_at. "
						   "In a name, write ~0 for \"~\" and ~1 for \"/\"."));
	}
	array_free_iterator(iterator);
	return root;
}

/* fingerprint_request(body, content_type, target, ignore) */
Datum
idempotency_fingerprint_request(PG_FUNCTION_ARGS)
{
	Bytes target =
		text_to_utf8(DatumGetTextPP(arg_required(fcinfo, 2, "target")));
	Bytes body = {"", 0};
	Bytes content_type = {"", 0};
	Ignore *ignore = NULL;
	StringInfoData buffer;
	BodyKind kind;
	const bytea *content;

	if (!PG_ARGISNULL(0))
	{
		const bytea *given = PG_GETARG_BYTEA_PP(0);

		body = (Bytes){VARDATA_ANY(given), VARSIZE_ANY_EXHDR(given)};
	}
	if (!PG_ARGISNULL(1))
		content_type = text_to_utf8(PG_GETARG_TEXT_PP(1));
	if (!PG_ARGISNULL(3))
		ignore = ignore_from_pointers(PG_GETARG_ARRAYTYPE_P(3));

	pq_begintypsend(&buffer);
	kind = canonical_append_body(&buffer, body, content_type, ignore);
	if (kind == BODY_BYTES && body.length > 0)
		content = DatumGetByteaP(
			DirectFunctionCall1(sha256_bytea, PG_GETARG_DATUM(0)));
	else
		content = DatumGetByteaP(sha256_of(&buffer));

	if (kind == BODY_JSON && target.length == 0)
		PG_RETURN_BYTEA_P(content);

	/* No JSON begins with a zero byte, so this is no value of fingerprint() */
	pq_begintypsend(&buffer);
	pq_sendbyte(&buffer, 0);
	pq_sendbyte(&buffer, kind);
	pq_sendbytes(&buffer, VARDATA(content), VARSIZE(content) - VARHDRSZ);
	canonical_append_target(&buffer, target);
	return sha256_of(&buffer);
}

/* derive_key(scope, key, step) */
Datum
idempotency_derive_key(PG_FUNCTION_ARGS)
{
	pg_uuid_t *derived = palloc(sizeof(pg_uuid_t));
	StringInfoData parts;
	const bytea *hash;

	pq_begintypsend(&parts);
	canonical_append_counted(&parts,
							 text_to_utf8(arg_name(fcinfo, 0, "scope")));
	canonical_append_counted(&parts, text_to_utf8(arg_name(fcinfo, 1, "key")));
	canonical_append_counted(&parts,
							 text_to_utf8(arg_label(fcinfo, 2, "step")));
	hash = DatumGetByteaP(sha256_of(&parts));

	memcpy(derived->data, VARDATA(hash), UUID_LEN);
	uuid_stamp_version(derived, 8);
	PG_RETURN_UUID_P(derived);
}
