/*
 * old_program.c
 *		Calls every function of libpgidem 1.0, and prints what it is told.
 *
 * Usage: old_program CONNINFO SCOPE
 *
 * It is built against that release's header, and sets every member of its
 * structs, so that a library which moved one gives another answer.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <pgidem.h>

#define TOKEN "00000000-0000-4000-8000-000000000001"
#define HOUR_MS 3600000

static pgidem *db;
static const char *scope;
static const char *const ignored[] = {"sent_at", NULL};
static const pgidem_response created = {
	.status = 201, .json = "{\"id\": 7}", .body = "paid!", .body_length = 4};

static void
must(pgidem_error error)
{
	if (error == PGIDEM_OK)
		return;
	printf("%s: %s\n", pgidem_error_name(error), pgidem_message(db));
	exit(EXIT_FAILURE);
}

static const char *
or_dash(const char *text)
{
	return text ? text : "-";
}

/* Prints a result, and frees it. */
static void
show(const char *step, pgidem_result *result)
{
	size_t length;
	const char *body = pgidem_result_body(result, &length);

	printf("%s: %s %s attempt=%d status=%d json=%s body=%s/%zu", step,
		   pgidem_outcome_name(pgidem_result_outcome(result)),
		   pgidem_state_name(pgidem_result_state(result)),
		   pgidem_result_attempt(result), pgidem_result_status(result),
		   or_dash(pgidem_result_json(result)), or_dash(body), length);
	printf(" checkpoint=%s\n", or_dash(pgidem_result_checkpoint(result)));
	pgidem_result_free(result);
}

static pgidem_verdict
pay(pgidem *handle, pgidem_result *claim, void *arg)
{
	PGresult *row = PQexec(pgidem_conn(handle), "SELECT 1");
	pgidem_error error = pgidem_check(handle, row);

	PQclear(row);
	pgidem_respond(claim, &created);
	return error == PGIDEM_OK ? PGIDEM_COMPLETE : PGIDEM_ABORT;
}

static void
whole_pattern(void)
{
	unsigned char fingerprint[PGIDEM_FINGERPRINT_SIZE];
	pgidem_request request = {.scope = scope,
							  .key = "run",
							  .operation = "pay",
							  .json = "{\"amount\": 10.0, \"sent_at\": 1}",
							  .ignore = ignored};
	pgidem_result *result;

	must(pgidem_run(db, &request, pay, NULL, &result));
	show("run", result);

	must(pgidem_fingerprint(db, "{\"sent_at\": 2, \"amount\": 10}", ignored,
							fingerprint));
	request.json = NULL;
	request.ignore = NULL;
	request.fingerprint = fingerprint;
	must(pgidem_run(db, &request, pay, NULL, &result));
	show("again", result);

	request.fingerprint = NULL;
	request.bytes = "amount=11";
	request.bytes_length = 9;
	must(pgidem_verify(db, &request, &result));
	show("another payload", result);

	request.key = "external";
	must(pgidem_run_external(db, &request, pay, NULL, &result));
	show("external", result);
}

static void
step_by_step(void)
{
	pgidem_request request = {.scope = scope,
							  .key = "steps",
							  .ttl_ms = 5L * HOUR_MS,
							  .lease_ms = HOUR_MS,
							  .wait_ms = 1,
							  .takeover = true,
							  .subject = "ann",
							  .token = TOKEN};
	pgidem_result *result;
	int64_t began;
	int64_t deadline;
	int64_t erased;

	must(pgidem_claim(db, &request, &result));
	began = pgidem_result_created_at(result);
	printf(
		"token %s, kept for %d hours\n", pgidem_result_token(result),
		(int) ((pgidem_result_expires_at(result) - began) / 1000 / HOUR_MS));
	show("claim", result);

	must(pgidem_extend(db, scope, "steps", TOKEN, 2L * HOUR_MS, &deadline));
	printf("leased for %d hours\n",
		   (int) ((deadline - began) / 1000 / HOUR_MS));

	request.token = NULL;
	must(pgidem_claim(db, &request, &result));
	printf("retry later: %d %d\n", pgidem_result_retry_after_ms(result) > 0,
		   pgidem_retry_after_seconds(result) > 0);
	show("duplicate", result);

	must(pgidem_checkpoint(db, scope, "steps", TOKEN, "[2]"));
	must(pgidem_release(db, scope, "steps", TOKEN));
	must(pgidem_claim(db, &request, &result));
	printf("old token: %s",
		   pgidem_error_name(pgidem_fail(db, scope, "steps", TOKEN, NULL)));
	printf(" %s\n", pgidem_sqlstate(db));
	must(pgidem_complete(db, scope, "steps", pgidem_result_token(result),
						 &created));
	show("second attempt", result);

	must(pgidem_erase(db, scope, NULL, "ann", &erased));
	printf("erased %d\n", (int) erased);
}

static void
messages_and_doubts(void)
{
	pgidem_request request = {.scope = scope, .key = "message", .ttl_ms = 1};
	pgidem_request doubt = {.scope = scope, .key = "doubt", .lease_ms = 1};
	pgidem_result *result;
	int64_t purged;
	bool first;

	must(pgidem_first_time(db, &request, &first));
	must(pgidem_claim(db, &doubt, &result));
	pgidem_result_free(result);
	PQclear(PQexec(pgidem_conn(db), "SELECT pg_sleep(0.002)"));

	must(pgidem_recover(db, scope, "doubt", HOUR_MS, &result));
	show("recover", result);
	must(pgidem_purge(db, 10, &purged));
	printf("first %d, purged %d\n", first, (int) purged);
}

static void
keys_and_problems(void)
{
	char key[PGIDEM_KEY_SIZE];
	char uuid[PGIDEM_UUID_SIZE];

	must(pgidem_derive_key(db, "shop", "order-1", "charge", uuid));
	printf("derived %s\n", uuid);
	must(pgidem_uuid4(uuid));
	printf("random: version %c, %zu characters\n", uuid[14], strlen(uuid));
	printf("parsed %d %s\n", pgidem_parse_key("\"a b\"", 5, key), key);
	printf("problems %d %d %d\n",
		   pgidem_key_problem(PGIDEM_KEY_MISSING)->status,
		   pgidem_outcome_problem(PGIDEM_MISMATCH)->status,
		   pgidem_error_problem(PGIDEM_ERR_RETRY)->status);
}

static void
pass_notice_on(void *handle, const PGresult *notice)
{
	pgidem_notice(handle, notice);
}

int
main(int argc, char **argv)
{
	PGconn *conn;

	if (argc != 3)
		return EXIT_FAILURE;
	conn = PQconnectdb(argv[1]);
	scope = argv[2];
	db = pgidem_new(conn, 0);
	PQsetNoticeReceiver(conn, pass_notice_on, db);
	pgidem_set_retries(db, 0);

	printf("version %s\n", pgidem_version());
	whole_pattern();
	step_by_step();
	messages_and_doubts();
	keys_and_problems();

	pgidem_free(db);
	PQfinish(conn);
	return EXIT_SUCCESS;
}
