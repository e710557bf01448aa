/*
 * test_run.c
 *		pgidem_run(): work in the database.
 */
#include <stdio.h>
#include <string.h>

#include "support.h"

static void
assert_nothing_happened(void)
{
	ck_assert_ptr_null(result);
	ck_assert_int_eq(PQtransactionStatus(conn), PQTRANS_IDLE);
	ck_assert_int_eq(PQpipelineStatus(conn), PQ_PIPELINE_OFF);
	ck_assert_int_eq(charges(request.key), 0);
	ck_assert_str_eq(seen_outcome(), "available");
}

START_TEST(a_retry_is_replayed)
{
	Work work = {.verdict = _i & 1 ? PGIDEM_FAIL : PGIDEM_COMPLETE};

	reconnect("", _i & 2 ? PGIDEM_NO_PREPARE : 0);
	for (int i = 0; i < 8; i++) /* far enough for a generic plan */
	{
		ck_ok(pgidem_run(db, &request, charge, &work, fresh()));
		ck_outcome(result, i == 0 ? PGIDEM_ACQUIRED : PGIDEM_REPLAY);
		ck_assert_int_eq(pgidem_result_state(result),
						 _i & 1 ? PGIDEM_STATE_FAILED
								: PGIDEM_STATE_COMPLETED);
		ck_assert_int_eq(pgidem_result_status(result), 201);
		ck_assert_str_eq(pgidem_result_body(result, NULL), RECEIPT);
		ck_assert_int_eq(PQtransactionStatus(conn), PQTRANS_IDLE);
	}
	request.json = "{\"amount\": 1}";
	ck_ok(pgidem_run(db, &request, charge, &work, fresh()));
	ck_outcome(result, PGIDEM_MISMATCH);
	ck_assert_int_eq(work.calls, 1);
	ck_assert_int_eq(charges(request.key), 1);
}
END_TEST

START_TEST(a_running_duplicate_is_in_progress)
{
	Work work = {.verdict = PGIDEM_COMPLETE};

	sql(observer, "BEGIN");
	ck_error(pgidem_claim(other, &request, NULL), PGIDEM_OK);
	ck_ok(pgidem_run(db, &request, charge, &work, fresh()));
	ck_outcome(result, PGIDEM_IN_PROGRESS);
	ck_assert_int_eq(pgidem_retry_after_seconds(result), 1);
	ck_assert_int_eq(work.calls, 0);
}
END_TEST

START_TEST(giving_up_rolls_back)
{
	ck_error(pgidem_run(db, &request, charge, &(Work){.verdict = PGIDEM_ABORT},
						fresh()),
			 PGIDEM_ERR_ABORTED);
	assert_nothing_happened();
	ck_error(pgidem_run(db, &request, charge,
						&(Work){.verdict = (pgidem_verdict) 99}, fresh()),
			 PGIDEM_ERR_ABORTED);
	assert_nothing_happened();
	ck_error(pgidem_run(db, &request, charge,
						&(Work){.verdict = PGIDEM_RELEASE}, fresh()),
			 PGIDEM_ERR_RELEASED);
	assert_nothing_happened();
}
END_TEST

START_TEST(an_error_in_the_work_or_at_commit_is_reported)
{
	Work work = {.verdict = PGIDEM_COMPLETE,
				 .after = _i ? "SET LOCAL test.fail_commit = '23505'"
							 : "SELECT raise('23505')"};

	ck_error(pgidem_run(db, &request, charge, &work, fresh()),
			 PGIDEM_ERR_SERVER);
	ck_assert_str_eq(pgidem_sqlstate(db), "23505");
	ck_assert_str_eq(pgidem_message(db), "raised for a test");
	ck_assert_int_eq(work.calls, 1);
	assert_nothing_happened();
}
END_TEST

static pgidem_verdict
ignore_an_error(pgidem *handle, pgidem_result *claim, void *work)
{
	charge(handle, claim, work);
	PQclear(PQexec(conn, "SELECT 1/0"));
	return PGIDEM_COMPLETE;
}

START_TEST(an_error_that_the_callback_missed_is_no_success)
{
	ck_error(pgidem_run(db, &request, ignore_an_error, &(Work){0}, fresh()),
			 PGIDEM_ERR_ABORTED);
	assert_nothing_happened();
}
END_TEST

