/*
 * drive.c
 *		libpgidem, as Drivers.pm drives it.
 */
#include <stdio.h>
#include <string.h>

#include "pgidem.h"

#define BACKSLASHES "\\x41\\\\"

static pgidem_verdict
respond(pgidem *db, pgidem_result *claim, const char *key, int status)
{
	char body[sizeof(BACKSLASHES) - 1 + 256] = BACKSLASHES;
	PGresult *inserted =
		PQexecParams(pgidem_conn(db), "INSERT INTO payments (tag) VALUES ($1)",
					 1, NULL, &key, NULL, NULL, 0);
	pgidem_error error = pgidem_check(db, inserted);

	PQclear(inserted);
	if (error != PGIDEM_OK)
		return PGIDEM_ABORT;
	for (int byte = 0; byte < 256; byte++)
		body[sizeof(BACKSLASHES) - 1 + byte] = (char) byte;
	pgidem_respond(
		claim,
		&(pgidem_response){.status = status,
						   .json = "{\"amount\": 149.99, \"note\": \"café\"}",
						   .body = body,
						   .body_length = sizeof(body)});
	return status < 400 ? PGIDEM_COMPLETE : PGIDEM_FAIL;
}

static pgidem_verdict
pay(pgidem *db, pgidem_result *claim, void *key)
{
	return respond(db, claim, key, 201);
}

static pgidem_verdict
decline(pgidem *db, pgidem_result *claim, void *key)
{
	return respond(db, claim, key, 402);
}

static pgidem_verdict
show_derived_key(pgidem *db, pgidem_result *claim, void *key)
{
	char uuid[PGIDEM_UUID_SIZE];

	if (pgidem_derive_key(db, "shop", key, NULL, uuid) != PGIDEM_OK)
		return PGIDEM_ABORT;
	pgidem_respond(claim, &(pgidem_response){.status = 201,
											 .body = uuid,
											 .body_length = strlen(uuid)});
	return PGIDEM_COMPLETE;
}

static void
print_answer(const pgidem_result *result)
{
	pgidem_outcome outcome = pgidem_result_outcome(result);
	const pgidem_problem *problem = pgidem_outcome_problem(outcome);
	int status = problem ? problem->status : pgidem_result_status(result);
	size_t length = problem ? strlen(problem->body) : 0;
	const char *body =
		problem ? problem->body : pgidem_result_body(result, &length);
	const char *json = pgidem_result_json(result);
	bool failed =
		!problem && pgidem_result_state(result) == PGIDEM_STATE_FAILED;

	printf("%s\t%d\t", pgidem_outcome_name(outcome), status ? status : 200);
	for (size_t i = 0; i < length; i++)
		printf("%02x", (unsigned char) body[i]);
	printf("\t%s\t%s\n", json ? json : "null", failed ? "true" : "false");
}

static void
send_request(pgidem *db, const char *call, char *key, const char *json)
{
	pgidem_request request = {.scope = "shop",
							  .key = key,
							  .operation = "POST /payments",
							  .json = json};
	pgidem_result *result;
	pgidem_error error;

	if (strcmp(call, "once") == 0)
		error = pgidem_run(db, &request, pay, key, &result);
	else if (strcmp(call, "fail") == 0)
		error = pgidem_run(db, &request, decline, key, &result);
	else if (strcmp(call, "external") == 0)
		error =
			pgidem_run_external(db, &request, show_derived_key, key, &result);
	else
		error = pgidem_run_sql(db, &request, "pay", &result);

	if (error == PGIDEM_OK)
		print_answer(result);
	else
		printf("error\t%s\n", pgidem_message(db));
	pgidem_result_free(result);
}

int
main(void)
{
	PGconn *conn = PQconnectdb("");
	pgidem *db = pgidem_new(conn, 0);
	char line[1000];

	while (fgets(line, sizeof(line), stdin))
	{
		const char *call = strtok(line, "\t");
		char *key = strtok(NULL, "\t");

		send_request(db, call, key, strtok(NULL, "\n"));
		fflush(stdout);
	}
	pgidem_free(db);
	PQfinish(conn);
	return 0;
}
