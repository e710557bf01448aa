/*
 * flow_extension.c
 *		The extension, through libpgidem.
 */
#include "driver.h"

typedef struct Payment
{
	Worker *worker;
	const Request *request;
} Payment;

static pgidem_request
describe(const Request *request)
{
	return (pgidem_request){.scope = SCOPE,
							.key = request->key,
							.operation = OPERATION,
							.fingerprint = request->fingerprint};
}

/* Reads a result, and frees it. */
static Outcome
take_outcome(const Request *request, pgidem_result *result)
{
	pgidem_outcome answer = pgidem_result_outcome(result);
	size_t length;
	const void *body = pgidem_result_body(result, &length);
	Outcome outcome;

	if (answer == PGIDEM_ACQUIRED)
		outcome = ACQUIRED;
	else if (answer == PGIDEM_IN_PROGRESS)
		outcome = IN_PROGRESS;
	else if (answer == PGIDEM_REPLAY)
		outcome =
			check_replay(request, pgidem_result_status(result), body, length);
	else
		errx(1, "the extension answered %s", pgidem_outcome_name(answer));
	pgidem_result_free(result);
	return outcome;
}

static pgidem_verdict
pay(pgidem *db, pgidem_result *claim, void *argument)
{
	const Payment *payment = argument;
	pgidem_response response = {.status = STATUS,
								.body = payment->request->response,
								.body_length = RESPONSE_SIZE};

	(void) db;
	insert_payment(payment->worker, payment->request);
	pgidem_respond(claim, &response);
	return PGIDEM_COMPLETE;
}

Outcome
serve_extension(Worker *worker, const Request *request)
{
	pgidem_request claim = describe(request);
	Payment payment = {worker, request};
	pgidem_result *result;

	if (pgidem_run(worker->db, &claim, pay, &payment, &result) != PGIDEM_OK)
		errx(1, "pgidem_run: %s", pgidem_message(worker->db));
	return take_outcome(request, result);
}

/* The claim alone, as a transaction of its own. */
Outcome
serve_extension_claim(Worker *worker, const Request *request)
{
	pgidem_request claim = describe(request);
	pgidem_result *result;

	if (pgidem_claim(worker->db, &claim, &result) != PGIDEM_OK)
		errx(1, "pgidem_claim: %s", pgidem_message(worker->db));
	return take_outcome(request, result);
}
