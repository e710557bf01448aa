/*
 * test_network.c
 *		Round trips, and a connection that is cut at each step.
 */
#include <stdio.h>
#include <string.h>

#include "proxy.h"
#include "support.h"

START_TEST(protection_adds_no_round_trip)
{
	Work work = {.verdict = PGIDEM_COMPLETE};
	int unprotected;

	proxy_connect(_i ? PGIDEM_NO_PREPARE : 0);
	sql(conn, "BEGIN");
	sql(conn, "INSERT INTO charges VALUES ('', '')");
	sql(conn, "COMMIT");
	unprotected = proxy_round_trips();
	ck_assert_int_eq(unprotected, 3);

	/* Not even the first time, when there are statements to prepare. */
	for (int i = 0; i < 2; i++)
	{
		request.key = i ? "warm" : "cold";
		ck_ok(pgidem_run(db, &request, charge, &work, NULL));
		ck_assert_int_eq(proxy_round_trips(), unprotected);
	}
	ck_ok(pgidem_run(db, &request, charge, &work, NULL));
	ck_assert_int_eq(proxy_round_trips(), 2);

	request.key = "outside";
	ck_ok(pgidem_run_external(db, &request, call_gateway, &work, NULL));
	ck_assert_int_eq(proxy_round_trips(), 2);
	ck_ok(pgidem_run_external(db, &request, call_gateway, &work, NULL));
	ck_assert_int_eq(proxy_round_trips(), 1);

	request.key = "in SQL";
	request.lease_ms = 0;
	ck_ok(pgidem_run_sql(db, &request, "echo", NULL));
	ck_assert_int_eq(proxy_round_trips(), 1);
	ck_assert(!proxy_close());
}
END_TEST

/* Gives the request a new key, and the connection so many messages to live. */
static void
prepare_cut(Direction direction, int messages)
{
	static char key[20];

	snprintf(key, sizeof(key), "cut-%d", messages);
	request.key = key;
	proxy_connect(0);
	proxy_cut_after(direction, messages);
}

START_TEST(database_work_happens_once_wherever_the_cut)
{
	int failed = 0;
	int unknown[2] = {0, 0}; /* by whether it had committed */
	bool cut = true;

	for (int messages = 0; cut; messages++)
	{
		Work work = {.verdict = PGIDEM_COMPLETE};
		pgidem_error error;
		long long charged;

		prepare_cut(_i, messages);
		error = pgidem_run(db, &request, charge, &work, fresh());
		cut = proxy_close();
		charged = charges(request.key);
		ck_assert_int_le(charged, 1);

		if (error == PGIDEM_ERR_COMMIT_UNKNOWN)
			unknown[charged]++;
		else
		{
			ck_error(error, cut ? PGIDEM_ERR_CONNECTION : PGIDEM_OK);
			ck_assert_int_eq(charged, !cut);
			failed += cut;
		}

		ck_ok(pgidem_run(db, &request, charge, &work, fresh()));
		ck_outcome(result, charged ? PGIDEM_REPLAY : PGIDEM_ACQUIRED);
		ck_assert_str_eq(pgidem_result_body(result, NULL), RECEIPT);
		ck_assert_int_eq(charges(request.key), 1);
	}

	/* The cuts fell before COMMIT, on its way, and after it. */
	ck_assert_int_gt(failed, 0);
	ck_assert_int_gt(unknown[1], 0);
	ck_assert(_i == TO_CLIENT || unknown[0] > 0);
}
END_TEST

START_TEST(sql_work_is_never_wrongly_called_failed)
{
	bool cut = true;

	request.lease_ms = 0;
	for (int messages = 0; cut; messages++)
	{
		pgidem_error error;

		prepare_cut(_i, messages);
		error = pgidem_run_sql(db, &request, "echo", NULL);
		cut = proxy_close();
		ck_error(error, cut ? PGIDEM_ERR_COMMIT_UNKNOWN : PGIDEM_OK);
	}
	ck_assert_str_eq(seen_outcome(), "replay");
}
END_TEST

/* Stores a result's response, as a caller must if the library could not. */
static pgidem_error
finish_by_hand(const pgidem_result *claim)
{
	pgidem_response response = {.status = pgidem_result_status(claim)};

	response.body = pgidem_result_body(claim, &response.body_length);
	return pgidem_complete(db, request.scope, request.key,
						   pgidem_result_token(claim), &response);
}

