/*
 * test_session.c
 *		Living on a borrowed connection, and keeping track of its statements.
 */
#include <stdlib.h>
#include <string.h>

#include "internal.h"
#include "support.h"

#define PREPARED "SELECT count(*) FROM pg_prepared_statements"

static void
pay(const char *key)
{
	request.key = key;
	ck_ok(pgidem_run(db, &request, charge, &(Work){.verdict = PGIDEM_COMPLETE},
					 fresh()));
	ck_outcome(result, PGIDEM_ACQUIRED);
	ck_assert_int_eq(charges(key), 1);
}

START_TEST(handles_share_their_connections_statements)
{
	pay("a");
	pay("b");
	ck_assert_int_eq(sql(conn, PREPARED), 4);
	pgidem_free(db);
	db = pgidem_new(conn, 0);

	/* In a transaction, preparing a second time would be fatal. */
	sql(conn, "BEGIN");
	ck_ok(pgidem_claim(db, &request, NULL));
	ck_assert_int_eq(sql(conn, PREPARED), 4);
}
END_TEST

START_TEST(the_flags_overrule_what_is_prepared)
{
	reconnect("", _i ? PGIDEM_ALWAYS_PREPARE : PGIDEM_NO_PREPARE);
	pay("a");
	ck_assert_int_eq(sql(conn, PREPARED), _i ? 4 : 0);
	ck_assert_int_eq(sql(conn,
						 PREPARED " WHERE starts_with(name, 'pgidem_%s_')",
						 pgidem_version()),
					 _i ? 4 : 0);
}
END_TEST

START_TEST(nothing_is_prepared_behind_a_pooler)
{
	reconnect(getenv("POOLER"), 0);
	sql(conn, "BEGIN; DEALLOCATE ALL");
	for (int i = 0; i < 3; i++)
		ck_ok(pgidem_claim(db, &request, NULL));
	ck_assert_int_eq(sql(conn, PREPARED), 0);
}
END_TEST

/* As a 1.0 library would have left them on a pool's connection. */
START_TEST(another_releases_statements_are_left_alone)
{
	sql(conn,
		"PREPARE pgidem_claim_json AS SELECT 7; PREPARE pgidem_commit AS SELECT 8");
	pay("a");
	pay("b");
	ck_assert_int_eq(sql(conn, "EXECUTE pgidem_commit"), 8);
}
END_TEST

START_TEST(a_call_that_the_server_lacks_says_to_update_it)
{
	reconnect("dbname=scratch", _i ? PGIDEM_NO_PREPARE : 0);
	sql(conn, "BEGIN; CREATE SCHEMA IF NOT EXISTS idempotency");
	ck_error(pgidem_erase_scope(db, "s", NULL), PGIDEM_ERR_SERVER_TOO_OLD);
	ck_assert_ptr_nonnull(
		strstr(pgidem_message(db), "pgidem install --update"));
}
END_TEST

/* Otherwise the caller would do the work, and could not store its result. */
START_TEST(no_key_is_claimed_where_it_could_not_be_completed)
{
	request.json = NULL;
	request.lease_ms = _i ? 60000 : 0;
	sql(conn,
		"BEGIN; ALTER FUNCTION idempotency._parse_json RENAME TO absent");
	ck_error(pgidem_claim(db, &request, fresh()), PGIDEM_ERR_SERVER_TOO_OLD);
}
END_TEST

/* Hyperdrive would otherwise answer a second claim with the first's token. */
START_TEST(every_select_reads_the_time)
{
	for (StatementId id = STMT_NONE + 1; id < STMT_COUNT; id++)
		for (Variant variant = PLAIN; variant < VARIANTS; variant++)
		{
			const char *text = pgi_statements[id].variants[variant].sql;

			ck_assert_msg(text == NULL || strstr(text, "SELECT") == NULL ||
							  strstr(text, "pg_catalog.now()") != NULL,
						  "%s", text);
		}
}
END_TEST

START_TEST(a_handle_works_after_a_reset)
{
	pay("a");
	sql(observer, "SELECT pg_terminate_backend(%d, 200000)",
		PQbackendPID(conn));
	for (int i = 0; i < 2; i++)
	{
		ck_error(pgidem_run(db, &request, charge, NULL, fresh()),
				 PGIDEM_ERR_CONNECTION);
		ck_assert_str_ne(pgidem_message(db), "");
	}
	ck_error(pgidem_claim(db, &request, NULL), PGIDEM_ERR_CONNECTION);

	PQreset(conn);
	sql(conn, "BEGIN");
	ck_ok(pgidem_claim(db, &request, NULL));
	sql(conn, "COMMIT");
	pay("b");
}
END_TEST