static pgidem_verdict
charge_and_respond(pgidem *handle, pgidem_result *claim, void *response)
{
	charge(handle, claim, &(Work){0});
	pgidem_respond(claim, response);
	return PGIDEM_COMPLETE;
}

START_TEST(work_never_commits_without_its_response)
{
	pgidem_response responses[] = {
		{.json = "{not json"}, /* the server refuses it */
		{.body_length = 1},	   /* the library does */
	};

	/* The first time, COMMIT is being prepared; later it is ready to run. */
	for (int i = 0; i < 2; i++)
	{
		request.key = i ? "order-2" : "order-1";
		ck_error(pgidem_run(db, &request, charge_and_respond, &responses[_i],
							fresh()),
				 PGIDEM_ERR_INVALID);
		assert_nothing_happened();
		ck_ok(pgidem_run(db, &request, charge_and_respond, NULL, NULL));
	}
}
END_TEST

START_TEST(conflicts_are_retried)
{
	static const char *const conflicts[] = {
		"SELECT raise('40001')",
		"SELECT raise('40P01')",
		"SET LOCAL test.fail_commit = '40001'",
	};
	Work work = {.verdict = PGIDEM_COMPLETE, .after = conflicts[_i]};

	ck_error(pgidem_run(db, &request, charge, &work, fresh()),
			 PGIDEM_ERR_RETRY);
	ck_assert_int_eq(work.calls, 6);
	assert_nothing_happened();

	pgidem_set_retries(db, 0);
	ck_error(pgidem_run(db, &request, charge, &work, fresh()),
			 PGIDEM_ERR_RETRY);
	ck_assert_int_eq(work.calls, 7);

	pgidem_set_retries(db, 2);
	work.after_times = 9;
	ck_ok(pgidem_run(db, &request, charge, &work, fresh()));
	ck_assert_int_eq(work.calls, 10);
	ck_assert_int_eq(charges(request.key), 1);
}
END_TEST

/* Updates a row that changes behind its snapshot, the first time. */
static pgidem_verdict
lose_a_race(pgidem *handle, pgidem_result *claim, void *arg)
{
	Work *work = arg;
	char update[200];
	PGresult *answer;

	snprintf(update, sizeof(update),
			 "UPDATE charges SET key = key WHERE scope = '%s'", request.scope);
	if (work->calls == 0)
		sql(observer, "%s", update);

	answer = PQexec(conn, update);
	pgidem_check(handle, answer);
	PQclear(answer);

	/* It goes on, so that 25P02 follows the real error. */
	return charge(handle, claim, work);
}

START_TEST(the_isolation_flags_take_effect)
{
	static const struct
	{
		unsigned flags;
		const char *level;
		int calls;
	} cases[] = {
		{0, "read committed", 1},
		{PGIDEM_REPEATABLE_READ, "repeatable read", 2},
		{PGIDEM_SERIALIZABLE, "serializable", 2},
	};
	Work work = {.verdict = PGIDEM_COMPLETE,
				 .after = "SELECT set_config('test.level', "
						  "current_setting('transaction_isolation'), false)"};

	reconnect("", cases[_i].flags);
	sql(observer, "INSERT INTO charges VALUES ('%s', 'shared')",
		request.scope);
	ck_ok(pgidem_run(db, &request, lose_a_race, &work, fresh()));
	ck_assert_int_eq(work.calls, cases[_i].calls);
	ck_assert_int_eq(charges(request.key), 1);
	ck_assert(sql(conn, "SELECT (current_setting('test.level') = '%s')::int",
				  cases[_i].level));
}
END_TEST

START_TEST(the_callers_transaction_is_left_alone)
{
	Work work = {.verdict = PGIDEM_COMPLETE};

	sql(conn, "BEGIN");
	ck_error(pgidem_run(db, &request, charge, &work, fresh()),
			 PGIDEM_ERR_STATE);
	ck_error(pgidem_run_external(db, &request, charge, &work, fresh()),
			 PGIDEM_ERR_STATE);
	ck_error(pgidem_run(db, &request, NULL, NULL, fresh()),
			 PGIDEM_ERR_INVALID);
	ck_assert_int_eq(PQtransactionStatus(conn), PQTRANS_INTRANS);
	ck_assert_int_eq(work.calls, 0);
}
END_TEST

