/*
 * flow_run.c
 *		A payment as one statement: the function alone, and through run().
 */
#include <string.h>

#include "driver.h"

/* What comes before the key in the binary form of bench.pay()'s result */
#define RECEIPT "\1{\"receipt\": \""

/* Sends the request as JSON, and checks that the answer is its receipt. */
static PGresult *
pay(Worker *worker, Statement statement, const Request *request)
{
	static const char format[] =
		"\1{\"cents\": 14999, \"reference\": \"%s\", \"note\": \"%.*s\"}";
	const int note_length = 119;
	char json[1 + REQUEST_SIZE + 1];
	const char *values[] = {json, SCOPE, request->key, OPERATION};
	PGresult *row;

	if (snprintf(json, sizeof json, format, request->key, note_length,
				 (const char *) request->body) != 1 + REQUEST_SIZE)
		errx(1, "the request is not %d bytes long", REQUEST_SIZE);

	row = execute(worker, statement, values);
	if (PQgetlength(row, 0, 0) != 1 + RESPONSE_SIZE ||
		memcmp(PQgetvalue(row, 0, 0) + strlen(RECEIPT), request->key,
			   strlen(request->key)) != 0)
		errx(1, "key %s got another receipt", request->key);
	return row;
}

Outcome
serve_call(Worker *worker, const Request *request)
{
	PQclear(pay(worker, CALL_PAYMENT, request));
	return ACQUIRED;
}

Outcome
serve_run(Worker *worker, const Request *request)
{
	PGresult *row = pay(worker, RUN_PAYMENT, request);
	bool acquired = strcmp(PQgetvalue(row, 0, 1), "acquired") == 0;

	PQclear(row);
	return acquired ? ACQUIRED : REPLAYED;
}
