/*
 * flow_baseline.c
 *		The hand-written functions of baseline.sql.
 *
 * libpgidem spares the server a tuplestore by calling claim() in the target
 * list and taking its answer as one composite value, so we do the same.
 */
#include <arpa/inet.h>
#include <string.h>

#include "driver.h"

/* The fields of baseline.claim()'s answer. */
enum
{
	OUTCOME_FIELD,
	TOKEN_FIELD,
	STATUS_FIELD,
	BODY_FIELD
};

typedef struct Field
{
	const char *bytes;
	int length; /* -1 for NULL */
} Field;

#define CLAIM_VALUES(request)                                                 \
	((const char *[]){SCOPE, (request)->key,                                  \
					  (const char *) (request)->fingerprint, OPERATION})

#define COMPLETE_VALUES(request, claim)                                       \
	((const char *[]){                                                        \
		SCOPE, (request)->key, get_field(claim, TOKEN_FIELD).bytes,           \
		(const char *) &(uint32_t){htonl(STATUS)}, (request)->response})

/* A binary composite is a count, then each field's type, length and bytes. */
static Field
get_field(const PGresult *claim, int number)
{
	Field field = {PQgetvalue(claim, 0, 0), 4};

	for (int i = 0; i <= number; i++)
	{
		const char *header =
			field.bytes + (field.length > 0 ? field.length : 0);

		field = (Field){header + 8, decode_integer(header + 4)};
	}
	return field;
}

static bool
answers(const PGresult *claim, const char *outcome)
{
	Field field = get_field(claim, OUTCOME_FIELD);

	return field.length == (int) strlen(outcome) &&
		   memcmp(field.bytes, outcome, field.length) == 0;
}

static Outcome
read_outcome(const Request *request, const PGresult *claim)
{
	Field body;

	if (answers(claim, "acquired"))
		return ACQUIRED;
	if (!answers(claim, "replay"))
		errx(1, "the baseline neither acquired nor replayed %s", request->key);
	body = get_field(claim, BODY_FIELD);
	return check_replay(request,
						decode_integer(get_field(claim, STATUS_FIELD).bytes),
						body.bytes, body.length);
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
