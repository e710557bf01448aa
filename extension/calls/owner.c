/*
 * owner.c
 *	  The owner's calls: complete, fail, release, checkpoint and extend.
 *
 * Unlike a claim, these wait for concurrent writers, and they raise an error
 * when the token is not the current one, so that whatever else a replaced
 * owner has written in its transaction rolls back.
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/jsonb.h"
#include "utils/timestamp.h"

#include "base/compat.h"
#include "base/sqlstates.h"
#include "calls/args.h"
#include "calls/payload.h"
#include "calls/recheck.h"
#include "stats/stats.h"
#include "store/policy.h"
#include "store/store.h"

PG_FUNCTION_INFO_V1(idempotency_complete);
PG_FUNCTION_INFO_V1(idempotency_fail);
PG_FUNCTION_INFO_V1(idempotency_release);
PG_FUNCTION_INFO_V1(idempotency_checkpoint);
PG_FUNCTION_INFO_V1(idempotency_extend);

/* One call.  In STATE_PROCESSING, it saves a checkpoint or else extends. */
typedef struct Change
{
	text *scope;
	text *key;
	const pg_uuid_t *token;
	KeyState state;
	Response response;
	struct varlena *checkpoint;
	int64 lease; /* zero stands for the default */
} Change;

/* Read the three arguments that all the calls begin with */
static Change
read_change(FunctionCallInfo fcinfo, KeyState state)
{
	Change change = {.state = state, .response.status.isnull = true};

	change.scope = arg_name(fcinfo, 0, "scope");
	change.key = arg_name(fcinfo, 1, "key");
	change.token = DatumGetUUIDP(arg_required(fcinfo, 2, "token"));
	return change;
}

/* Whether two jsonb values, which may be NULL or toasted, are equal */
static bool
same_json(struct varlena *a, struct varlena *b)
{
	if (a == NULL || b == NULL)
		return a == b;
	return compareJsonbContainers(&DatumGetJsonbP(PointerGetDatum(a))->root,
								  &DatumGetJsonbP(PointerGetDatum(b))->root) ==
		   0;
}

/* Whether a record holds just what the change would have stored */
static bool
is_repeat(const KeyRecord *record, const Change *change)
{
	const Response *stored = &record->response;
	const Response *given = &change->response;

	if (record->state != change->state ||
		stored->status.isnull != given->status.isnull ||
		(!given->status.isnull && DatumGetInt32(stored->status.value) !=
									  DatumGetInt32(given->status.value)))
		return false;

	/* Erasure has left nothing more to compare. */
	if (record->erased)
		return true;

	return same_json(stored->result, given->result) &&
		   same_bytes(stored->body ? pg_detoast_datum_packed(stored->body)
								   : NULL,
					  given->body);
}

/* Raise an error unless the change comes from the record's present owner */
static void
require_owner(const KeyRecord *record, const Change *change, TimestampTz now)
{
	Standing standing = decide_standing(record, change->token, now);

	if (standing == TOKEN_CURRENT)
		return;

	if (standing == TOKEN_STALE)
	{
		stats_count_stale_token(record ? record->operation : NULL);
		refuse(
			ERRCODE_NOT_OWNER, errmsg("token does not own this key"),
			record == NULL || record_is_expired(record, now)
				? errdetail("The key has no record, or it has expired.")
				: errdetail("Attempt %d has another token.", record->attempt),
			errhint("Roll back the transaction."));
	}

	if (is_repeat(record, change))
		refuse(ERRCODE_ALREADY_RECORDED,
			   errmsg("this outcome is already recorded"),
			   errhint("Roll back the transaction, and treat the call as "
					   "successful."));
	refuse(ERRCODE_SPENT_TOKEN, errmsg("token is already spent"),
		   errdetail("Its attempt has ended, and this call does not repeat "
					 "the one that ended it."));
}

/* Make the change to a copy of the record */
static void
apply_change(KeyRecord *record, const Change *change, TimestampTz now)
{
	if (change->state != STATE_PROCESSING)
		apply_end(record, change->state, &change->response, now);
	else if (change->checkpoint != NULL)
		apply_checkpoint(record, change->checkpoint);
	else if (change->lease != 0)
		apply_deadline(record, now + change->lease);
	else
		apply_deadline(record, now + policy_for(record->operation).lease);
}

/* Check the token and store the change; returns the lease deadline */
static TimestampTz
run_change(const Change *change, const char *function)
{
	KeyStore store;
	KeyRecord record;
	TimestampTz now;
	WriteResult written;

	require_writable(function);
	store_open(&store, RowExclusiveLock);

	do
	{
		Sighting seen = store_find_settled(&store, change->scope, change->key);

		now = GetCurrentTimestamp();
		require_owner(seen.record, change, now);
		store_require_visible(&store, &seen);

		record = *seen.record;
		apply_change(&record, change, now);

		/* With a transaction id, the store can write without locking first. */
		(void) GetCurrentTransactionId();
		written = store_replace(&store, &record);
		if (written == WRITE_BUSY)
			store_wait_for_row(&store);
	} while (written != WRITE_DONE);

	if (record.state != STATE_PROCESSING)
		stats_count_end(&record);
	store_close(&store);

	return record.lease_until;
}

/* complete() and fail(): (scope, key, token, result, status, body) */
static void
finish(FunctionCallInfo fcinfo, KeyState state, const char *function)
{
	Change change = read_change(fcinfo, state);

	change.response = arg_response(fcinfo, 3);
	refuse_recheck(fcinfo, function);
	run_change(&change, function);
}

/* complete(scope, key, token, result, status, body) */
Datum
idempotency_complete(PG_FUNCTION_ARGS)
{
	finish(fcinfo, STATE_COMPLETED, "complete");
	PG_RETURN_VOID();
}

/* fail(scope, key, token, result, status, body) */
Datum
idempotency_fail(PG_FUNCTION_ARGS)
{
	finish(fcinfo, STATE_FAILED, "fail");
	PG_RETURN_VOID();
}

/* release(scope, key, token) */
Datum
idempotency_release(PG_FUNCTION_ARGS)
{
	Change change = read_change(fcinfo, STATE_RELEASED);

	refuse_recheck(fcinfo, "release");
	run_change(&change, "release");
	PG_RETURN_VOID();
}

/* checkpoint(scope, key, token, checkpoint) */
Datum
idempotency_checkpoint(PG_FUNCTION_ARGS)
{
	Change change = read_change(fcinfo, STATE_PROCESSING);

	change.checkpoint =
		payload_checkpoint(arg_required(fcinfo, 3, "checkpoint"));
	run_change(&change, "checkpoint");
	PG_RETURN_VOID();
}

/* extend(scope, key, token, lease) */
Datum
idempotency_extend(PG_FUNCTION_ARGS)
{
	Change change = read_change(fcinfo, STATE_PROCESSING);

	change.lease = arg_duration(fcinfo, 3, "lease");
	PG_RETURN_TIMESTAMPTZ(run_change(&change, "extend"));
}
