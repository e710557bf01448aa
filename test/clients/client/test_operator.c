/*
 * test_operator.c
 *		The calls for support, reconcilers and migrations.
 */
#include "support.h"

#define KEY request.scope, request.key
#define DAY_MS INT64_C(86400000)

static const pgidem_response stored = {
	.status = 402, .json = "{\"id\": 7}", .body = "a\0b", .body_length = 3};

static void
assert_stored_response(void)
{
	size_t length;

	ck_assert_int_eq(pgidem_result_state(result), PGIDEM_STATE_FAILED);
	ck_assert_int_eq(pgidem_result_status(result), 402);
	ck_assert_str_eq(pgidem_result_json(result), stored.json);
	ck_assert_mem_eq(pgidem_result_body(result, &length), stored.body, 3);
	ck_assert_uint_eq(length, 3);
}

START_TEST(every_column_of_a_record_arrives)
{
	pgidem_result *claim;

	ck_ok(pgidem_inspect(db, KEY, fresh()));
	ck_assert_ptr_null(result);

	request.subject = "user-7";
	ck_ok(pgidem_claim(db, &request, &claim));
	ck_ok(pgidem_checkpoint(db, KEY, pgidem_result_token(claim), "[1]"));
	ck_ok(pgidem_inspect(db, KEY, fresh()));
	ck_outcome(result, PGIDEM_UNKNOWN);
	ck_assert_ptr_null(pgidem_result_token(result));
	ck_assert_str_eq(pgidem_result_scope(result), request.scope);
	ck_assert_str_eq(pgidem_result_key(result), request.key);
	ck_assert_str_eq(pgidem_result_operation(result), "pay");
	ck_assert_str_eq(pgidem_result_subject(result), "user-7");
	ck_assert_str_eq(pgidem_result_checkpoint(result), "[1]");
	ck_assert_int_eq(pgidem_result_state(result), PGIDEM_STATE_PROCESSING);
	ck_assert_int_eq(pgidem_result_attempt(result), 1);
	ck_assert_int_eq(pgidem_result_created_at(result),
					 stored_time("created_at"));
	ck_assert_int_eq(pgidem_result_lease_until(result),
					 stored_time("lease_until"));
	ck_assert_int_eq(pgidem_result_expires_at(result),
					 stored_time("expires_at"));
	ck_assert(!pgidem_result_in_doubt(result) &&
			  !pgidem_result_erased(result));

	ck_ok(pgidem_fail(db, KEY, pgidem_result_token(claim), &stored));
	pgidem_result_free(claim);
	ck_ok(pgidem_inspect(db, KEY, fresh()));
	assert_stored_response();

	ck_ok(pgidem_erase(db, KEY, NULL, NULL));
	ck_ok(pgidem_inspect(db, KEY, fresh()));
	ck_assert(!pgidem_result_in_doubt(result) && pgidem_result_erased(result));
}
END_TEST

START_TEST(a_reconciler_settles_the_oldest_doubts_first)
{
	static const char *const keys[] = {"c", "a", "b"};
	pgidem_result *taken[2];
	int settled = 0;
	int count;

	request.operation = request.scope; /* which no other test has */
	request.subject = "user-7";
	for (int i = 0; i < 3; i++)
		put_in_doubt(keys[i]);

	do
	{
		ck_ok(pgidem_recover_next(db, request.operation, 2, DAY_MS, taken,
								  &count));
		ck_assert(count == 2 || taken[1] == NULL);
		for (int i = 0; i < count; i++)
		{
			*fresh() = taken[i];
			ck_outcome(result, PGIDEM_ACQUIRED);
			ck_assert_str_eq(pgidem_result_key(result), keys[settled++ % 3]);
			ck_assert_str_eq(pgidem_result_operation(result),
							 request.operation);
			ck_assert_str_eq(pgidem_result_subject(result), "user-7");
			ck_assert_int_eq(pgidem_result_attempt(result), 2);
			ck_assert_int_gt(stored_time("max(lease_until) - now()"),
							 DAY_MS * 500);
			ck_ok(pgidem_complete(db, pgidem_result_scope(result),
								  pgidem_result_key(result),
								  pgidem_result_token(result), NULL));
		}
	} while (count > 0);
	ck_assert_int_eq(settled, 3);
	ck_error(pgidem_recover_next(db, NULL, 0, 0, taken, &count),
			 PGIDEM_ERR_INVALID);
}
END_TEST

START_TEST(a_forgotten_key_runs_again)
{
	Work work = {.verdict = PGIDEM_COMPLETE};
	bool forgotten;

	ck_ok(pgidem_forget(db, KEY, &forgotten));
	ck_assert(!forgotten);
	ck_ok(pgidem_run(db, &request, charge, &work, NULL));
	ck_ok(pgidem_forget(db, KEY, &forgotten));
	ck_assert(forgotten);

	ck_ok(pgidem_claim(db, &request, fresh()));
	ck_outcome(result, PGIDEM_ACQUIRED);
	ck_error(pgidem_forget(db, KEY, &forgotten), PGIDEM_ERR_UNFINISHED);
	ck_assert(!forgotten);
}
END_TEST

