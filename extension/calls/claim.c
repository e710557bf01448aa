/*
 * claim.c
 *	  Asking for a key: claim, recover and verify, and claim_key() for others.
 */
#include "postgres.h"

#include "access/xact.h"
#include "portability/instr_time.h"
#include "utils/builtins.h"
#include "utils/json.h"
#include "utils/timestamp.h"

#include "base/compat.h"
#include "base/settings.h"
#include "base/sqlstates.h"
#include "calls/answer.h"
#include "calls/args.h"
#include "calls/claim.h"
#include "calls/recheck.h"
#include "machine/token.h"
#include "stats/stats.h"
#include "store/policy.h"

PG_FUNCTION_INFO_V1(idempotency_claim);
PG_FUNCTION_INFO_V1(idempotency_claim_for_http);
PG_FUNCTION_INFO_V1(idempotency_claim_support);
PG_FUNCTION_INFO_V1(idempotency_claim_with_defaults);
PG_FUNCTION_INFO_V1(idempotency_recover);
PG_FUNCTION_INFO_V1(idempotency_verify);

/* While waiting, the pause between looks doubles from 1 ms up to this */
#define MAX_POLL_MS 50

/* Make the record that a decision to acquire calls for */
static void
prepare_record(Claim *claim)
{
	static const Response no_response = {.status.isnull = true};
	const KeyRecord *previous = claim->decision.record;
	Request request = claim->request;
	pg_uuid_t token;

	if (request.ttl == 0 || request.lease == 0)
	{
		Policy policy =
			policy_for(previous ? previous->operation : request.operation);

		if (claim->kind == CLAIM_AND_COMPLETE)
			policy.ttl = policy.message_ttl;
		request.ttl = request.ttl ? request.ttl : policy.ttl;
		request.lease = request.lease ? request.lease : policy.lease;
	}
	if (request.token == NULL)
	{
		token = token_generate();
		request.token = &token;
	}

	apply_acquire(&claim->written, &claim->decision, &request, claim->now);
	if (claim->kind == CLAIM_AND_COMPLETE)
		apply_end(&claim->written, STATE_COMPLETED, &no_response, claim->now);
}

/* Carry out a decision to acquire, without waiting for anyone */
static WriteResult
acquire(Claim *claim)
{
	const Decision *decision = &claim->decision;

	/* A delayed copy of the last attempt's claim must not start a new one. */
	if (decision->acquisition == ACQUIRE_RELEASED &&
		record_has_token(decision->record, claim->request.token))
		refuse(ERRCODE_SPENT_TOKEN, errmsg("token is already spent"),
			   errdetail("It was used to release this key."),
			   errhint("Use a fresh token for each attempt."));

	if (decision->record != NULL)
		store_require_visible(&claim->store, &claim->seen);

	prepare_record(claim);
	if (decision->acquisition != ACQUIRE_NEW)
		return store_replace(&claim->store, &claim->written);

	if (claim->kind != CLAIM_FOR_WORK)
		store_insert(&claim->store, &claim->written);
	return WRITE_DONE;
}

/* Look the key up and decide; the clock is read last, so no row is newer */
static void
decide(Claim *claim)
{
	const Request *request = &claim->request;

	if (claim->kind == CLAIM_IN_DOUBT)
	{
		claim->seen = store_find(&claim->store, request->scope, request->key);
		claim->now = GetCurrentTimestamp();
		claim->decision = decide_recover(&claim->seen, claim->now);
	}
	else
	{
		claim->seen =
			store_find_or_reserve(&claim->store, request->scope, request->key);
		claim->now = GetCurrentTimestamp();
		claim->decision = decide_claim(&claim->seen, request, claim->now);
	}
}

/* Decide and act, over again if the row changes in between */
static void
try_claim(Claim *claim)
{
	for (;;)
	{
		decide(claim);
		if (claim->decision.outcome != OUTCOME_ACQUIRED)
			return;

		switch (acquire(claim))
		{
			case WRITE_DONE:
				claim->decision.record = &claim->written;
				return;
			case WRITE_BUSY:
				claim->decision.outcome = OUTCOME_IN_PROGRESS;
				return;
			case WRITE_STALE:
				break;
		}
	}
}

/* Log a mismatch, with every name quoted so that none can forge a line */
static void
log_conflict(const Request *request)
{
	StringInfoData names;

	initStringInfo(&names);
	appendStringInfoString(&names, "scope ");
	escape_json(&names, text_to_cstring(request->scope));
	appendStringInfoString(&names, ", key ");
	escape_json(&names, text_to_cstring(request->key));
	appendStringInfoString(&names, ", operation ");
	escape_json(&names, text_to_cstring(request->operation));

	ereport(
		LOG_SERVER_ONLY,
		errmsg("idempotency key reused for another request: %s", names.data),
		errhidestmt(true), errhidecontext(true));
}

/* Whether the key is in other hands, and there is time to wait for it */
static bool
should_wait(const Claim *claim)
{
	return claim->decision.outcome == OUTCOME_IN_PROGRESS &&
		   !claim->seen.ours && claim->wait > 0;
}

/*
 * Try again until the key is no longer in progress, or the wait is used up.
 *
 * We poll, and do not wait for the owner's transaction: the owner may have
 * committed its claim already, and will finish in another.
 */
