/*
 * test_calls.c
 *		The functions that mirror the SQL API.
 */
#include <stdlib.h>
#include <string.h>

#include "support.h"

#define OWNER request.scope, request.key, token

static char token[PGIDEM_UUID_SIZE];

static void
acquire(void)
{
	ck_ok(pgidem_claim(db, &request, fresh()));
	ck_outcome(result, PGIDEM_ACQUIRED);
	memcpy(token, pgidem_result_token(result), sizeof(token));
}

/* A claim that sets no option is sent as another statement. */
static void
drop_options_if(bool condition)
{
	if (condition)
		request.lease_ms = 0;
}

static void
wait_for_outcome(const char *outcome)
{
	wait_until("SELECT (outcome = '%s')::int FROM idempotency.verify("
			   "'%s', '%s', idempotency.fingerprint('%s'), 'pay')",
			   outcome, request.scope, request.key, request.json);
}

START_TEST(every_column_of_an_answer_arrives)
{
	pgidem_response response = {.status = 201,
								.json = "{\"id\":\"é\"}",
								.body = "ok",
								.body_length = 2};

	reconnect("", _i ? PGIDEM_NO_PREPARE : 0);
	request.ttl_ms = 90000123;
	ck_assert_str_eq(seen_outcome(), "available");
	acquire();
	ck_assert_int_eq(pgidem_result_attempt(result), 1);
	ck_assert_int_eq(pgidem_result_state(result), PGIDEM_STATE_PROCESSING);
	ck_assert_int_eq(pgidem_result_created_at(result),
					 stored_time("created_at"));
	ck_assert_int_eq(pgidem_result_expires_at(result),
					 stored_time("lease_until") + request.ttl_ms * 1000);
	ck_assert_int_eq(pgidem_retry_after_seconds(result), 0);

	ck_ok(pgidem_claim(db, &request, fresh()));
	ck_outcome(result, PGIDEM_IN_PROGRESS);
	ck_assert_ptr_null(pgidem_result_token(result));
	ck_assert_int_le(pgidem_result_retry_after_ms(result), request.lease_ms);
	ck_assert_int_gt(pgidem_result_retry_after_ms(result),
					 request.lease_ms / 2);
	ck_assert_int_eq(pgidem_retry_after_seconds(result), 5);
	ck_error(pgidem_respond(result, &response), PGIDEM_ERR_STATE);

	ck_ok(pgidem_complete(db, OWNER, &response));
	ck_ok(pgidem_claim(db, &request, fresh()));
	ck_outcome(result, PGIDEM_REPLAY);
	ck_assert_int_eq(pgidem_result_state(result), PGIDEM_STATE_COMPLETED);
	ck_assert_int_eq(pgidem_result_status(result), 201);
	ck_assert_str_eq(pgidem_result_json(result), "{\"id\": \"é\"}");
	ck_assert_str_eq(pgidem_result_body(result, NULL), "ok");
}
END_TEST

START_TEST(an_option_on_its_own_reaches_the_server)
{
	static const struct
	{
		pgidem_request request;
		const char *effect;
	} cases[] = {
		{{.ttl_ms = 5000}, "expires_at - lease_until = '5 s'"},
		{{.lease_ms = 5000}, "lease_until - created_at = '5 s'"},
		{{.takeover = true}, "takeover"},
		{{.subject = "ann"}, "subject = 'ann'"},
		{{.token = "0123456789abcdef0123456789abcdef"},
		 "token = '0123456789abcdef0123456789abcdef'"},
	};
	const char *scope = request.scope;

	request = cases[_i].request;
	request.scope = scope;
	request.key = "order-1";
	acquire();
	ck_assert_int_eq(sql(observer,
						 "SELECT count(*) FROM idempotency.idempotency_keys "
						 "WHERE scope = '%s' AND %s",
						 scope, cases[_i].effect),
					 1);
}
END_TEST

