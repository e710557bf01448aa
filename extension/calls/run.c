/*
 * run.c
 *	  run(): claim a key, call a function and store what it returns.
 *
 * A key with no row gets one only after the work, finished, so that it is
 * written once.  Until then the key's lock stands for it.  That lock does not
 * guard an existing row, so there we write the claim first, as claim() does.
 */
#include "postgres.h"

#include "utils/timestamp.h"

#include "base/compat.h"
#include "base/sqlstates.h"
#include "calls/answer.h"
#include "calls/args.h"
#include "calls/claim.h"
#include "calls/fingerprint.h"
#include "calls/payload.h"
#include "calls/recheck.h"
#include "calls/work.h"
#include "stats/stats.h"

PG_FUNCTION_INFO_V1(idempotency_run);

typedef struct Job
{
	Oid function;
	Jsonb *request;
	Response response;
} Job;

/* Call the work and keep its result; a callback of store_hold_key() */
static void
do_job(void *argument)
{
	Job *job = argument;
	NullableDatum result =
		work_call(job->function, JsonbPGetDatum(job->request));

	job->response = payload_response(result, (NullableDatum){.isnull = true},
									 (NullableDatum){.isnull = true});

	/* A function can make its transaction read-only. */
	require_writable("run");
}

/* Finish the claim that we wrote before the work, which may have erased it */
static void
finish_written_claim(Claim *claim, const Response *response)
{
	const Request *request = &claim->request;
	Sighting seen =
		store_find_settled(&claim->store, request->scope, request->key);

	if (decide_standing(seen.record, &claim->written.token, claim->now) !=
		TOKEN_CURRENT)
		refuse(ERRCODE_NOT_OWNER, errmsg("run() no longer owns this key"),
			   errdetail("The work has removed or changed its record."));

	claim->written = *seen.record;
	apply_end(&claim->written, STATE_COMPLETED, response, claim->now);
	if (store_replace(&claim->store, &claim->written) != WRITE_DONE)
		elog(ERROR, "could not update our own idempotency record");
}

/* Do the work of a key that we have acquired, and store its result */
static void
run_job(Claim *claim, Job *job)
{
	store_hold_key(&claim->store, claim->request.scope, claim->request.key,
				   do_job, job);
	claim->now = GetCurrentTimestamp();

	if (claim->decision.acquisition == ACQUIRE_NEW)
	{
		apply_end(&claim->written, STATE_COMPLETED, &job->response,
				  claim->now);
		store_insert(&claim->store, &claim->written);
	}
	else
		finish_written_claim(claim, &job->response);

	stats_count_end(&claim->written);
}

/* Keep the statement, which holds the request, out of the log of any error */
static void
hide_statement(void *argument)
{
	errhidestmt(true);
}

/* run(scope, key, request, work, operation, ttl, wait, subject) */
Datum
idempotency_run(PG_FUNCTION_ARGS)
{
	ErrorContextCallback hiding = {.previous = error_context_stack,
								   .callback = hide_statement};
	Claim claim = {.kind = CLAIM_FOR_WORK};
	Request *request = &claim.request;
	Job job;
	text *work;
	Datum result;

	request->scope = arg_name(fcinfo, 0, "scope");
	request->key = arg_name(fcinfo, 1, "key");
	job.request = DatumGetJsonbP(arg_required(fcinfo, 2, "request"));
	work = arg_name(fcinfo, 3, "work");
	request->operation = arg_label(fcinfo, 4, "operation");
	request->ttl = arg_duration(fcinfo, 5, "ttl");
	claim.wait = arg_wait(fcinfo, 6);
	request->subject = PG_ARGISNULL(7) ? NULL : arg_name(fcinfo, 7, "subject");
	require_writable("run");
	refuse_recheck(fcinfo, "run");

	error_context_stack = &hiding;
	job.function = work_find(work);
	request->fingerprint = fingerprint_of(job.request, NULL);

	store_open(&claim.store, RowExclusiveLock);
	claim_key(&claim);
	if (claim.decision.outcome == OUTCOME_ACQUIRED)
		run_job(&claim, &job);
	result = answer_form(fcinfo, &claim.decision, claim.now);
	store_close(&claim.store);

	error_context_stack = hiding.previous;
	return result;
}
