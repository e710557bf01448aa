/*
 * flow_bare.c
 *		The floors: a payment with no protection, and a replay as a mere read.
 */
#include <string.h>

#include "driver.h"

Outcome
serve_unprotected(Worker *worker, const Request *request)
{
	PQclear(execute(worker, BEGIN, NULL));
	insert_payment(worker, request);
	PQclear(execute(worker, COMMIT, NULL));
	return ACQUIRED;
}

/* Reads the extension's record by its primary key. */
Outcome
serve_select(Worker *worker, const Request *request)
{
	const char *values[] = {SCOPE, request->key};
	PGresult *row = execute(worker, SELECT_RECORD, values);

	if (PQgetlength(row, 0, 0) != PGIDEM_FINGERPRINT_SIZE ||
		memcmp(PQgetvalue(row, 0, 0), request->fingerprint,
			   PGIDEM_FINGERPRINT_SIZE) != 0)
		errx(1, "key %s has another fingerprint", request->key);
	check_replay(request, decode_integer(PQgetvalue(row, 0, 1)),
				 PQgetvalue(row, 0, 2), PQgetlength(row, 0, 2));
	PQclear(row);
	return REPLAYED;
}