START_TEST(a_lease_of_days_gives_a_retry_after_of_days)
{
	request.lease_ms = INT64_C(86400000) * 45;
	acquire();
	ck_ok(pgidem_claim(db, &request, fresh()));
	ck_assert_int_le(pgidem_result_retry_after_ms(result), request.lease_ms);
	ck_assert_int_gt(pgidem_result_retry_after_ms(result),
					 request.lease_ms - 3600000);
}
END_TEST

START_TEST(bodies_come_back_byte_for_byte)
{
	const size_t limit = 16 << 20;
	const size_t lengths[] = {0, 1, 256, limit};
	size_t length = lengths[_i];
	unsigned char *body = malloc(limit + 1);
	size_t replayed_length;
	const void *replayed;

	for (size_t i = 0; i <= length; i++)
		body[i] = (unsigned char) i;
	acquire();
	if (length == limit)
		ck_error(pgidem_complete(db, OWNER,
								 &(pgidem_response){.body = body,
													.body_length = limit + 1}),
				 PGIDEM_ERR_LIMIT);
	ck_ok(pgidem_complete(
		db, OWNER, &(pgidem_response){.body = body, .body_length = length}));

	ck_ok(pgidem_verify(db, &request, fresh()));
	replayed = pgidem_result_body(result, &replayed_length);
	ck_assert_ptr_nonnull(replayed);
	ck_assert_uint_eq(replayed_length, length);
	ck_assert(memcmp(replayed, body, length) == 0);
	free(body);
}
END_TEST

START_TEST(no_response_replays_as_none)
{
	drop_options_if(_i);
	acquire();
	ck_ok(pgidem_fail(db, OWNER, NULL));
	ck_ok(pgidem_claim(db, &request, fresh()));
	ck_outcome(result, PGIDEM_REPLAY);
	ck_assert_int_eq(pgidem_result_state(result), PGIDEM_STATE_FAILED);
	ck_assert_int_eq(pgidem_result_status(result), 0);
	ck_assert_ptr_null(pgidem_result_json(result));
	ck_assert_ptr_null(pgidem_result_body(result, NULL));
}
END_TEST

START_TEST(the_forms_of_a_payload_agree)
{
	static const char *const ignore[] = {"sent_at", "a,\"b}", NULL};
	unsigned char digest[PGIDEM_FINGERPRINT_SIZE];

	drop_options_if(_i);
	request.json = "{\"b\": 1e1, \"sent_at\": 1, \"a\": \"x\"}";
	request.ignore = ignore;
	acquire();
	ck_ok(pgidem_complete(db, OWNER, NULL));
	request.json = "{\"a\":\"x\",\"b\":10.0,\"a,\\\"b}\":2}";
	ck_assert_str_eq(seen_outcome(), "replay");
	ck_ok(pgidem_fingerprint(db, request.json, ignore, digest));
	request.ignore = NULL;
	ck_assert_str_eq(seen_outcome(), "mismatch");

	request.json = NULL;
	ck_assert_str_eq(seen_outcome(), "mismatch");
	request.fingerprint = digest;
	ck_ok(pgidem_claim(db, &request, fresh()));
	ck_outcome(result, PGIDEM_REPLAY);

	request.fingerprint = NULL;
	request.bytes = "{\"a\":\"x\",\"b\":10}";
	request.bytes_length = strlen(request.bytes);
	ck_ok(pgidem_claim(db, &request, fresh()));
	ck_outcome(result, PGIDEM_REPLAY);
	request.operation = "refund";
	ck_assert_str_eq(seen_outcome(), "mismatch");
}
END_TEST

START_TEST(keys_are_data_in_any_client_encoding)
{
	drop_options_if(_i);
	request.key = "caf\xe9'); SELECT 1/0; --\\";
	ck_assert_int_eq(PQsetClientEncoding(conn, "LATIN1"), 0);
	acquire();
	request.key = "café'); SELECT 1/0; --\\";
	ck_assert_str_eq(seen_outcome(), "in_progress");
}
END_TEST

