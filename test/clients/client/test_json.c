/*
 * test_json.c
 *		JSON that the server refuses, which its log must not quote.
 */
#include <string.h>

#include "support.h"

static const struct
{
	const char *json;
	const char *sqlstate;
	const char *message;
} refused[] = {
	{"{\"card\": HIDDEN}", "22P02", "invalid input syntax for type json"},
	{"", "22P02", "invalid input syntax for type json"},
	{"[\"HIDDEN\\ud83d\"]", "22P02", "invalid input syntax for type json"},
	{"[\"HIDDEN\\u0000\"]", "22P05", "unsupported Unicode escape sequence"},
	{"[\"HIDDEN\", 1e999999]", "22003", "value overflows numeric format"},
	{"[\"\xf0HIDDEN\"]", "22021", "invalid byte sequence"},
};

static void
check_refusal(pgidem_error error, int which)
{
	ck_error(error, PGIDEM_ERR_INVALID);
	ck_assert_str_eq(pgidem_sqlstate(db), refused[which].sqlstate);
	ck_assert_ptr_nonnull(strstr(pgidem_message(db), refused[which].message));
	/* The server would quote an invalid sequence in hexadecimal. */
	ck_assert_int_eq(
		sql(observer,
			"SELECT count(*) FROM pg_read_binary_file('server.log') log"
			" WHERE encode(log, 'escape') ~ 'HIDDEN|0x48 0x49'"),
		0);
}

static pgidem_verdict
respond_with(pgidem *handle, pgidem_result *claim, void *response)
{
	charge(handle, claim, &(Work){.verdict = PGIDEM_COMPLETE});
	pgidem_respond(claim, response);
	return PGIDEM_COMPLETE;
}

START_TEST(a_refused_payload_is_not_logged)
{
	unsigned char digest[PGIDEM_FINGERPRINT_SIZE];
	bool done;

	request.lease_ms = 0;
	request.json = refused[_i].json;
	check_refusal(pgidem_fingerprint(db, request.json, NULL, digest), _i);
	check_refusal(pgidem_claim(db, &request, fresh()), _i);
	check_refusal(pgidem_verify(db, &request, fresh()), _i);
	check_refusal(pgidem_first_time(db, &request, &done), _i);
	check_refusal(pgidem_run_sql(db, &request, "absent", fresh()), _i);
	check_refusal(pgidem_import_key(db, &request, &(pgidem_import){0}, &done),
				  _i);
	request.ttl_ms = 60000;
	check_refusal(pgidem_claim(db, &request, fresh()), _i);

	request.json = "1";
	ck_assert_str_eq(seen_outcome(), "available");
}
END_TEST

START_TEST(a_refused_response_is_not_logged)
{
	pgidem_response response = {.status = 201, .json = refused[_i].json};
	pgidem_http_request http = {.scope = request.scope,
								.key_header = request.key,
								.method = "POST",
								.target = "/pay"};
	const char *scope = request.scope;
	const char *key = request.key;
	bool done;

	request.lease_ms = 0;
	check_refusal(pgidem_run(db, &request, respond_with, &response, fresh()),
				  _i);
	check_refusal(pgidem_run_http(db, &http, respond_with, &response, fresh()),
				  _i);
	check_refusal(pgidem_import_key(db, &request,
									&(pgidem_import){.response = response},
									&done),
				  _i);
	ck_assert_int_eq(charges(key), 0);

	request.token = A_TOKEN;
	ck_ok(pgidem_claim(db, &request, fresh()));
	ck_outcome(result, PGIDEM_ACQUIRED);
	check_refusal(pgidem_checkpoint(db, scope, key, A_TOKEN, response.json),
				  _i);
	check_refusal(pgidem_complete(db, scope, key, A_TOKEN, &response), _i);
	check_refusal(pgidem_fail(db, scope, key, A_TOKEN, &response), _i);
	ck_ok(pgidem_release(db, scope, key, A_TOKEN));
}
END_TEST

START_TEST(json_is_read_in_the_client_encoding)
{
	unsigned char utf8[PGIDEM_FINGERPRINT_SIZE];
	unsigned char latin1[PGIDEM_FINGERPRINT_SIZE];

	ck_ok(pgidem_fingerprint(db, "\"\xc3\xa9\"", NULL, utf8));
	reconnect("client_encoding=LATIN1", 0);
	ck_ok(pgidem_fingerprint(db, "\"\xe9\"", NULL, latin1));
	ck_assert_mem_eq(utf8, latin1, sizeof(utf8));
}
END_TEST

TCase *
json_tests(void)
{
	TCase *tests = server_case("json");
	int count = sizeof(refused) / sizeof(*refused);

	tcase_add_loop_test(tests, a_refused_payload_is_not_logged, 0, count);
	tcase_add_loop_test(tests, a_refused_response_is_not_logged, 0, count);
	tcase_add_test(tests, json_is_read_in_the_client_encoding);
	return tests;
}
