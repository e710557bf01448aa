/*
 * test_run_sql.c
 *		pgidem_run_sql(): work that is a SQL function.
 */
#include "support.h"

static void
start(unsigned flags, const char *json)
{
	reconnect("", flags);
	sql(conn, "SET test.scope = '%s'; CREATE TEMP SEQUENCE tries",
		request.scope);
	request.lease_ms = 0;
	request.json = json;
}

START_TEST(the_work_runs_once_at_the_handles_isolation_level)
{
	start(_i ? PGIDEM_SERIALIZABLE : 0, "{\"order\": \"a\"}");
	request.ttl_ms = 90000;
	request.subject = "user-7";
	for (int i = 0; i < 3; i++)
	{
		ck_ok(pgidem_run_sql(db, &request, "pay", fresh()));
		ck_outcome(result, i == 0 ? PGIDEM_ACQUIRED : PGIDEM_REPLAY);
		ck_assert_int_eq(pgidem_result_state(result), PGIDEM_STATE_COMPLETED);
		ck_assert_str_eq(pgidem_result_json(result),
						 _i ? "{\"isolation\": \"serializable\"}"
							: "{\"isolation\": \"read committed\"}");
		ck_assert_int_eq(PQtransactionStatus(conn), PQTRANS_IDLE);
	}
	ck_assert_int_eq(charges("a"), 1);
	ck_assert_str_eq(seen_outcome(), "replay");
	ck_assert_int_eq(stored_time("expires_at - lease_until"), 90000000);
	ck_ok(pgidem_inspect(db, request.scope, request.key, fresh()));
	ck_assert_str_eq(pgidem_result_subject(result), "user-7");

	request.json = "{}";
	ck_ok(pgidem_run_sql(db, &request, "pay", fresh()));
	ck_outcome(result, PGIDEM_MISMATCH);
}
END_TEST

START_TEST(a_conflict_is_retried)
{
	start(_i ? PGIDEM_REPEATABLE_READ : 0,
		  "{\"order\": \"a\", \"failures\": 8}");
	ck_error(pgidem_run_sql(db, &request, "pay", fresh()), PGIDEM_ERR_RETRY);
	ck_assert_ptr_null(result);
	ck_assert_int_eq(sql(conn, "SELECT currval('tries')"), 6);
	ck_ok(pgidem_run_sql(db, &request, "pay", fresh()));
	ck_assert_int_eq(charges("a"), 1);
}
END_TEST

START_TEST(it_is_one_statement_of_the_callers_transaction)
{
	start(PGIDEM_SERIALIZABLE, "{\"order\": \"a\", \"failures\": 1}");
	sql(conn, "BEGIN");
	ck_error(pgidem_run_sql(db, &request, "pay", fresh()), PGIDEM_ERR_RETRY);
	ck_assert_int_eq(PQtransactionStatus(conn), PQTRANS_INERROR);

	sql(conn, "ROLLBACK; BEGIN");
	ck_ok(pgidem_run_sql(db, &request, "pay", fresh()));
	ck_assert_int_eq(charges("a"), 0);
	sql(conn, "COMMIT");
	ck_assert_int_eq(charges("a"), 1);
}
END_TEST

START_TEST(bad_work_or_a_bad_request_takes_no_key)
{
	start(0, "{}");
	sql(conn,
		"CREATE FUNCTION pg_temp.broken(jsonb) RETURNS jsonb LANGUAGE plpgsql AS 'BEGIN RETURN absent($1); END'");

	/* A missing function of the caller's is no reason to update the server. */
	ck_error(pgidem_run_sql(db, &request, _i ? "pg_temp.broken" : "absent",
							fresh()),
			 PGIDEM_ERR_SERVER);
	ck_assert_str_eq(pgidem_sqlstate(db), "42883");
	ck_error(pgidem_run_sql(db, &request, NULL, fresh()), PGIDEM_ERR_INVALID);
	request.ignore = (const char *const[]){"sent", NULL};
	ck_error(pgidem_run_sql(db, &request, "pay", fresh()), PGIDEM_ERR_INVALID);
	ck_assert_str_eq(seen_outcome(), "available");
}
END_TEST

TCase *
run_sql_tests(void)
{
	TCase *tests = server_case("run_sql");

	tcase_add_loop_test(
		tests, the_work_runs_once_at_the_handles_isolation_level, 0, 2);
	tcase_add_loop_test(tests, a_conflict_is_retried, 0, 2);
	tcase_add_test(tests, it_is_one_statement_of_the_callers_transaction);
	tcase_add_loop_test(tests, bad_work_or_a_bad_request_takes_no_key, 0, 2);
	return tests;
}
