/*
 * args.c
 *	  Fetching and checking the arguments of the SQL functions.
 *
 * Sizes are checked before a value is detoasted, so that one far over its
 * limit is refused at no cost.  Messages name the argument, never its value.
 */
#include "postgres.h"

#include "access/detoast.h"
#include "access/xact.h"
#include "utils/timestamp.h"

#include "base/compat.h"
#include "calls/args.h"
#include "calls/payload.h"

/* A value that must not be null */
static Datum
checked_not_null(NullableDatum value, const char *name)
{
	if (value.isnull)
		refuse(ERRCODE_NULL_VALUE_NOT_ALLOWED,
			   errmsg("%s must not be null", name));
	return value.value;
}

/* Text of limited length that may be empty */
static text *
checked_label(NullableDatum value, const char *name)
{
	Size size = toast_raw_datum_size(checked_not_null(value, name)) - VARHDRSZ;

	if (size > MAX_NAME_BYTES)
		refuse(ERRCODE_PROGRAM_LIMIT_EXCEEDED, errmsg("%s is too long", name),
			   errdetail("It has %zu bytes, and the limit is %d.", size,
						 MAX_NAME_BYTES));
	return DatumGetTextPP(value.value);
}

/* Text of limited length that must not be empty */
text *
checked_name(NullableDatum value, const char *name)
{
	text *label = checked_label(value, name);

	if (VARSIZE_ANY_EXHDR(label) == 0)
		refuse(ERRCODE_INVALID_PARAMETER_VALUE,
			   errmsg("%s must not be empty", name));
	return label;
}

/* A SHA-256 hash, or NULL for a request that has no payload */
bytea *
checked_fingerprint(NullableDatum value)
{
	Size size;

	if (value.isnull)
		return NULL;
	size = toast_raw_datum_size(value.value) - VARHDRSZ;
	if (size != FINGERPRINT_BYTES)
		refuse(ERRCODE_INVALID_PARAMETER_VALUE,
			   errmsg("fingerprint must be %d bytes long", FINGERPRINT_BYTES),
			   errdetail("It has %zu bytes.", size),
			   errhint("Use idempotency.fingerprint() for JSON, or sha256() "
					   "for other payloads."));
	return DatumGetByteaPP(value.value);
}

/* An argument that must not be null */
Datum
arg_required(FunctionCallInfo fcinfo, int n, const char *name)
{
	return checked_not_null(fcinfo->args[n], name);
}

/* An argument such as an operation */
text *
arg_label(FunctionCallInfo fcinfo, int n, const char *name)
{
	return checked_label(fcinfo->args[n], name);
}

/* An argument such as a scope or a key */
text *
arg_name(FunctionCallInfo fcinfo, int n, const char *name)
{
	return checked_name(fcinfo->args[n], name);
}

/* The scope, key, fingerprint and operation that many calls begin with */
Request
arg_request(FunctionCallInfo fcinfo)
{
	Request request = {0};

	request.scope = arg_name(fcinfo, 0, "scope");
	request.key = arg_name(fcinfo, 1, "key");
	request.fingerprint = checked_fingerprint(fcinfo->args[2]);
	request.operation = arg_label(fcinfo, 3, "operation");
	return request;
}

/* A result, a status and a body, in that order from argument n on */
Response
arg_response(FunctionCallInfo fcinfo, int n)
{
	return payload_response(fcinfo->args[n], fcinfo->args[n + 1],
							fcinfo->args[n + 2]);
}

/* Writes that bypass the executor would otherwise commit; a standby's too */
void
require_writable(const char *function)
{
	if (XactReadOnly)
		refuse(ERRCODE_READ_ONLY_SQL_TRANSACTION,
			   errmsg("cannot execute idempotency.%s() in a read-only "
					  "transaction",
					  function));
}

/* A ttl or lease argument; zero if it is null */
int64
arg_duration(FunctionCallInfo fcinfo, int n, const char *name)
{
	if (PG_ARGISNULL(n))
		return 0;
	return duration_from_interval(PG_GETARG_INTERVAL_P(n), name);
}

/* The wait argument; zero if it is null */
int64
arg_wait(FunctionCallInfo fcinfo, int n)
{
	int64 length;

	if (PG_ARGISNULL(n))
		return 0;
	length = interval_length(PG_GETARG_INTERVAL_P(n), "wait");
	if (length < 0)
		refuse(ERRCODE_INVALID_PARAMETER_VALUE,
			   errmsg("wait must not be negative"));
	return length;
}
