/*
 * test_run_http.c
 *		HTTP requests, through the server's rules.
 */
#include <string.h>

#include "proxy.h"
#include "support.h"

#define HEADERS "{\"Location\": \"/1\", \"Set-Cookie\": \"id=1\"}"

typedef struct Handler
{
	int status;
	pgidem_verdict verdict;
	const char *after; /* SQL, whose error it ignores */
	bool withholds;
	int calls;
} Handler;

static pgidem_http_request
post(void)
{
	return (pgidem_http_request){.scope = request.scope,
								 .key_header = request.key,
								 .method = "POST",
								 .target = "/pay",
								 .content_type = "application/json",
								 .body = request.json,
								 .body_length = strlen(request.json)};
}

static pgidem_verdict
handle(pgidem *given, pgidem_result *claim, void *arg)
{
	Handler *handler = arg;
	pgidem_verdict verdict =
		charge(given, claim, &(Work){.verdict = handler->verdict});

	handler->calls++;
	if (handler->after != NULL)
		PQclear(PQexec(pgidem_conn(given), handler->after));
	if (handler->withholds)
		pgidem_withhold(claim);
	pgidem_respond(claim, &(pgidem_response){.status = handler->status,
											 .json = HEADERS,
											 .body = "a\0b",
											 .body_length = 3});
	return verdict;
}

static pgidem_error
serve(Handler *handler)
{
	pgidem_http_request http = post();
	pgidem_error error = pgidem_run_http(db, &http, handle, handler, fresh());

	ck_assert(PQtransactionStatus(conn) == PQTRANS_IDLE ||
			  PQstatus(conn) == CONNECTION_BAD);
	return error;
}

START_TEST(a_response_is_stored_and_replayed)
{
	Handler handler = {201, PGIDEM_COMPLETE};
	size_t length;

	ck_ok(serve(&handler));
	ck_outcome(result, PGIDEM_ACQUIRED);
	ck_assert_str_eq(pgidem_result_json(result), HEADERS);

	ck_ok(serve(&handler));
	ck_outcome(result, PGIDEM_REPLAY);
	ck_assert_int_eq(pgidem_result_status(result), 201);
	ck_assert_str_eq(
		pgidem_result_json(result),
		"{\"location\": \"/1\", \"idempotent-replayed\": \"true\"}");
	ck_assert_mem_eq(pgidem_result_body(result, &length), "a\0b", 3);
	ck_assert_uint_eq(length, 3);

	request.json = "{}";
	ck_ok(serve(&handler));
	ck_outcome(result, PGIDEM_MISMATCH);
	ck_assert_int_eq(pgidem_result_status(result), 422);
	ck_assert_int_eq(handler.calls, 1);
}
END_TEST

static const struct
{
	Handler handler;
	pgidem_error error;
	pgidem_state state;
	int charges;
	int retry_gets; /* 200 if it runs */
} endings[] = {
	{{303, PGIDEM_COMPLETE}, PGIDEM_OK, PGIDEM_STATE_COMPLETED, 1, 303},
	{{402, PGIDEM_COMPLETE}, PGIDEM_OK, PGIDEM_STATE_FAILED, 0, 402},
	{{402, PGIDEM_COMPLETE, "SELECT 1 / 0"},
	 PGIDEM_OK,
	 PGIDEM_STATE_FAILED,
	 0,
	 402},
	{{422, PGIDEM_COMPLETE}, PGIDEM_OK, PGIDEM_STATE_RELEASED, 0, 200},
	{{500, PGIDEM_COMPLETE}, PGIDEM_OK, PGIDEM_STATE_RELEASED, 0, 200},
	{{422, PGIDEM_FAIL}, PGIDEM_OK, PGIDEM_STATE_FAILED, 1, 422},
	{{500, PGIDEM_FAIL}, PGIDEM_OK, PGIDEM_STATE_RELEASED, 0, 200},
	{{201, PGIDEM_RELEASE}, PGIDEM_OK, PGIDEM_STATE_RELEASED, 0, 200},
	{{201, PGIDEM_COMPLETE, NULL, true},
	 PGIDEM_OK,
	 PGIDEM_STATE_COMPLETED,
	 1,
	 410},
	{{402, PGIDEM_FAIL, NULL, true}, PGIDEM_OK, PGIDEM_STATE_FAILED, 1, 410},
	{{0, PGIDEM_RELEASE}, PGIDEM_ERR_RELEASED, 0, 0, 200},
	{{0, PGIDEM_COMPLETE}, PGIDEM_ERR_INVALID, 0, 0, 200},
	{{201, PGIDEM_ABORT}, PGIDEM_ERR_ABORTED, 0, 0, 200},
	{{201, PGIDEM_COMPLETE, "SELECT 1 / 0"}, PGIDEM_ERR_ABORTED, 0, 0, 200},
	{{201, PGIDEM_COMPLETE, "ROLLBACK; BEGIN"}, PGIDEM_ERR_STATE, 0, 0, 200},
	{{402, PGIDEM_FAIL, "SET LOCAL test.fail_commit = 23514"},
	 PGIDEM_ERR_SERVER,
	 0,
	 0,
	 200},
	{{201, PGIDEM_COMPLETE, "SET LOCAL test.fail_commit = 40001"},
	 PGIDEM_ERR_RETRY,
	 0,
	 0,
	 200},
};