START_TEST(discarded_statements_are_prepared_again)
{
	pgidem_set_retries(db, 0);
	pay("a");
	sql(conn, "DISCARD ALL");
	pay("b");

	pgidem_set_retries(db, 5);
	sql(conn, "DEALLOCATE \"pgidem_%s_claim_json\"", pgidem_version());
	pay("c");
	sql(conn, "DEALLOCATE \"pgidem_%s_commit\"", pgidem_version());
	pay("d");

	sql(conn, "DEALLOCATE ALL; BEGIN");
	ck_ok(pgidem_claim(db, &request, NULL));

	/* If they go unseen, the caller's transaction is not ours to restart. */
	sql(conn, "DO 'BEGIN DEALLOCATE ALL; END'");
	ck_error(pgidem_claim(db, &request, NULL), PGIDEM_ERR_RETRY);
	ck_assert_int_eq(PQtransactionStatus(conn), PQTRANS_INERROR);
	sql(conn, "ROLLBACK; BEGIN");
	ck_ok(pgidem_claim(db, &request, NULL));
}
END_TEST

/* In a database of its own, stands in for a server's claim(). */
static void
define_claim(const char *outcome)
{
	sql(conn,
		"DROP SCHEMA IF EXISTS idempotency CASCADE; CREATE SCHEMA idempotency;"
		"CREATE TYPE idempotency.claim_result AS (outcome text, token uuid, "
		"attempt int, state text, result jsonb, status int, body bytea, "
		"checkpoint jsonb, retry_after interval, created_at timestamptz, "
		"expires_at timestamptz, added_later int);"
		"CREATE FUNCTION idempotency._parse_json(bytea) RETURNS jsonb "
		"RETURN NULL::jsonb;"
		"CREATE FUNCTION idempotency.claim(text, text, bytea, text, interval, "
		"interval, interval, bool, text, uuid, OUT r idempotency.claim_result) "
		"LANGUAGE plpgsql AS $$BEGIN r.outcome = '%s'; END$$",
		outcome);
}

START_TEST(a_reinstalled_or_newer_server_is_understood)
{
	Work work = {0};

	reconnect("dbname=scratch", 0);
	request.json = NULL;
	ck_error(pgidem_run(db, &request, charge, &work, fresh()),
			 PGIDEM_ERR_SERVER);
	ck_assert_str_eq(pgidem_sqlstate(db), "3F000");

	define_claim("replay");
	ck_ok(pgidem_run(db, &request, charge, &work, fresh()));
	ck_outcome(result, PGIDEM_REPLAY);

	define_claim("acquired_in_a_new_way");
	ck_ok(pgidem_run(db, &request, charge, &work, fresh()));
	ck_outcome(result, PGIDEM_UNKNOWN);
	ck_assert_int_eq(PQtransactionStatus(conn), PQTRANS_IDLE);
	ck_ok(pgidem_run_external(db, &request, charge, &work, fresh()));
	ck_assert_int_eq(work.calls, 0);

	sql(conn,
		"ALTER TYPE idempotency.claim_result ALTER ATTRIBUTE outcome TYPE varchar, "
		"DROP ATTRIBUTE token, DROP ATTRIBUTE attempt");
	ck_error(pgidem_claim(db, &request, fresh()), PGIDEM_ERR_SERVER);
	ck_assert_str_eq(pgidem_message(db), "unexpected answer from the server");
}
END_TEST

START_TEST(a_busy_connection_is_refused_and_undisturbed)
{
	PGresult *answer;

	ck_assert(PQsendQuery(conn, "SELECT 7"));
	ck_error(pgidem_claim(db, &request, NULL), PGIDEM_ERR_STATE);
	ck_error(pgidem_run(db, &request, charge, NULL, NULL), PGIDEM_ERR_STATE);
	answer = PQgetResult(conn);
	ck_assert_str_eq(PQgetvalue(answer, 0, 0), "7");
	PQclear(answer);
	ck_assert_ptr_null(PQgetResult(conn));

	ck_assert(PQenterPipelineMode(conn));
	ck_error(pgidem_run(db, &request, charge, NULL, NULL), PGIDEM_ERR_STATE);
	ck_assert_int_eq(PQpipelineStatus(conn), PQ_PIPELINE_ON);
}
END_TEST

START_TEST(a_nonblocking_connection_works)
{
	static char large[4 << 20];

	ck_assert_int_eq(PQsetnonblocking(conn, 1), 0);
	request.json = NULL;
	request.bytes = large;
	request.bytes_length = sizeof(large);
	pay("a");
}
END_TEST

TCase *
session_tests(void)
{
	TCase *tests = server_case("session");

	tcase_add_test(tests, handles_share_their_connections_statements);
	tcase_add_loop_test(tests, the_flags_overrule_what_is_prepared, 0, 2);
	tcase_add_test(tests, nothing_is_prepared_behind_a_pooler);
	tcase_add_test(tests, another_releases_statements_are_left_alone);
	tcase_add_loop_test(tests, a_call_that_the_server_lacks_says_to_update_it,
						0, 2);
	tcase_add_loop_test(
		tests, no_key_is_claimed_where_it_could_not_be_completed, 0, 2);
	tcase_add_test(tests, a_handle_works_after_a_reset);
	tcase_add_test(tests, discarded_statements_are_prepared_again);
	tcase_add_test(tests, a_reinstalled_or_newer_server_is_understood);
	tcase_add_test(tests, a_busy_connection_is_refused_and_undisturbed);
	tcase_add_test(tests, a_nonblocking_connection_works);
	tcase_add_test(tests, every_select_reads_the_time);
	return tests;
}