START_TEST(a_claim_joins_the_callers_transaction)
{
	drop_options_if(_i);
	sql(conn, "BEGIN");
	acquire();
	ck_ok(pgidem_complete(db, OWNER, NULL));
	ck_assert_int_eq(PQtransactionStatus(conn), PQTRANS_INTRANS);
	ck_assert_str_eq(seen_outcome(), "in_progress");
	sql(conn, "ROLLBACK");
	ck_assert_str_eq(seen_outcome(), "available");
}
END_TEST

START_TEST(a_released_key_resumes_from_its_checkpoint)
{
	int64_t deadline;

	drop_options_if(_i);
	acquire();
	ck_ok(pgidem_checkpoint(db, OWNER, "{\"step\": 2}"));
	ck_ok(pgidem_extend(db, OWNER, 7200000, &deadline));
	ck_assert_int_eq(deadline, stored_time("lease_until"));
	ck_assert_int_ge(deadline,
					 stored_time("created_at") + INT64_C(7200000000));
	ck_ok(pgidem_release(db, OWNER));

	ck_ok(pgidem_claim(db, &request, fresh()));
	ck_assert_int_eq(pgidem_result_attempt(result), 2);
	ck_assert_str_eq(pgidem_result_checkpoint(result), "{\"step\": 2}");
	ck_error(pgidem_complete(db, OWNER, NULL), PGIDEM_ERR_STALE_TOKEN);
	ck_assert_str_eq(pgidem_sqlstate(db), "ID001");
}
END_TEST

START_TEST(a_token_of_ones_own_resends_a_claim)
{
	request.token = "0123456789ABCDEF0123456789abcdef";
	acquire();
	acquire();
	ck_assert_str_eq(token, "01234567-89ab-cdef-0123-456789abcdef");
	ck_ok(pgidem_complete(db, OWNER, NULL));
	ck_error(pgidem_complete(db, OWNER, NULL), PGIDEM_ERR_ALREADY_RECORDED);
	ck_error(pgidem_fail(db, OWNER, NULL), PGIDEM_ERR_SPENT_TOKEN);
}
END_TEST

START_TEST(a_lapsed_lease_is_taken_over_or_recovered)
{
	request.lease_ms = 1;
	request.takeover = true;
	acquire();
	wait_for_outcome("available");
	request.takeover = false;
	acquire();
	wait_for_outcome("in_doubt");
	ck_assert_str_eq(seen_outcome(), "in_doubt");

	ck_ok(pgidem_recover(db, request.scope, request.key, 0, fresh()));
	ck_outcome(result, PGIDEM_ACQUIRED);
	ck_assert_int_eq(pgidem_result_attempt(result), 3);
}
END_TEST

START_TEST(erase_and_purge_count_their_records)
{
	int64_t count;

	request.subject = "customer-7";
	acquire();
	ck_ok(pgidem_erase(db, request.scope, NULL, "customer-7", &count));
	ck_assert_int_eq(count, 1);
	ck_assert_str_eq(seen_outcome(), "erased");

	request.key = "order-2";
	request.ttl_ms = 1;
	acquire();
	ck_ok(pgidem_complete(db, OWNER, NULL));
	wait_for_outcome("available");
	ck_ok(pgidem_purge(db, 100, &count));
	ck_assert_int_eq(count, 1);
}
END_TEST

START_TEST(first_time_is_true_once)
{
	bool first;

	ck_error(pgidem_first_time(db, &request, &first), PGIDEM_ERR_INVALID);
	request.lease_ms = 0;
	ck_ok(pgidem_first_time(db, &request, &first));
	ck_assert(first);
	ck_ok(pgidem_first_time(db, &request, &first));
	ck_assert(!first);
	request.json = NULL;
	ck_error(pgidem_first_time(db, &request, &first), PGIDEM_ERR_MISMATCH);

	request.key = "order-2";
	request.bytes = "";
	request.wait_ms = 1;
	sql(observer, "BEGIN");
	ck_error(pgidem_claim(other, &request, NULL), PGIDEM_OK);
	first = true;
	ck_error(pgidem_first_time(db, &request, &first), PGIDEM_ERR_UNFINISHED);
	ck_assert(!first);
}
END_TEST