START_TEST(the_status_and_the_verdict_decide_the_ending)
{
	Handler handler = endings[_i].handler;

	ck_error(serve(&handler), endings[_i].error);
	ck_assert_int_eq(handler.calls,
					 endings[_i].error == PGIDEM_ERR_RETRY ? 6 : 1);
	ck_assert_int_eq(pgidem_result_state(result), endings[_i].state);
	ck_assert_int_eq(pgidem_result_status(result),
					 endings[_i].error == PGIDEM_OK ? handler.status : 0);
	ck_assert_int_eq(charges(request.key), endings[_i].charges);

	ck_ok(serve(&(Handler){200, PGIDEM_COMPLETE}));
	ck_assert_int_eq(pgidem_result_status(result), endings[_i].retry_gets);
}
END_TEST

START_TEST(protection_adds_no_round_trip)
{
	Handler handler = {201, PGIDEM_COMPLETE};

	proxy_connect(_i ? PGIDEM_NO_PREPARE : 0);
	ck_ok(serve(&handler));
	ck_assert_int_eq(proxy_round_trips(), 3);
	ck_ok(serve(&handler));
	ck_assert_int_eq(proxy_round_trips(), 2);
	ck_assert(!proxy_close());
}
END_TEST

/* A kept refusal has a COMMIT of its own, whose reply can be lost too. */
START_TEST(a_cut_is_never_wrongly_called_a_failure)
{
	Handler handler = {_i ? 402 : 201, PGIDEM_FAIL};
	int unknown = 0;
	bool cut = true;

	for (int messages = 0; cut; messages++)
	{
		pgidem_error error;

		ck_ok(pgidem_uuid4((char *) request.scope));
		proxy_connect(0);
		proxy_cut_after(TO_CLIENT, messages);
		error = serve(&handler);
		cut = proxy_close();
		unknown += error == PGIDEM_ERR_COMMIT_UNKNOWN;
		if (error != PGIDEM_ERR_COMMIT_UNKNOWN)
			ck_assert_int_eq(charges(request.key), error == PGIDEM_OK);
	}
	ck_assert_int_gt(unknown, 0);
}
END_TEST

START_TEST(bytes_that_are_not_text_are_no_error)
{
	pgidem_http_request http = post();

	http.key_header = "caf\xe9";
	ck_ok(pgidem_http_begin(db, &http, fresh()));
	ck_outcome(result, PGIDEM_BAD_KEY);
	ck_assert_ptr_nonnull(
		strstr(pgidem_result_body(result, NULL), "key_not_ascii"));

	http.key_header = "k";
	http.content_type = "text/\xff";
	http.target = "/caf\xe9";
	ck_ok(pgidem_http_begin(db, &http, fresh()));
	ck_outcome(result, PGIDEM_ACQUIRED);
	http.target = "/caf%E9";
	ck_ok(pgidem_http_begin(db, &http, fresh()));
	ck_outcome(result, PGIDEM_IN_PROGRESS);
}
END_TEST

