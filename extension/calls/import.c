/*
 * import.c
 *	  Carrying a key over from another store.
 *
 * An import is written as the claim and the finish that it stands for, both
 * at the time when the old store saw them.  It takes a key by a claim's rules,
 * so that the two can run side by side, but it is not counted as one.
 */
#include "postgres.h"

#include "utils/builtins.h"
#include "utils/timestamp.h"

#include "base/compat.h"
#include "calls/args.h"
#include "calls/recheck.h"
#include "machine/token.h"
#include "store/policy.h"
#include "store/store.h"

PG_FUNCTION_INFO_V1(idempotency_import_key);

enum
{
	ARG_SCOPE,
	ARG_KEY,
	ARG_FINGERPRINT,
	ARG_OPERATION,
	ARG_ANY_PAYLOAD,
	ARG_STATE,
	ARG_RESULT,
	ARG_STATUS,
	ARG_BODY,
	ARG_FINISHED_AT,
	ARG_TTL,
	ARG_SUBJECT
};

/* The fingerprint to store; an empty one matches every payload */
static bytea *
read_fingerprint(FunctionCallInfo fcinfo)
{
	bytea *fingerprint = checked_fingerprint(fcinfo->args[ARG_FINGERPRINT]);

	if (!DatumGetBool(arg_required(fcinfo, ARG_ANY_PAYLOAD, "any_payload")))
		return fingerprint;
	if (fingerprint != NULL)
		refuse(ERRCODE_INVALID_PARAMETER_VALUE,
			   errmsg("fingerprint must be null with any_payload"));
	return cstring_to_text("");
}

/* The state to store; a key in doubt is processing, with a lapsed lease */
static KeyState
read_state(FunctionCallInfo fcinfo)
{
	char *name = TextDatumGetCString(arg_required(fcinfo, ARG_STATE, "state"));

	if (strcmp(name, "completed") == 0)
		return STATE_COMPLETED;
	if (strcmp(name, "failed") == 0)
		return STATE_FAILED;
	if (strcmp(name, "in_doubt") != 0)
		refuse(ERRCODE_INVALID_PARAMETER_VALUE,
			   errmsg("state must be \"completed\", \"failed\" or "
					  "\"in_doubt\""));
	if (!PG_ARGISNULL(ARG_RESULT) || !PG_ARGISNULL(ARG_STATUS) ||
		!PG_ARGISNULL(ARG_BODY))
		refuse(ERRCODE_INVALID_PARAMETER_VALUE,
			   errmsg("a key in doubt has no result, status or body"));
	return STATE_PROCESSING;
}

/* When the attempt ended; the old store's clock may be ahead of ours */
static TimestampTz
read_finished_at(FunctionCallInfo fcinfo)
{
	TimestampTz now = GetCurrentTimestamp();
	TimestampTz finished_at = PG_ARGISNULL(ARG_FINISHED_AT)
								  ? now
								  : PG_GETARG_TIMESTAMPTZ(ARG_FINISHED_AT);

	if (TIMESTAMP_NOT_FINITE(finished_at))
		refuse(ERRCODE_INVALID_PARAMETER_VALUE,
			   errmsg("finished_at must be finite"));
	return Min(finished_at, now);
}

/* Store a record, unless its key is live or being acquired */
static bool
adopt(KeyStore *store, const KeyRecord *record)
{
	for (;;)
	{
		Sighting seen =
			store_find_or_reserve(store, record->scope, record->key);
		WriteResult result;

		if (seen.being_acquired)
			return false;
		if (seen.record == NULL)
		{
			store_insert(store, record);
			return true;
		}
		if (!record_is_expired(seen.record, GetCurrentTimestamp()))
			return false;

		result = store_replace(store, record);
		if (result == WRITE_DONE)
			return true;

		/* Wait for the purge: giving up would leave the key with no record. */
		if (result == WRITE_BUSY)
			store_wait_for_row(store);
	}
}

/*
 * import_key(scope, key, fingerprint, operation, any_payload, state, result,
 *			  status, body, finished_at, ttl, subject)
 */
Datum
idempotency_import_key(PG_FUNCTION_ARGS)
{
	static const Decision first_attempt = {OUTCOME_ACQUIRED, ACQUIRE_NEW};
	pg_uuid_t token = token_generate();
	Request request = {.token = &token};
	KeyState state;
	Response response;
	TimestampTz finished_at;
	KeyRecord record;
	KeyStore store;
	bool imported;

	request.scope = arg_name(fcinfo, ARG_SCOPE, "scope");
	request.key = arg_name(fcinfo, ARG_KEY, "key");
	request.fingerprint = read_fingerprint(fcinfo);
	request.operation = arg_label(fcinfo, ARG_OPERATION, "operation");
	state = read_state(fcinfo);
	response = arg_response(fcinfo, ARG_RESULT);
	finished_at = read_finished_at(fcinfo);
	request.ttl = arg_duration(fcinfo, ARG_TTL, "ttl");
	if (!PG_ARGISNULL(ARG_SUBJECT))
		request.subject = arg_name(fcinfo, ARG_SUBJECT, "subject");
	require_writable("import_key");
	refuse_recheck(fcinfo, "import_key");

	store_open(&store, RowExclusiveLock);
	if (request.ttl == 0)
		request.ttl = policy_for(request.operation).ttl;

	apply_acquire(&record, &first_attempt, &request, finished_at);
	if (state != STATE_PROCESSING)
		apply_end(&record, state, &response, finished_at);

	imported = !record_is_expired(&record, GetCurrentTimestamp()) &&
			   adopt(&store, &record);
	store_close(&store);

	PG_RETURN_BOOL(imported);
}
