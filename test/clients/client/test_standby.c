/*
 * test_standby.c
 *		A commit whose wait for a synchronous standby is interrupted.
 *
 * The server names a standby that never comes.  Only sessions that turn
 * synchronous_commit on wait for it.
 */
#include <pthread.h>

#include "support.h"

static pthread_t interrupter;
static int victim;
static int notices;

static void *
interrupt(void *function)
{
	wait_until("SELECT count(%s(pid)) FROM pg_stat_activity "
			   "WHERE pid = %d AND wait_event = 'SyncRep'",
			   (const char *) function, victim);
	return NULL;
}

static pgidem_error
run_interrupted(const char *function, bool external, Work *work)
{
	pgidem_error error;

	sql(conn, "SET synchronous_commit = on");
	victim = PQbackendPID(conn);
	ck_assert_int_eq(
		pthread_create(&interrupter, NULL, interrupt, (void *) function), 0);
	error = (external ? pgidem_run_external : pgidem_run)(db, &request, charge,
														  work, fresh());
	pthread_join(interrupter, NULL);
	return error;
}

static void
count_message(void *counter, const char *message)
{
	(void) message;
	++*(int *) counter;
}

START_TEST(a_cancelled_wait_is_an_unknown_commit)
{
	Work work = {.verdict = PGIDEM_COMPLETE};
	PQnoticeReceiver before = PQsetNoticeReceiver(conn, NULL, NULL);

	PQsetNoticeProcessor(conn, count_message, &notices);
	ck_error(run_interrupted("pg_cancel_backend", false, &work),
			 PGIDEM_ERR_COMMIT_UNKNOWN);
	ck_assert_int_eq(charges(request.key), 1);
	ck_assert_int_eq(notices, 1);
	ck_assert(PQsetNoticeReceiver(conn, NULL, NULL) == before);

	sql(conn, "RESET synchronous_commit");
	request.key = "order-2";
	ck_ok(pgidem_run(db, &request, charge, &work, NULL));
}
END_TEST

START_TEST(a_terminated_wait_is_an_unknown_commit)
{
	Work work = {.verdict = PGIDEM_COMPLETE};

	ck_error(run_interrupted("pg_terminate_backend", false, &work),
			 PGIDEM_ERR_COMMIT_UNKNOWN);
	wait_until("SELECT count(*) FROM charges WHERE scope = '%s'",
			   request.scope);
}
END_TEST

START_TEST(no_outside_call_follows_an_unreplicated_claim)
{
	Work work = {.verdict = PGIDEM_COMPLETE};

	ck_error(run_interrupted("pg_cancel_backend", true, &work),
			 PGIDEM_ERR_COMMIT_UNKNOWN);
	ck_assert_int_eq(work.calls, 0);
	ck_assert_ptr_null(result);
}
END_TEST

START_TEST(a_session_without_warnings_learns_of_it_too)
{
	Work work = {.verdict = PGIDEM_COMPLETE};

	reconnect("", _i & 2 ? PGIDEM_NO_PREPARE : 0);
	ck_ok(pgidem_verify(db, &request, NULL));
	sql(conn, "SET client_min_messages = error");
	ck_error(run_interrupted("pg_cancel_backend", _i & 1, &work),
			 PGIDEM_ERR_COMMIT_UNKNOWN);

	/* Its setting stands, even for the rest of a transaction of its own. */
	sql(conn, "BEGIN");
	ck_ok(pgidem_claim(db, &request, NULL));
	ck_assert(
		sql(conn,
			"SELECT (current_setting('client_min_messages') = 'error')::int"));
}
END_TEST

static void
own_receiver(void *counter, const PGresult *notice)
{
	++*(int *) counter;
	pgidem_notice(db, notice);
}

START_TEST(an_applications_receiver_stays_in_place)
{
	Work work = {.verdict = PGIDEM_COMPLETE};

	PQsetNoticeReceiver(conn, own_receiver, &notices);
	ck_error(run_interrupted("pg_cancel_backend", false, &work),
			 PGIDEM_ERR_COMMIT_UNKNOWN);
	sql(conn, "COMMIT"); /* warns that there is no transaction */
	ck_assert_int_eq(notices, 2);
}
END_TEST

static long long
watched_statements(void)
{
	for (int i = 0; i < 2; i++)
		ck_ok(pgidem_claim(db, &request, NULL));
	return sql(
		conn,
		"SELECT count(*) FROM pg_prepared_statements WHERE statement ~ 'client_min_messages'");
}

static void
name_standby(const char *name)
{
	sql(observer, "ALTER SYSTEM SET synchronous_standby_names = '%s'", name);
	sql(observer, "SELECT pg_reload_conf()");
	wait_until(
		"SELECT (current_setting('synchronous_standby_names') = '%s')::int",
		name);
}

/* A standby may be added later, so warnings that are off are reason enough. */
START_TEST(only_a_session_that_could_miss_it_pays_for_watching)
{
	name_standby("");
	reconnect("", 0);
	ck_assert_int_eq(watched_statements(), 0);
	sql(conn, "SET client_min_messages = error");
	ck_assert_int_eq(watched_statements(), 1);

	reconnect("options=-cclient_min_messages=error", 0);
	ck_assert_int_eq(watched_statements(), 1);

	name_standby("absent");
	reconnect("", 0);
	ck_assert_int_eq(watched_statements(), 1);
}
END_TEST

TCase *
standby_tests(void)
{
	TCase *tests = server_case("standby");

	tcase_add_test(tests, a_cancelled_wait_is_an_unknown_commit);
	tcase_add_test(tests, a_terminated_wait_is_an_unknown_commit);
	tcase_add_test(tests, no_outside_call_follows_an_unreplicated_claim);
	tcase_add_test(tests, an_applications_receiver_stays_in_place);
	tcase_add_loop_test(tests, a_session_without_warnings_learns_of_it_too, 0,
						4);
	tcase_add_test(tests, only_a_session_that_could_miss_it_pays_for_watching);
	return tests;
}
