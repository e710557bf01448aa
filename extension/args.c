/*
 * args.c
 *	  Fetching and checking the arguments of the SQL functions.
 *
 * Sizes are checked before a value is detoasted, so that one far over its
 * limit is refused at no cost.  Messages name the argument, never its value.
 * A duration is a number of microseconds.
 */
#include "postgres.h"

#include "access/detoast.h"
#include "access/xact.h"
#include "utils/timestamp.h"

#include "args.h"
#include "compat.h"
#include "settings.h"

/* An argument that must not be null */
Datum
arg_required(FunctionCallInfo fcinfo, int n, const char *name)
{
	if (PG_ARGISNULL(n))
		refuse(ERRCODE_NULL_VALUE_NOT_ALLOWED,
			   errmsg("%s must not be null", name));
	return PG_GETARG_DATUM(n);
}

/* The uncompressed size of a variable-length argument; zero if it is null */
Size
arg_size(FunctionCallInfo fcinfo, int n)
{
	if (PG_ARGISNULL(n))
		return 0;
	return toast_raw_datum_size(PG_GETARG_DATUM(n)) - VARHDRSZ;
}

/* Text of limited length that may be empty */
text *
arg_label(FunctionCallInfo fcinfo, int n, const char *name)
{
	Datum value = arg_required(fcinfo, n, name);
	Size size = arg_size(fcinfo, n);

	if (size > MAX_NAME_BYTES)
		refuse(ERRCODE_PROGRAM_LIMIT_EXCEEDED, errmsg("%s is too long", name),
			   errdetail("It has %zu bytes, and the limit is %d.", size,
						 MAX_NAME_BYTES));
	return DatumGetTextPP(value);
}

/* Text of limited length that must not be empty */
text *
arg_name(FunctionCallInfo fcinfo, int n, const char *name)
{
	text *value = arg_label(fcinfo, n, name);

	if (VARSIZE_ANY_EXHDR(value) == 0)
		refuse(ERRCODE_INVALID_PARAMETER_VALUE,
			   errmsg("%s must not be empty", name));
	return value;
}

/* A SHA-256 hash, or NULL for a request that has no payload */
bytea *
arg_fingerprint(FunctionCallInfo fcinfo, int n)
{
	Size size = arg_size(fcinfo, n);

	if (PG_ARGISNULL(n))
		return NULL;
	if (size != FINGERPRINT_BYTES)
		refuse(ERRCODE_INVALID_PARAMETER_VALUE,
			   errmsg("fingerprint must be %d bytes long", FINGERPRINT_BYTES),
			   errdetail("It has %zu bytes.", size),
			   errhint("Use idempotency.fingerprint() for JSON, or sha256() "
					   "for other payloads."));
	return PG_GETARG_BYTEA_PP(n);
}

/* A result, body or checkpoint, or NULL */
struct varlena *
arg_payload(FunctionCallInfo fcinfo, int n)
{
	return PG_ARGISNULL(n) ? NULL : PG_GETARG_VARLENA_PP(n);
}

/* Enforce idempotency.max_result_size */
void
check_payload_size(Size size, const char *name)
{
	if (size > (Size) idem_max_result_size)
		refuse(ERRCODE_PROGRAM_LIMIT_EXCEEDED, errmsg("%s is too large", name),
			   errdetail("It has %zu bytes, and the limit is %d.", size,
						 idem_max_result_size),
			   errhint("Store less, or raise idempotency.max_result_size."));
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

/* The length of an interval; any negative one gives a negative number */
static int64
interval_length(const Interval *interval, const char *name)
{
	int64 days = (int64) interval->month * DAYS_PER_MONTH + interval->day +
				 interval->time / USECS_PER_DAY;
	int64 length;

	if (INTERVAL_NOT_FINITE(interval))
		refuse(ERRCODE_INVALID_PARAMETER_VALUE,
			   errmsg("%s must be finite", name));

	/* Two days past either bound, the hours cannot bring it back. */
	days = Max(-2, Min(days, MAX_DURATION_DAYS + 2));
	length = days * USECS_PER_DAY + interval->time % USECS_PER_DAY;

	if (length > MAX_DURATION_DAYS * USECS_PER_DAY)
		refuse(ERRCODE_PROGRAM_LIMIT_EXCEEDED, errmsg("%s is too long", name),
			   errdetail("The limit is 100 years."));
	return length;
}

/* A ttl or lease */
int64
duration_from_interval(const Interval *interval, const char *name)
{
	int64 length = interval_length(interval, name);

	if (length <= 0)
		refuse(ERRCODE_INVALID_PARAMETER_VALUE,
			   errmsg("%s must be positive", name));
	return length;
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

/* A duration as the interval that subtracting two timestamps would give */
Datum
duration_to_interval(int64 duration)
{
	Interval *interval = palloc0(sizeof(Interval));

	interval->day = duration / USECS_PER_DAY;
	interval->time = duration % USECS_PER_DAY;
	return IntervalPGetDatum(interval);
}