START_TEST(every_option_of_a_route_arrives)
{
	pgidem_http_request http = post();
	char derived[PGIDEM_UUID_SIZE];

	http.key_header = "\"order-1\"";
	http.operation = "pay";
	http.ignore = (const char *[]){"/amount", NULL};
	http.ttl_ms = 7000;
	http.lease_ms = 3600000;
	http.takeover = true;
	http.subject = "user-7";
	http.token = A_TOKEN;
	http.documentation_url = "/keys";
	ck_ok(pgidem_http_begin(db, &http, fresh()));
	ck_assert_str_eq(pgidem_result_key(result), "order-1");
	ck_assert_str_eq(pgidem_result_token(result), A_TOKEN);
	ck_ok(pgidem_derive_key(db, request.scope, "order-1", NULL, derived));
	ck_assert_str_eq(pgidem_result_derived_key(result), derived);
	ck_assert(sql(
		observer,
		"SELECT count(*) FROM idempotency.idempotency_keys WHERE scope = '%s' AND takeover"
		" AND (operation, subject, expires_at - lease_until) = ('pay', 'user-7', '7 s')"
		" AND lease_until > now() + '50 min'",
		request.scope));

	http.token = NULL;
	http.body = "{\"currency\": \"EUR\"}";
	http.body_length = strlen(http.body);
	ck_ok(pgidem_http_begin(db, &http, fresh()));
	ck_outcome(result, PGIDEM_IN_PROGRESS);
	ck_assert_ptr_nonnull(strstr(pgidem_result_json(result), "</keys>"));
}
END_TEST

static const struct
{
	int status;
	unsigned flags;
	pgidem_state state;
} external_endings[] = {
	{201, 0, PGIDEM_STATE_COMPLETED},
	{400, 0, PGIDEM_STATE_FAILED},
	{429, 0, PGIDEM_STATE_PROCESSING},
	{429, PGIDEM_HTTP_NOT_STARTED, PGIDEM_STATE_RELEASED},
	{429, PGIDEM_HTTP_KEEP, PGIDEM_STATE_FAILED},
	{503, PGIDEM_HTTP_RELEASE | PGIDEM_HTTP_KEEP, PGIDEM_STATE_RELEASED},
};

START_TEST(outside_work_is_finished_by_itself)
{
	pgidem_http_request http = post();
	pgidem_response response = {.status = external_endings[_i].status};
	unsigned flags = external_endings[_i].flags;
	const char *token;
	pgidem_state state;

	ck_ok(pgidem_http_begin(db, &http, fresh()));
	token = pgidem_result_token(result);
	ck_error(pgidem_http_finish(db, request.scope, request.key, token,
								&response, flags, &state),
			 PGIDEM_ERR_INVALID);
	ck_ok(pgidem_http_finish(db, request.scope, request.key, token, &response,
							 PGIDEM_HTTP_EXTERNAL | flags, &state));
	ck_assert_int_eq(state, external_endings[_i].state);
}
END_TEST

TCase *
run_http_tests(void)
{
	TCase *tests = server_case("run_http");

	tcase_add_test(tests, a_response_is_stored_and_replayed);
	tcase_add_loop_test(tests, the_status_and_the_verdict_decide_the_ending, 0,
						sizeof(endings) / sizeof(*endings));
	tcase_add_loop_test(tests, protection_adds_no_round_trip, 0, 2);
	tcase_add_loop_test(tests, a_cut_is_never_wrongly_called_a_failure, 0, 2);
	tcase_add_test(tests, bytes_that_are_not_text_are_no_error);
	tcase_add_test(tests, every_option_of_a_route_arrives);
	tcase_add_loop_test(tests, outside_work_is_finished_by_itself, 0,
						sizeof(external_endings) / sizeof(*external_endings));
	return tests;
}