START_TEST(an_outside_call_happens_once_wherever_the_cut)
{
	int finished_by_hand = 0;
	int resent = 0;
	bool cut = true;

	for (int messages = 0; cut; messages++)
	{
		Work work = {.verdict = PGIDEM_COMPLETE};
		char token[PGIDEM_UUID_SIZE];
		pgidem_error error;

		prepare_cut(_i, messages);
		ck_ok(pgidem_uuid4(token));
		request.token = token;
		error =
			pgidem_run_external(db, &request, call_gateway, &work, fresh());
		cut = proxy_reset();
		ck_error(error, cut ? PGIDEM_ERR_COMMIT_UNKNOWN : PGIDEM_OK);
		ck_assert_int_eq(result != NULL, work.calls);
		resent += result == NULL && strcmp(seen_outcome(), "in_progress") == 0;

		/* What the error asks for, whichever reply was lost. */
		ck_ok(pgidem_run_external(db, &request, call_gateway, &work, NULL));
		ck_assert_int_eq(work.calls, 1);

		if (result != NULL)
		{
			error = finish_by_hand(result);
			ck_assert(error == PGIDEM_OK ||
					  error == PGIDEM_ERR_ALREADY_RECORDED);
			finished_by_hand += error == PGIDEM_OK;
		}
		ck_assert_str_eq(seen_outcome(), "replay");
		proxy_close();
	}
	ck_assert_int_gt(_i == TO_SERVER ? finished_by_hand : resent, 0);
}
END_TEST

/* The first claim never arrives, and then another connection does the work. */
START_TEST(a_late_resend_does_not_repeat_anothers_call)
{
	Work work = {.verdict = PGIDEM_ABORT};

	prepare_cut(TO_SERVER, 0);
	request.token = A_TOKEN;
	ck_error(pgidem_run_external(db, &request, call_gateway, &work, NULL),
			 PGIDEM_ERR_COMMIT_UNKNOWN);
	ck_assert(proxy_reset());
	ck_error(pgidem_run_external(other, &request, call_gateway, &work, NULL),
			 PGIDEM_ERR_ABORTED);

	ck_ok(pgidem_run_external(db, &request, call_gateway, &work, fresh()));
	ck_outcome(result, PGIDEM_IN_PROGRESS);
	ck_assert_int_eq(work.calls, 1);
	proxy_close();
}
END_TEST

START_TEST(a_replay_that_arrived_survives_a_cut)
{
	Work work = {.verdict = PGIDEM_COMPLETE};

	proxy_connect(0);
	for (int i = 0; i < 2; i++) /* until all is prepared */
		ck_ok(pgidem_run(db, &request, charge, &work, NULL));
	proxy_cut_after(TO_SERVER, 7); /* BEGIN, the claim and the Sync */
	ck_ok(pgidem_run(db, &request, charge, &work, fresh()));
	ck_outcome(result, PGIDEM_REPLAY);
	ck_assert(proxy_close());
}
END_TEST

START_TEST(a_cut_where_nothing_can_commit_is_a_plain_failure)
{
	proxy_connect(0);
	if (_i)
		sql(conn, "BEGIN");
	proxy_cut_after(TO_CLIENT, 0);
	ck_error(_i ? pgidem_claim(db, &request, NULL)
				: pgidem_verify(db, &request, NULL),
			 PGIDEM_ERR_CONNECTION);
	ck_assert(proxy_close());
	ck_assert_str_eq(seen_outcome(), "available");
}
END_TEST

/* As after a crash: the write fails, and unread input hides the end. */
START_TEST(a_connection_that_died_while_idle_is_known_to_be_lost)
{
	proxy_connect(0);
	sql(conn, "LISTEN last_words");
	proxy_cut_after(TO_CLIENT, 1);
	sql(observer, "NOTIFY last_words, 'passes'; NOTIFY last_words, 'is cut'");
	wait_for_exit(PQbackendPID(conn));

	ck_error(pgidem_run(db, &request, charge, NULL, NULL),
			 PGIDEM_ERR_CONNECTION);
	ck_assert_int_eq(PQstatus(conn), CONNECTION_BAD);
	ck_assert(proxy_close());
}
END_TEST

TCase *
network_tests(void)
{
	TCase *tests = server_case("network");

	tcase_add_loop_test(tests, protection_adds_no_round_trip, 0, 2);
	tcase_add_loop_test(tests, database_work_happens_once_wherever_the_cut,
						TO_SERVER, TO_CLIENT + 1);
	tcase_add_loop_test(tests, an_outside_call_happens_once_wherever_the_cut,
						TO_SERVER, TO_CLIENT + 1);
	tcase_add_loop_test(
		tests, a_cut_where_nothing_can_commit_is_a_plain_failure, 0, 2);
	tcase_add_loop_test(tests, sql_work_is_never_wrongly_called_failed,
						TO_SERVER, TO_CLIENT + 1);
	tcase_add_test(tests, a_late_resend_does_not_repeat_anothers_call);
	tcase_add_test(tests, a_replay_that_arrived_survives_a_cut);
	tcase_add_test(tests,
				   a_connection_that_died_while_idle_is_known_to_be_lost);
	return tests;
}