START_TEST(derived_keys_are_the_servers)
{
	char uuid[PGIDEM_UUID_SIZE];

	ck_ok(pgidem_derive_key(db, "shop", "k", "capture", uuid));
	ck_assert(sql(
		conn,
		"SELECT (idempotency.derive_key('shop', 'k', 'capture')::text = '%s')::int",
		uuid));
	ck_ok(pgidem_derive_key(db, "shop", "k", NULL, uuid));
	ck_assert(sql(
		conn, "SELECT (idempotency.derive_key('shop', 'k')::text = '%s')::int",
		uuid));
}
END_TEST

START_TEST(a_bad_request_is_refused_by_name)
{
	static const char *const ignore[] = {"a", NULL};
	static char long_key[PGIDEM_KEY_SIZE + 1];
	const struct
	{
		pgidem_request request;
		pgidem_error error;
		const char *word;
	} cases[] = {
		{{.key = "k"}, PGIDEM_ERR_INVALID, "scope"},
		{{"s", .key = ""}, PGIDEM_ERR_INVALID, "key"},
		{{"s", .key = long_key}, PGIDEM_ERR_LIMIT, "key"},
		{{"s", .key = "\xff"}, PGIDEM_ERR_INVALID, "encoding"},
		{{"s", "k", .json = "{\"card\": secret}"}, PGIDEM_ERR_INVALID, "json"},
		{{"s", "k", .json = "1", .bytes = ""},
		 PGIDEM_ERR_INVALID,
		 "more than one"},
		{{"s", "k", .ignore = ignore}, PGIDEM_ERR_INVALID, "ignore"},
		{{"s", "k", .bytes_length = 1}, PGIDEM_ERR_INVALID, "NULL"},
		{{"s", "k", .bytes = "", .bytes_length = SIZE_MAX},
		 PGIDEM_ERR_LIMIT,
		 "MB"},
		{{"s", "k", .ttl_ms = INT64_MIN}, PGIDEM_ERR_INVALID, "ttl"},
		{{"s", "k", .lease_ms = INT64_MAX}, PGIDEM_ERR_LIMIT, "lease"},
		{{"s", "k", .wait_ms = -1}, PGIDEM_ERR_INVALID, "wait"},
		{{"s", "k", .token = "0123"}, PGIDEM_ERR_INVALID, "token"},
		{{"s", "k", .token = "0123456789abcdef0123456789abcdef0"},
		 PGIDEM_ERR_INVALID,
		 "token"},
	};

	memset(long_key, 'k', PGIDEM_KEY_SIZE);
	for (size_t i = 0; i < sizeof(cases) / sizeof(*cases); i++)
	{
		pgidem_error error = pgidem_claim(db, &cases[i].request, fresh());
		const char *message = pgidem_message(db);

		ck_assert_msg(
			error == cases[i].error && strstr(message, cases[i].word) &&
				!strstr(message, "secret"),
			"case %zu: %s: %s", i, pgidem_error_name(error), message);
		ck_assert_ptr_null(result);
	}
	ck_error(pgidem_claim(db, NULL, NULL), PGIDEM_ERR_INVALID);

	acquire();
	ck_assert_str_eq(pgidem_message(db), "");
	ck_assert_str_eq(pgidem_sqlstate(db), "");
}
END_TEST