static void
wait_for_key(Claim *claim)
{
	int64 allowed = claim->wait;
	instr_time start;

	INSTR_TIME_SET_CURRENT(start);
	for (long pause = 1; should_wait(claim);
		 pause = Min(pause * 2, MAX_POLL_MS))
	{
		instr_time elapsed;

		store_sleep(&claim->store, Min(pause, (claim->wait + 999) / 1000));
		try_claim(claim);

		INSTR_TIME_SET_CURRENT(elapsed);
		INSTR_TIME_SUBTRACT(elapsed, start);
		claim->wait = allowed - (int64) INSTR_TIME_GET_MICROSEC(elapsed);
	}
}

/* Whether the answer may rest on what this very statement has written */
static bool
meets_own_claim(const Claim *claim)
{
	return claim->decision.outcome != OUTCOME_ACQUIRED && claim->seen.ours &&
		   claim->seen.record != NULL &&
		   claim->seen.record->lease_until >=
			   GetCurrentStatementStartTimestamp();
}

/*
 * Claim a key, waiting for as long as the caller allows, and count the
 * outcome.  The caller opens the claim's store with RowExclusiveLock, and may
 * use it for one key after another.
 */
void
claim_key(Claim *claim)
{
	try_claim(claim);
	if (should_wait(claim))
		wait_for_key(claim);
	if (meets_own_claim(claim))
		refuse_possible_recheck();
	if (claim->kind == CLAIM_FOR_HTTP &&
		claim->decision.outcome == OUTCOME_MISMATCH)
		return;

	if (claim->kind != CLAIM_IN_DOUBT)
		stats_count_claim(claim->request.operation, &claim->decision,
						  claim->now);
	else if (claim->decision.outcome == OUTCOME_ACQUIRED)
		stats_count_claim(claim->written.operation, &claim->decision,
						  claim->now);

	if (claim->decision.outcome == OUTCOME_MISMATCH && idem_log_conflicts)
		log_conflict(&claim->request);
}

/* Run a claim, and return its claim_result */
static Datum
answer_claim(FunctionCallInfo fcinfo, Claim *claim)
{
	Datum result;

	store_open(&claim->store, RowExclusiveLock);
	claim_key(claim);
	result = answer_form(fcinfo, &claim->decision, claim->now);
	store_close(&claim->store);
	return result;
}

/* Read the arguments of claim(), and see that it may run */
static void
read_claim(FunctionCallInfo fcinfo, Claim *claim, const char *function)
{
	Request *request = &claim->request;

	*request = arg_request(fcinfo);
	request->ttl = arg_duration(fcinfo, 4, "ttl");
	request->lease = arg_duration(fcinfo, 5, "lease");
	claim->wait = arg_wait(fcinfo, 6);
	request->takeover = DatumGetBool(arg_required(fcinfo, 7, "takeover"));
	request->subject = PG_ARGISNULL(8) ? NULL : arg_name(fcinfo, 8, "subject");
	request->token = PG_ARGISNULL(9) ? NULL : PG_GETARG_UUID_P(9);
	require_writable(function);
	refuse_recheck(fcinfo, function);
}

/*
 * claim(scope, key, fingerprint, operation, ttl, lease, wait, takeover,
 *		 subject, token)
 */
Datum
idempotency_claim(PG_FUNCTION_ARGS)
{
	Claim claim;

	claim.kind = CLAIM_ORDINARY;
	read_claim(fcinfo, &claim, "claim");
	return answer_claim(fcinfo, &claim);
}

/* _claim_for_http(), which has the arguments of claim() */
Datum
idempotency_claim_for_http(PG_FUNCTION_ARGS)
{
	Claim claim;
	Datum row;

	claim.kind = CLAIM_FOR_HTTP;
	read_claim(fcinfo, &claim, "http_begin");

	store_open(&claim.store, RowExclusiveLock);
	claim_key(&claim);
	row = answer_row(fcinfo, &claim.decision, claim.now);
	store_close(&claim.store);

	return row;
}

/* The SQL of 1.0 and 1.1 names this as claim()'s planner support function */
Datum
idempotency_claim_support(PG_FUNCTION_ARGS)
{
	PG_RETURN_POINTER(NULL);
}

/* _claim(scope, key, fingerprint, operation) */
Datum
idempotency_claim_with_defaults(PG_FUNCTION_ARGS)
{
	Claim claim;
	bytea *answer;

	claim.kind = CLAIM_ORDINARY;
	claim.request = arg_request(fcinfo);
	claim.wait = 0;
	require_writable("claim");
	refuse_recheck(fcinfo, "claim");

	store_open(&claim.store, RowExclusiveLock);
	claim_key(&claim);
	answer = answer_send(&claim.decision, claim.now);
	store_close(&claim.store);

	PG_RETURN_BYTEA_P(answer);
}

/* recover(scope, key, lease) */
Datum
idempotency_recover(PG_FUNCTION_ARGS)
{
	Claim claim = {.kind = CLAIM_IN_DOUBT};

	claim.request.scope = arg_name(fcinfo, 0, "scope");
	claim.request.key = arg_name(fcinfo, 1, "key");
	claim.request.lease = arg_duration(fcinfo, 2, "lease");
	require_writable("recover");
	refuse_recheck(fcinfo, "recover");

	return answer_claim(fcinfo, &claim);
}

/* verify(scope, key, fingerprint, operation) */
Datum
idempotency_verify(PG_FUNCTION_ARGS)
{
	Request request = arg_request(fcinfo);
	KeyStore store;
	Sighting seen;
	TimestampTz now;
	Decision decision;
	Datum result;

	store_open(&store, AccessShareLock);
	seen = store_find(&store, request.scope, request.key);
	now = GetCurrentTimestamp();
	decision = decide_verify(&seen, &request, now);
	result = answer_form(fcinfo, &decision, now);
	store_close(&store);

	return result;
}