START_TEST(the_callback_may_not_end_the_transaction)
{
	static const struct
	{
		Work work;
		int charges;
		const char *outcome;
	} cases[] = {
		{{.after = "ROLLBACK"}, 0, "available"},
		{{.before = "ROLLBACK; BEGIN"}, 0, "available"},
		{{.before = "ROLLBACK"}, 1, "available"},
		{{.before = "ROLLBACK", .after = "START TRANSACTION"}, 1, "available"},
		{{.before = "ROLLBACK", .after = "BEGIN; SELECT raise('40001')"},
		 1,
		 "available"},
		{{.before = "ROLLBACK AND CHAIN", .after = "END; BEGIN"},
		 1,
		 "available"},
		{{.before = "BEGIN", .after = "COMMIT"}, 1, "in_progress"},
		{{.after = "COMMIT AND CHAIN"}, 1, "in_progress"},
	};
	Work work = cases[_i / 2].work;

	/* It is said whatever the verdict, and never hidden by a retry. */
	work.verdict = _i % 2 ? PGIDEM_RELEASE : PGIDEM_COMPLETE;
	ck_error(pgidem_run(db, &request, charge, &work, fresh()),
			 PGIDEM_ERR_STATE);
	ck_assert_ptr_nonnull(strstr(pgidem_message(db), "ended the transaction"));
	ck_assert_int_eq(work.calls, 1);
	ck_assert_int_eq(PQtransactionStatus(conn), PQTRANS_IDLE);
	ck_assert_int_eq(charges(request.key), cases[_i / 2].charges);
	ck_assert_str_eq(seen_outcome(), cases[_i / 2].outcome);
}
END_TEST

START_TEST(the_callback_may_use_savepoints)
{
	Work work = {.verdict = PGIDEM_COMPLETE,
				 .before = "SAVEPOINT s; ROLLBACK TO s",
				 .after = "RELEASE s"};

	for (int i = 0; i < 2; i++)
	{
		request.key = i ? "order-2" : "order-1";
		ck_ok(pgidem_run(db, &request, charge, &work, fresh()));
		ck_assert_int_eq(charges(request.key), 1);
	}
}
END_TEST

static pgidem_verdict
complete_it_too(pgidem *handle, pgidem_result *claim, void *arg)
{
	(void) arg;
	charge(handle, claim, &(Work){0});
	pgidem_respond(claim, NULL);
	ck_ok(pgidem_complete(handle, request.scope, request.key,
						  pgidem_result_token(claim), NULL));
	return PGIDEM_COMPLETE;
}

START_TEST(a_finish_that_is_rolled_back_is_not_called_recorded)
{
	ck_error(pgidem_run(db, &request, complete_it_too, NULL, fresh()),
			 PGIDEM_ERR_STATE);
	assert_nothing_happened();
}
END_TEST

START_TEST(a_bad_request_leaves_no_transaction_open)
{
	pgidem_request bad = request;

	bad.key = "";
	ck_error(pgidem_run(db, &bad, charge, NULL, fresh()), PGIDEM_ERR_INVALID);
	assert_nothing_happened();
}
END_TEST

TCase *
run_tests(void)
{
	TCase *tests = server_case("run");

	tcase_add_loop_test(tests, a_retry_is_replayed, 0, 4);
	tcase_add_loop_test(tests, an_error_in_the_work_or_at_commit_is_reported,
						0, 2);
	tcase_add_loop_test(tests, work_never_commits_without_its_response, 0, 2);
	tcase_add_loop_test(tests, conflicts_are_retried, 0, 3);
	tcase_add_loop_test(tests, the_isolation_flags_take_effect, 0, 3);
	tcase_add_test(tests, a_running_duplicate_is_in_progress);
	tcase_add_test(tests, giving_up_rolls_back);
	tcase_add_test(tests, an_error_that_the_callback_missed_is_no_success);
	tcase_add_test(tests, the_callers_transaction_is_left_alone);
	tcase_add_loop_test(tests, the_callback_may_not_end_the_transaction, 0,
						16);
	tcase_add_test(tests, the_callback_may_use_savepoints);
	tcase_add_test(tests, a_finish_that_is_rolled_back_is_not_called_recorded);
	tcase_add_test(tests, a_bad_request_leaves_no_transaction_open);
	return tests;
}