START_TEST(retain_raises_the_ttl)
{
	int64_t raised;

	request.operation = request.scope;
	ck_ok(pgidem_claim(db, &request, NULL));
	ck_ok(
		pgidem_retain(db, request.operation, 30 * DAY_MS, "another", &raised));
	ck_assert_int_eq(raised, 0);
	ck_ok(pgidem_retain(db, request.operation, 30 * DAY_MS,
						_i ? request.scope : NULL, &raised));
	ck_assert_int_eq(raised, 1);
	ck_assert_int_eq(stored_time("expires_at - lease_until"),
					 30 * DAY_MS * 1000);
	ck_error(pgidem_retain(db, request.operation, 0, NULL, &raised),
			 PGIDEM_ERR_INVALID);
}
END_TEST

START_TEST(an_imported_key_is_replayed)
{
	pgidem_import record = {
		.state = PGIDEM_STATE_FAILED,
		.response = stored,
		.finished_at = sql(
			conn,
			"SELECT (extract(epoch FROM now() - interval '1 h') * 1e6)::bigint")};
	unsigned char fingerprint[PGIDEM_FINGERPRINT_SIZE] = {1};
	bool imported;

	request.lease_ms = 0;
	request.json = _i == 0 ? request.json : NULL;
	request.fingerprint = _i == 1 ? fingerprint : NULL;
	request.bytes = _i == 2 ? "" : NULL;
	request.subject = "user-7";

	request.ttl_ms = 1000;
	ck_ok(pgidem_import_key(db, &request, &record, &imported));
	ck_assert(!imported);
	request.ttl_ms = DAY_MS;
	ck_ok(pgidem_import_key(db, &request, &record, &imported));
	ck_assert(imported);
	ck_ok(pgidem_import_key(db, &request, NULL, &imported));
	ck_assert(!imported);

	ck_ok(pgidem_claim(db, &request, fresh()));
	ck_outcome(result, PGIDEM_REPLAY);
	assert_stored_response();
	ck_assert_int_eq(pgidem_result_expires_at(result),
					 record.finished_at + DAY_MS * 1000);
	ck_ok(pgidem_inspect(db, KEY, fresh()));
	ck_assert_str_eq(pgidem_result_subject(result), "user-7");
}
END_TEST

START_TEST(a_key_whose_request_is_unknown_is_imported_in_doubt)
{
	pgidem_request bare = {
		.scope = request.scope, .key = request.key, .operation = "pay"};
	pgidem_import record = {.state = PGIDEM_STATE_PROCESSING,
							.any_payload = true};

	ck_error(pgidem_import_key(db, &request, NULL, NULL), PGIDEM_ERR_INVALID);
	ck_error(
		pgidem_import_key(
			db, &bare, &(pgidem_import){.state = PGIDEM_STATE_RELEASED}, NULL),
		PGIDEM_ERR_INVALID);
	ck_error(pgidem_import_key(
				 db, &bare, &(pgidem_import){.finished_at = INT64_MIN}, NULL),
			 PGIDEM_ERR_INVALID);

	ck_ok(pgidem_import_key(db, &bare, &record, NULL));
	ck_assert_str_eq(seen_outcome(), "in_doubt");
	ck_ok(pgidem_inspect(db, KEY, fresh()));
	ck_assert(pgidem_result_in_doubt(result));
	ck_assert_int_eq(pgidem_result_expires_at(result), 0);
}
END_TEST

START_TEST(keys_and_doubts_are_listed_and_a_scope_erased)
{
	pgidem_result *records[3];
	int64_t erased;
	int count;

	request.operation = request.scope;
	put_in_doubt("c");
	request.subject = "user-7";
	put_in_doubt("b");
	request.key = "a";
	ck_ok(pgidem_claim(db, &request, NULL));

	ck_ok(pgidem_list_keys(db, request.scope, "user-7", "a", 3, records,
						   &count));
	ck_assert_int_eq(count, 1);
	ck_assert_str_eq(pgidem_result_key(records[0]), "b");
	ck_assert_ptr_null(records[1]);
	pgidem_result_free(records[0]);

	ck_ok(pgidem_list_in_doubt(db, request.operation, 3, records, &count));
	ck_assert_int_eq(count, 2);
	ck_assert_str_eq(pgidem_result_key(records[0]), "c");
	ck_assert_str_eq(pgidem_result_subject(records[1]), "user-7");
	ck_assert(pgidem_result_in_doubt(records[1]));
	pgidem_result_free(records[0]);
	pgidem_result_free(records[1]);

	ck_ok(pgidem_erase_scope(db, request.scope, &erased));
	ck_assert_int_eq(erased, 3);
}
END_TEST

TCase *
operator_tests(void)
{
	TCase *tests = server_case("operator");

	tcase_add_test(tests, every_column_of_a_record_arrives);
	tcase_add_test(tests, a_reconciler_settles_the_oldest_doubts_first);
	tcase_add_test(tests, a_forgotten_key_runs_again);
	tcase_add_loop_test(tests, retain_raises_the_ttl, 0, 2);
	tcase_add_loop_test(tests, an_imported_key_is_replayed, 0, 3);
	tcase_add_test(tests, a_key_whose_request_is_unknown_is_imported_in_doubt);
	tcase_add_test(tests, keys_and_doubts_are_listed_and_a_scope_erased);
	return tests;
}
