/*
 * support.c
 *		The fixture, the callbacks, and the test program's entry point.
 */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "support.h"

#define QUERY_SIZE 1024

PGconn *conn;
pgidem *db;
PGconn *observer;
pgidem *other;
pgidem_request request;
pgidem_result *result;

static void
ignore_notice(void *arg, const char *message)
{
	(void) arg;
	(void) message;
}

PGconn *
connect_to(const char *options)
{
	PGconn *opened = PQconnectdb(options);

	ck_assert_msg(PQstatus(opened) == CONNECTION_OK, "%s",
				  PQerrorMessage(opened));
	PQsetNoticeProcessor(opened, ignore_notice, NULL);
	return opened;
}

void
reconnect(const char *options, unsigned flags)
{
	PQfinish(conn);
	pgidem_free(db);
	conn = connect_to(options);
	db = pgidem_new(conn, flags);
	ck_assert_ptr_nonnull(db);
}

pgidem_result **
fresh(void)
{
	pgidem_result_free(result);
	result = NULL;
	return &result;
}

static void
set_up(void)
{
	static char scope[PGIDEM_UUID_SIZE];

	reconnect("", 0);
	observer = connect_to("");
	other = pgidem_new(observer, 0);
	ck_ok(pgidem_uuid4(scope));
	request = (pgidem_request){
		.scope = scope,
		.key = "order-1",
		.operation = "pay",
		.json = "{\"amount\": 149.99, \"currency\": \"EUR\"}",
		.lease_ms = 3600000,
	};
}

static void
tear_down(void)
{
	fresh();
	pgidem_free(other);
	pgidem_free(db);
	PQfinish(observer);
	PQfinish(conn);
	conn = NULL;
	db = NULL;
}

TCase *
server_case(const char *name)
{
	TCase *tests = tcase_create(name);

	tcase_add_checked_fixture(tests, set_up, tear_down);
	tcase_set_timeout(tests, 120);
	return tests;
}

static long long
run_query(PGconn *on, const char *query)
{
	PGresult *answer = PQexec(on, query);
	ExecStatusType status = PQresultStatus(answer);
	long long value = 0;

	ck_assert_msg(status == PGRES_TUPLES_OK || status == PGRES_COMMAND_OK,
				  "%s: %s", query, PQerrorMessage(on));
	if (PQntuples(answer) > 0)
		value = strtoll(PQgetvalue(answer, 0, 0), NULL, 10);
	PQclear(answer);
	return value;
}

long long
sql(PGconn *on, const char *format, ...)
{
	char query[QUERY_SIZE];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(query, sizeof(query), format, arguments);
	va_end(arguments);
	return run_query(on, query);
}

void
wait_until(const char *format, ...)
{
	char query[QUERY_SIZE];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(query, sizeof(query), format, arguments);
	va_end(arguments);
	while (run_query(observer, query) == 0)
		usleep(2000);
}

void
wait_for_exit(int backend_pid)
{
	wait_until(
		"SELECT (count(*) = 0)::int FROM pg_stat_activity WHERE pid = %d",
		backend_pid);
}

long long
charges(const char *key)
{
	return sql(
		observer,
		"SELECT count(*) FROM charges WHERE scope = '%s' AND key = '%s'",
		request.scope, key);
}

long long
stored_time(const char *column)
{
	return sql(observer,
			   "SELECT (extract(epoch FROM %s) * 1e6)::bigint "
			   "FROM idempotency.idempotency_keys WHERE scope = '%s'",
			   column, request.scope);
}

void
put_in_doubt(const char *key)
{
	pgidem_request lapsing = request;

	lapsing.key = key;
	lapsing.lease_ms = 1;
	ck_error(pgidem_claim(other, &lapsing, NULL), PGIDEM_OK);
	wait_until(
		"SELECT count(*) FROM idempotency.in_doubt WHERE scope = '%s' AND key = '%s'",
		request.scope, key);
}

const char *
seen_outcome(void)
{
	pgidem_result *seen;
	pgidem_outcome outcome;

	ck_error(pgidem_verify(other, &request, &seen), PGIDEM_OK);
	outcome = pgidem_result_outcome(seen);
	pgidem_result_free(seen);
	return pgidem_outcome_name(outcome);
}

static bool
succeeds(pgidem *handle, const char *query)
{
	PGresult *answer;
	pgidem_error error;

	if (query == NULL)
		return true;
	answer = PQexec(pgidem_conn(handle), query);
	error = pgidem_check(handle, answer);
	PQclear(answer);
	return error == PGIDEM_OK;
}

pgidem_verdict
call_gateway(pgidem *handle, pgidem_result *claim, void *arg)
{
	Work *work = arg;
	char body[] = RECEIPT; /* on the stack, since it is copied */

	(void) handle;
	work->calls++;
	pgidem_respond(claim, &(pgidem_response){.status = 201,
											 .body = body,
											 .body_length = strlen(body)});
	return work->verdict;
}

pgidem_verdict
charge(pgidem *handle, pgidem_result *claim, void *arg)
{
	Work *work = arg;
	const pgidem_request *payment = work->request ? work->request : &request;
	pgidem_verdict verdict = call_gateway(handle, claim, work);
	bool with_after =
		work->after_times == 0 || work->calls <= work->after_times;
	char insert[QUERY_SIZE];

	snprintf(insert, sizeof(insert), "INSERT INTO charges VALUES ('%s', '%s')",
			 payment->scope, payment->key);
	if (succeeds(handle, work->before) && succeeds(handle, insert) &&
		succeeds(handle, with_after ? work->after : NULL))
		return verdict;
	return PGIDEM_ABORT;
}

int
main(void)
{
	Suite *suite = suite_create("libpgidem");
	SRunner *runner;
	bool passed;

	suite_add_tcase(suite, calls_tests());
	suite_add_tcase(suite, json_tests());
	suite_add_tcase(suite, batch_tests());
	suite_add_tcase(suite, operator_tests());
	suite_add_tcase(suite, run_tests());
	suite_add_tcase(suite, join_tests());
	suite_add_tcase(suite, run_sql_tests());
	suite_add_tcase(suite, external_tests());
	suite_add_tcase(suite, session_tests());
	suite_add_tcase(suite, network_tests());
	suite_add_tcase(suite, standby_tests());
	suite_add_tcase(suite, memory_tests());
	suite_add_tcase(suite, threads_tests());
	suite_add_tcase(suite, http_tests());
	suite_add_tcase(suite, run_http_tests());

	runner = srunner_create(suite);
	srunner_run_all(runner, CK_ENV);
	passed =
		srunner_ntests_run(runner) > 0 && srunner_ntests_failed(runner) == 0;
	srunner_free(runner);
	return passed ? EXIT_SUCCESS : EXIT_FAILURE;
}
