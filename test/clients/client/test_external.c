/*
 * test_external.c
 *		pgidem_run_external(): work outside the database.
 */
#include "support.h"

static pgidem_verdict
look_from_outside(pgidem *handle, pgidem_result *claim, void *work)
{
	ck_assert_int_eq(PQtransactionStatus(conn), PQTRANS_IDLE);
	ck_assert_str_eq(seen_outcome(), "in_progress");
	return call_gateway(handle, claim, work);
}

START_TEST(the_claim_commits_before_the_call)
{
	Work work = {.verdict = _i ? PGIDEM_FAIL : PGIDEM_COMPLETE};

	for (int i = 0; i < 2; i++)
	{
		ck_ok(pgidem_run_external(db, &request, look_from_outside, &work,
								  fresh()));
		ck_outcome(result, i ? PGIDEM_REPLAY : PGIDEM_ACQUIRED);
		ck_assert_int_eq(pgidem_result_state(result),
						 _i ? PGIDEM_STATE_FAILED : PGIDEM_STATE_COMPLETED);
		ck_assert_str_eq(pgidem_result_body(result, NULL), RECEIPT);
	}
	ck_assert_int_eq(work.calls, 1);
}
END_TEST

START_TEST(an_unknown_outcome_keeps_the_key)
{
	Work work = {.verdict = PGIDEM_ABORT};

	ck_error(pgidem_run_external(db, &request, call_gateway, &work, fresh()),
			 PGIDEM_ERR_ABORTED);
	ck_assert_str_eq(seen_outcome(), "in_progress");
	ck_ok(pgidem_complete(db, request.scope, request.key,
						  pgidem_result_token(result), NULL));
}
END_TEST

START_TEST(a_token_never_runs_the_callback_again)
{
	Work work = {.verdict = PGIDEM_ABORT};

	request.token = A_TOKEN;
	ck_error(pgidem_run_external(db, &request, call_gateway, &work, NULL),
			 PGIDEM_ERR_ABORTED);
	ck_ok(pgidem_run_external(_i ? other : db, &request, call_gateway, &work,
							  fresh()));
	ck_outcome(result, PGIDEM_IN_PROGRESS);
	ck_assert_int_eq(work.calls, 1);

	request.token = "no UUID";
	ck_error(pgidem_run_external(db, &request, call_gateway, &work, NULL),
			 PGIDEM_ERR_INVALID);
}
END_TEST

START_TEST(the_owners_calls_take_the_callers_token)
{
	Work work = {.verdict = PGIDEM_ABORT};

	request.token = A_TOKEN;
	ck_error(pgidem_run_external(db, &request, call_gateway, &work, NULL),
			 PGIDEM_ERR_ABORTED);
	ck_ok(pgidem_run_external(db, &request, call_gateway, &work, NULL));
	ck_ok(pgidem_extend(db, request.scope, request.key, A_TOKEN, 0, NULL));
	ck_ok(pgidem_checkpoint(db, request.scope, request.key, A_TOKEN, "1"));
	ck_ok(pgidem_release(db, request.scope, request.key, A_TOKEN));

	ck_ok(pgidem_claim(db, &request, NULL));
	ck_ok(pgidem_complete(db, request.scope, request.key, A_TOKEN, NULL));
	ck_assert_int_eq(work.calls, 1);
}
END_TEST

START_TEST(a_release_frees_the_key_and_drops_the_writes)
{
	Work work = {.verdict = PGIDEM_RELEASE, .before = "BEGIN"};

	ck_error(pgidem_run_external(db, &request, charge, &work, fresh()),
			 PGIDEM_ERR_RELEASED);
	ck_assert_int_eq(charges(request.key), 0);

	work.verdict = PGIDEM_COMPLETE;
	ck_ok(pgidem_run_external(db, &request, charge, &work, fresh()));
	ck_assert_int_eq(pgidem_result_attempt(result), 2);
	ck_assert_int_eq(charges(request.key), 1);
	ck_assert_str_eq(seen_outcome(), "replay");
}
END_TEST

START_TEST(a_conflict_repeats_neither_the_call_nor_the_finish)
{
	Work work = {.verdict = PGIDEM_COMPLETE,
				 .before = "BEGIN",
				 .after = _i ? "SET LOCAL test.fail_commit = '40001'"
							 : "SELECT raise('40001')"};

	ck_error(pgidem_run_external(db, &request, charge, &work, fresh()),
			 PGIDEM_ERR_RETRY);
	ck_assert_int_eq(work.calls, 1);
	ck_assert_int_eq(PQtransactionStatus(conn), PQTRANS_IDLE);
	ck_assert_str_eq(seen_outcome(), "in_progress");
}
END_TEST

typedef struct Finisher
{
	const char *begin;
	pgidem *handle;
} Finisher;

static pgidem_verdict
finish_early(pgidem *handle, pgidem_result *claim, void *arg)
{
	const Finisher *finisher = arg;

	sql(pgidem_conn(handle), "%s", finisher->begin);
	ck_error(pgidem_complete(finisher->handle, request.scope, request.key,
							 pgidem_result_token(claim), NULL),
			 PGIDEM_OK);
	return PGIDEM_COMPLETE;
}

START_TEST(already_recorded_is_a_success)
{
	Finisher finisher = {_i ? "BEGIN" : "SELECT 1", other};

	ck_ok(pgidem_run_external(db, &request, finish_early, &finisher, fresh()));
	ck_assert_int_eq(pgidem_result_state(result), PGIDEM_STATE_COMPLETED);
	ck_assert_int_eq(PQtransactionStatus(conn), PQTRANS_IDLE);
}
END_TEST

START_TEST(recorded_only_in_the_aborted_transaction_is_no_success)
{
	ck_error(pgidem_run_external(db, &request, finish_early,
								 &(Finisher){"BEGIN", db}, fresh()),
			 PGIDEM_ERR_STATE);
	ck_assert_str_eq(seen_outcome(), "in_progress");
}
END_TEST

static pgidem_verdict
outlive_the_lease(pgidem *handle, pgidem_result *claim, void *work)
{
	wait_until("SELECT count(*) FROM idempotency.in_doubt WHERE scope = '%s'",
			   request.scope);
	ck_error(pgidem_recover(other, request.scope, request.key, 0, NULL),
			 PGIDEM_OK);
	return charge(handle, claim, work);
}

START_TEST(a_replaced_owner_commits_nothing)
{
	Work work = {.verdict = PGIDEM_COMPLETE, .before = "BEGIN"};

	request.lease_ms = 1;
	ck_error(
		pgidem_run_external(db, &request, outlive_the_lease, &work, fresh()),
		PGIDEM_ERR_STALE_TOKEN);
	ck_assert_int_eq(charges(request.key), 0);
}
END_TEST

TCase *
external_tests(void)
{
	TCase *tests = server_case("external");

	tcase_add_loop_test(tests, the_claim_commits_before_the_call, 0, 2);
	tcase_add_loop_test(
		tests, a_conflict_repeats_neither_the_call_nor_the_finish, 0, 2);
	tcase_add_loop_test(tests, already_recorded_is_a_success, 0, 2);
	tcase_add_loop_test(tests, a_token_never_runs_the_callback_again, 0, 2);
	tcase_add_test(tests, the_owners_calls_take_the_callers_token);
	tcase_add_test(tests, an_unknown_outcome_keeps_the_key);
	tcase_add_test(tests, a_release_frees_the_key_and_drops_the_writes);
	tcase_add_test(tests,
				   recorded_only_in_the_aborted_transaction_is_no_success);
	tcase_add_test(tests, a_replaced_owner_commits_nothing);
	return tests;
}
