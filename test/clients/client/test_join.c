/*
 * test_join.c
 *		pgidem_run() inside the caller's transaction.
 */
#include "support.h"

static void
begin(void)
{
	reconnect("", PGIDEM_JOIN);
	sql(conn, "BEGIN; INSERT INTO charges VALUES ('%s', 'callers')",
		request.scope);
}

START_TEST(its_answer_holds_once_the_caller_commits)
{
	Work work = {.verdict = PGIDEM_COMPLETE};

	begin();
	for (int i = 0; i < 3; i++)
	{
		ck_ok(pgidem_run(db, &request, charge, &work, fresh()));
		ck_outcome(result, i == 0 ? PGIDEM_ACQUIRED : PGIDEM_REPLAY);
	}
	ck_assert_int_eq(charges(request.key), 0);
	sql(conn, _i ? "COMMIT" : "ROLLBACK");
	ck_assert_int_eq(charges(request.key), _i);

	/* With no transaction to join, it has its own. */
	ck_ok(pgidem_run(db, &request, charge, &work, fresh()));
	ck_assert_int_eq(charges(request.key), 1);
}
END_TEST

START_TEST(a_failure_undoes_only_the_run)
{
	Work work = {.verdict = PGIDEM_COMPLETE, .after = "SELECT raise('40001')"};
	pgidem_request bad = request;

	begin();
	ck_error(pgidem_run(db, &request, charge, &work, NULL), PGIDEM_ERR_RETRY);
	ck_assert_int_eq(work.calls, 1);
	ck_error(pgidem_run(db, &request, charge,
						&(Work){.verdict = PGIDEM_RELEASE}, NULL),
			 PGIDEM_ERR_RELEASED);
	bad.key = "";
	ck_error(pgidem_run(db, &bad, charge, &work, NULL), PGIDEM_ERR_INVALID);
	bad.token = "no UUID";
	ck_error(pgidem_run(db, &bad, charge, &work, NULL), PGIDEM_ERR_INVALID);
	ck_error(pgidem_run_external(db, &request, charge, &work, NULL),
			 PGIDEM_ERR_STATE);

	sql(conn, "COMMIT");
	ck_assert_int_eq(charges("callers"), 1);
	ck_assert_int_eq(charges(request.key), 0);
	ck_assert_str_eq(seen_outcome(), "available");
}
END_TEST

START_TEST(work_that_ends_the_transaction_leaves_nothing_to_commit)
{
	Work work = {.verdict = PGIDEM_COMPLETE, .before = "ROLLBACK; BEGIN"};

	begin();
	ck_error(pgidem_run(db, &request, charge, &work, NULL), PGIDEM_ERR_STATE);
	ck_assert_int_eq(PQtransactionStatus(conn), PQTRANS_INERROR);
	ck_error(pgidem_run(db, &request, charge, &work, NULL), PGIDEM_ERR_STATE);
	ck_assert_int_eq(work.calls, 1);
}
END_TEST

static pgidem_verdict
run_another(pgidem *handle, pgidem_result *claim, void *verdict)
{
	pgidem_request inner = request;
	Work work = {.request = &inner, .verdict = *(pgidem_verdict *) verdict};

	inner.key = "inner";
	pgidem_run(handle, &inner, charge, &work, NULL);
	return charge(handle, claim, &(Work){.verdict = PGIDEM_COMPLETE});
}

START_TEST(runs_nest)
{
	pgidem_verdict inner = _i ? PGIDEM_COMPLETE : PGIDEM_ABORT;

	begin();
	ck_ok(pgidem_run(db, &request, run_another, &inner, NULL));
	sql(conn, "COMMIT");
	ck_assert_int_eq(charges(request.key), 1);
	ck_assert_int_eq(charges("inner"), _i);
}
END_TEST

TCase *
join_tests(void)
{
	TCase *tests = server_case("join");

	tcase_add_loop_test(tests, its_answer_holds_once_the_caller_commits, 0, 2);
	tcase_add_test(tests, a_failure_undoes_only_the_run);
	tcase_add_test(tests,
				   work_that_ends_the_transaction_leaves_nothing_to_commit);
	tcase_add_loop_test(tests, runs_nest, 0, 2);
	return tests;
}
