/*
 * flow_baseline.c
 *		The hand-written functions of baseline.sql.
 */
#include <arpa/inet.h>
#include <string.h>

#include "driver.h"

/* The columns of baseline.claim(). */
enum
{
	OUTCOME_COLUMN,
	TOKEN_COLUMN,
	STATUS_COLUMN,
	BODY_COLUMN
};

#define CLAIM_VALUES(request)                                                 \
	((const char *[]){SCOPE, (request)->key,                                  \
					  (const char *) (request)->fingerprint, OPERATION})

#define COMPLETE_VALUES(request, claim)                                       \
	((const char *[]){                                                        \
		SCOPE, (request)->key, PQgetvalue(claim, 0, TOKEN_COLUMN),            \
		(const char *) &(uint32_t){htonl(STATUS)}, (request)->response})

static Outcome
read_outcome(const Request *request, const PGresult *claim)
{
	const char *answer = PQgetvalue(claim, 0, OUTCOME_COLUMN);

	if (strcmp(answer, "acquired") == 0)
		return ACQUIRED;
	if (strcmp(answer, "replay") != 0)
		errx(1, "the baseline answered %s", answer);
	return check_replay(request, get_integer(claim, STATUS_COLUMN),
						PQgetvalue(claim, 0, BODY_COLUMN),
						PQgetlength(claim, 0, BODY_COLUMN));
}

/* A round trip for each statement: five for a new key. */
Outcome
serve_plain(Worker *worker, const Request *request)
{
	PGresult *claim;
	Outcome outcome;

	PQclear(execute(worker, BEGIN, NULL));
	claim = execute(worker, BASELINE_CLAIM, CLAIM_VALUES(request));
	outcome = read_outcome(request, claim);
	if (outcome == ACQUIRED)
	{
		insert_payment(worker, request);
		PQclear(execute(worker, BASELINE_COMPLETE,
						COMPLETE_VALUES(request, claim)));
	}
	PQclear(execute(worker, COMMIT, NULL));
	PQclear(claim);
	return outcome;
}

/* One round trip before the payment and one after it, as in pgidem_run(). */
Outcome
serve_pipelined(Worker *worker, const Request *request)
{
	PGresult *claim;
	Outcome outcome;

	enqueue(worker, BEGIN, NULL);
	enqueue(worker, BASELINE_CLAIM, CLAIM_VALUES(request));
	claim = send_pair(worker);
	outcome = read_outcome(request, claim);
	if (outcome == ACQUIRED)
	{
		insert_payment(worker, request);
		enqueue(worker, BASELINE_COMPLETE, COMPLETE_VALUES(request, claim));
		enqueue(worker, COMMIT, NULL);
		PQclear(send_pair(worker));
	}
	else
		PQclear(execute(worker, COMMIT, NULL));
	PQclear(claim);
	return outcome;
}

/* The claim alone, as a transaction of its own. */
Outcome
serve_baseline_claim(Worker *worker, const Request *request)
{
	PGresult *claim = execute(worker, BASELINE_CLAIM, CLAIM_VALUES(request));
	Outcome outcome = read_outcome(request, claim);

	PQclear(claim);
	return outcome;
}
