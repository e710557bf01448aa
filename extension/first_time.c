/*
 * first_time.c
 *	  The calls of a consumer, which claim and complete in one write.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/array.h"
#include "utils/memutils.h"

#include "answer.h"
#include "args.h"
#include "claim.h"
#include "compat.h"
#include "sqlstates.h"

PG_FUNCTION_INFO_V1(idempotency_first_time);

/* Say why a key cannot be skipped and, unless ordinal is zero, which it is */
static int
errdetail_key(const char *reason, int32 ordinal)
{
	if (ordinal == 0)
		return errdetail("%s", reason);
	return errdetail("%s It is at position %d of the batch.", reason, ordinal);
}

/* Raise the error for a key that stands for two requests */
static void
refuse_mismatch(int32 ordinal)
{
	refuse(ERRCODE_KEY_MISMATCH, errmsg("key was used for another request"),
		   errdetail_key("Its fingerprint or operation differs.", ordinal));
}

/* Take a key, or find it finished; anything else must not be acknowledged */
static bool
take_key(Claim *claim, int32 ordinal)
{
	const KeyRecord *record;
	Outcome outcome;

	claim_key(claim);
	record = claim->decision.record;
	outcome = claim->decision.outcome;

	if (outcome == OUTCOME_MISMATCH)
		refuse_mismatch(ordinal);
	if (record == NULL || !record_is_finished(record))
		refuse(ERRCODE_KEY_UNFINISHED, errmsg("key is not finished"),
			   errdetail_key(outcome == OUTCOME_IN_PROGRESS
								 ? "It is in progress."
							 : outcome == OUTCOME_IN_DOUBT
								 ? "It is in doubt."
								 : "It was erased before it finished.",
							 ordinal),
			   errhint("Do not acknowledge the message."));
	return outcome == OUTCOME_ACQUIRED;
}

/* first_time(scope, key, fingerprint, operation, ttl, wait) */
Datum
idempotency_first_time(PG_FUNCTION_ARGS)
{
	Claim claim;
	bool is_new;

	claim.kind = CLAIM_AND_COMPLETE;
	claim.request = arg_request(fcinfo);
	claim.request.ttl = arg_duration(fcinfo, 4, "ttl");
	claim.wait = arg_wait(fcinfo, 5);
	require_writable("first_time");
	refuse_recheck(fcinfo, "first_time");

	store_open(&claim.store, RowExclusiveLock);
	is_new = take_key(&claim, 0);
	store_close(&claim.store);

	PG_RETURN_BOOL(is_new);
}