START_TEST(an_http_request_has_the_servers_fingerprint)
{
	static const char *const ignore[] = {"/meta/sent", NULL};
	static const char body[] = "{\"n\": 1, \"meta\": {\"sent\": 10}}";
	unsigned char fingerprint[PGIDEM_FINGERPRINT_SIZE];
	static const char *const in_sql[] = {
		"'{\"meta\": {}, \"n\": 1}', 'application/json', '/pay?a=1&b=2'",
		"'\\x00ff'", "NULL"};

	if (_i == 0)
		ck_ok(pgidem_fingerprint_request(db, body, strlen(body),
										 "application/json", "/pay?b=2&a=1",
										 ignore, fingerprint));
	else
		ck_ok(pgidem_fingerprint_request(db, _i == 1 ? "\0\xff" : NULL,
										 _i == 1 ? 2 : 0, NULL, NULL, NULL,
										 fingerprint));

	request.json = NULL;
	request.fingerprint = fingerprint;
	acquire();
	ck_assert(
		sql(observer,
			"SELECT (fingerprint = idempotency.fingerprint_request(%s))::int "
			"FROM idempotency.idempotency_keys WHERE scope = '%s'",
			in_sql[_i], request.scope));

	ck_error(pgidem_fingerprint_request(db, NULL, 0, NULL, NULL,
										(const char *const[]){"sent", NULL},
										fingerprint),
			 PGIDEM_ERR_INVALID);
}
END_TEST

START_TEST(the_server_is_of_this_release)
{
	char version[PGIDEM_VERSION_SIZE];

	ck_ok(pgidem_api_version(db, version));
	ck_assert_str_eq(version, pgidem_version());
}
END_TEST

START_TEST(null_is_accepted_where_promised)
{
	size_t length = 1;

	ck_assert_ptr_null(pgidem_new(NULL, 0));
	ck_assert_ptr_null(pgidem_new(conn, 0x100));
	ck_assert_ptr_null(
		pgidem_new(conn, PGIDEM_NO_PREPARE | PGIDEM_ALWAYS_PREPARE));
	pgidem_free(NULL);
	pgidem_result_free(NULL);
	ck_outcome(NULL, PGIDEM_UNKNOWN);
	ck_assert_ptr_null(pgidem_result_token(NULL));
	ck_assert_ptr_null(pgidem_result_body(NULL, &length));
	ck_assert_uint_eq(length, 0);
	ck_assert_str_eq(pgidem_error_name((pgidem_error) 99), "unknown");
}
END_TEST

TCase *
calls_tests(void)
{
	TCase *tests = server_case("calls");

	tcase_add_loop_test(tests, every_column_of_an_answer_arrives, 0, 2);
	tcase_add_loop_test(tests, bodies_come_back_byte_for_byte, 0, 4);
	tcase_add_loop_test(tests, an_option_on_its_own_reaches_the_server, 0, 5);
	tcase_add_test(tests, a_lease_of_days_gives_a_retry_after_of_days);
	tcase_add_loop_test(tests, no_response_replays_as_none, 0, 2);
	tcase_add_loop_test(tests, the_forms_of_a_payload_agree, 0, 2);
	tcase_add_loop_test(tests, keys_are_data_in_any_client_encoding, 0, 2);
	tcase_add_loop_test(tests, a_claim_joins_the_callers_transaction, 0, 2);
	tcase_add_loop_test(tests, a_released_key_resumes_from_its_checkpoint, 0,
						2);
	tcase_add_test(tests, a_token_of_ones_own_resends_a_claim);
	tcase_add_test(tests, a_lapsed_lease_is_taken_over_or_recovered);
	tcase_add_test(tests, erase_and_purge_count_their_records);
	tcase_add_test(tests, first_time_is_true_once);
	tcase_add_test(tests, derived_keys_are_the_servers);
	tcase_add_test(tests, a_bad_request_is_refused_by_name);
	tcase_add_loop_test(tests, an_http_request_has_the_servers_fingerprint, 0,
						3);
	tcase_add_test(tests, the_server_is_of_this_release);
	tcase_add_test(tests, null_is_accepted_where_promised);
	return tests;
}
