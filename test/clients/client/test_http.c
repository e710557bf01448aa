/*
 * test_http.c
 *		The header parser, problem bodies and random keys.
 *
 * These calls take no connection, so they repeat rules of the server's, and
 * must agree with it.  The server also does the tests' reading of JSON.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "support.h"

static char key[PGIDEM_KEY_SIZE];

static pgidem_key_status
parse(const char *value)
{
	return pgidem_parse_key(value, strlen(value), key);
}

START_TEST(quoted_and_bare_give_one_key)
{
	static const char *const cases[][2] = {
		{"8e03978e-40d5-43e8", "8e03978e-40d5-43e8"},
		{"\"8e03978e-40d5-43e8\"", "8e03978e-40d5-43e8"},
		{" \t abc \r\n", "abc"},
		{" \"abc\"\t", "abc"},
		{"Order 7", "Order 7"},
		{"\" a \"", " a "},
		{"a\\b", "a\\b"},
		{"\"a\\\\b\"", "a\\b"},
		{"\"a,\\\"b\"", "a,\"b"},
		{"YQ==;it's", "YQ==;it's"},
	};

	for (size_t i = 0; i < sizeof(cases) / sizeof(*cases); i++)
	{
		ck_assert_int_eq(parse(cases[i][0]), PGIDEM_KEY_OK);
		ck_assert_str_eq(key, cases[i][1]);
	}
}
END_TEST

START_TEST(a_bad_header_is_refused_with_its_reason)
{
	static const struct
	{
		const char *value;
		pgidem_key_status status;
	} cases[] = {
		{"", PGIDEM_KEY_EMPTY},
		{" \t", PGIDEM_KEY_EMPTY},
		{"\"\"", PGIDEM_KEY_EMPTY},
		{"\"", PGIDEM_KEY_MALFORMED},
		{"\"abc", PGIDEM_KEY_MALFORMED},
		{"abc\"", PGIDEM_KEY_MALFORMED},
		{"'abc'", PGIDEM_KEY_MALFORMED},
		{"\"abc\\", PGIDEM_KEY_MALFORMED},
		{"\"a\\bc\"", PGIDEM_KEY_MALFORMED},
		{"a, a", PGIDEM_KEY_MULTIPLE},
		{"\"a\" , \"b\"", PGIDEM_KEY_MULTIPLE},
		{"café", PGIDEM_KEY_NOT_ASCII},
		{"a\r\nb", PGIDEM_KEY_NOT_ASCII},
		{"\"a\x7f\"", PGIDEM_KEY_NOT_ASCII},
	};

	for (size_t i = 0; i < sizeof(cases) / sizeof(*cases); i++)
	{
		ck_assert_msg(parse(cases[i].value) == cases[i].status, "%s",
					  cases[i].value);
		ck_assert_str_eq(key, "");
	}
	ck_assert_int_eq(pgidem_parse_key(NULL, 0, key), PGIDEM_KEY_MISSING);
	ck_assert_int_eq(pgidem_parse_key("a\0b", 3, key), PGIDEM_KEY_NOT_ASCII);
}
END_TEST

START_TEST(the_limit_counts_the_key_and_not_its_spelling)
{
	char value[2 * PGIDEM_KEY_SIZE + 2];

	memset(value, '\\', sizeof(value));
	ck_assert_int_eq(pgidem_parse_key(value, 255, key), PGIDEM_KEY_OK);
	ck_assert_int_eq(pgidem_parse_key(value, 256, key), PGIDEM_KEY_TOO_LONG);

	value[0] = value[513] = '"';
	ck_assert_int_eq(pgidem_parse_key(value, 514, key), PGIDEM_KEY_TOO_LONG);
	value[511] = '"';
	ck_assert_int_eq(pgidem_parse_key(value, 512, key), PGIDEM_KEY_OK);
	ck_assert_uint_eq(strlen(key), 255);
}
END_TEST

/* Replaces each %XX by its byte, and returns the new length. */
static size_t
decode(char *text)
{
	size_t length = 0;

	for (const char *in = text; *in != '\0'; in++)
	{
		char c = *in;

		if (c == '%')
		{
			c = (char) strtol((char[]){in[1], in[2], '\0'}, NULL, 16);
			in += 2;
		}
		text[length++] = c;
	}
	text[length] = '\0';
	return length;
}

static void
assert_same_problem(const pgidem_problem *problem)
{
	ck_assert_int_eq(pgidem_result_status(result), problem->status);
	ck_assert_msg(sql(conn, "SELECT ($$%s$$::jsonb = $$%s$$)::int",
					  problem->body,
					  (const char *) pgidem_result_body(result, NULL)),
				  "%s", problem->body);
}

static void
begin_with(const char *header, const char *target)
{
	ck_ok(pgidem_http_begin(db,
							&(pgidem_http_request){.scope = request.scope,
												   .key_header = header,
												   .method = "POST",
												   .target = target},
							fresh()));
}

static void
assert_server_agrees(const char *header)
{
	const pgidem_problem *problem = pgidem_key_problem(
		pgidem_parse_key(header, header ? strlen(header) : 0, key));

	begin_with(header, "/");
	ck_assert_msg(strcmp(key, pgidem_result_key(result) ?: "") == 0, "[%s]",
				  header);
	if (problem != NULL)
		assert_same_problem(problem);
}

START_TEST(the_server_reads_random_headers_alike)
{
	static const char *const pieces[] = {"\"",	"\"", "\\", "a", "1", ";",
										 ";v=", " ",  "\t", ",", "'", "%",
										 ":",	"?",  "@",	".", "-", "\xe9"};
	unsigned seed = 1;

	assert_server_agrees(NULL);
	for (int i = 0; i < 1000; i++)
	{
		char header[64];
		char *end = stpcpy(header, i % 2 ? "\"k\"" : "");

		for (int left = rand_r(&seed) % 7; left > 0; left--)
			end = stpcpy(
				end,
				pieces[rand_r(&seed) % (sizeof(pieces) / sizeof(*pieces))]);
		assert_server_agrees(header);
	}
}
END_TEST

START_TEST(the_server_words_each_outcome_alike)
{
	begin_with("k", "/");
	begin_with("k", "/");
	assert_same_problem(pgidem_outcome_problem(PGIDEM_IN_PROGRESS));
	begin_with("k", "/other");
	assert_same_problem(pgidem_outcome_problem(PGIDEM_MISMATCH));
	sql(conn,
		"UPDATE idempotency.idempotency_keys SET lease_until = now() WHERE scope = '%s'",
		request.scope);
	begin_with("k", "/");
	assert_same_problem(pgidem_outcome_problem(PGIDEM_IN_DOUBT));
	ck_ok(pgidem_erase_scope(db, request.scope, NULL));
	begin_with("k", "/");
	assert_same_problem(pgidem_outcome_problem(PGIDEM_ERASED));
}
END_TEST

/* The cases for each rule that every middleware is held to. */
START_TEST(the_http_suites_cases)
{
	FILE *file = fopen(getenv("KEY_CASES"), "r");
	char line[1024];
	int cases = 0;

	ck_assert_ptr_nonnull(file);
	while (fgets(line, sizeof(line), file) != NULL)
	{
		char *expected = strchr(line, '\t');
		const pgidem_problem *problem;
		size_t length;

		if (line[0] == '#')
			continue;
		*expected++ = '\0';
		expected[strcspn(expected, "\n")] = '\0';
		decode(expected);
		length = decode(line);
		problem = pgidem_key_problem(pgidem_parse_key(line, length, key));
		ck_assert_msg(expected[0] == '!'
						  ? problem != NULL &&
								strstr(problem->body, expected + 1) != NULL
						  : problem == NULL && strcmp(key, expected) == 0,
					  "%s should give %s", line, expected);
		if (strlen(line) == length)
			assert_server_agrees(line);
		cases++;
	}
	fclose(file);
	ck_assert_int_gt(cases, 70);
}
END_TEST

/* The HTTP Working Group's tests of Structured Field strings. */
START_TEST(published_vectors)
{
	const char *directory = getenv("TEST_VECTORS");
	PGresult *cases = PQexecParams(
		conn,
		"SELECT c->>'name', c->'expected'->>0, (SELECT string_agg(line, ', ') "
		"FROM jsonb_array_elements_text(c->'raw') line) "
		"FROM jsonb_array_elements(pg_read_file("
		"$1 || '/structured-fields/string.json')::jsonb) c",
		1, NULL, &directory, NULL, NULL, 0);

	ck_assert_msg(PQntuples(cases) > 10, "%s", PQerrorMessage(conn));
	for (int i = 0; i < PQntuples(cases); i++)
	{
		const char *expected = PQgetvalue(cases, i, 1);
		pgidem_key_status status = parse(PQgetvalue(cases, i, 2));
		bool right;

		if (PQgetisnull(cases, i, 1))
			right = status == PGIDEM_KEY_MALFORMED ||
					status == PGIDEM_KEY_NOT_ASCII;
		else if (*expected == '\0')
			right = status == PGIDEM_KEY_EMPTY;
		else if (strlen(expected) > 255)
			right = status == PGIDEM_KEY_TOO_LONG;
		else
			right = status == PGIDEM_KEY_OK && strcmp(key, expected) == 0;
		ck_assert_msg(right, "%s: status %d", PQgetvalue(cases, i, 0), status);
	}
	PQclear(cases);
}
END_TEST

/* status is 0 where there must be no problem. */
static void
assert_problem(const pgidem_problem *problem, int status)
{
	ck_assert_int_eq(problem ? problem->status : 0, status);
	if (problem != NULL)
		ck_assert(sql(conn,
					  "SELECT (p->'status' = '%d' AND "
					  "p ?& '{type,title,detail,code}')::int "
					  "FROM CAST($$%s$$ AS jsonb) p",
					  status, problem->body));
}

START_TEST(every_refusal_has_a_status_and_a_body)
{
	static const int of_outcome[PGIDEM_BAD_KEY + 2] = {
		[PGIDEM_UNKNOWN] = 500,		[PGIDEM_IN_PROGRESS] = 409,
		[PGIDEM_IN_DOUBT] = 409,	[PGIDEM_MISMATCH] = 422,
		[PGIDEM_ERASED] = 410,		[PGIDEM_BAD_KEY] = 400,
		[PGIDEM_BAD_KEY + 1] = 500,
	};

	for (int i = PGIDEM_KEY_OK; i <= PGIDEM_KEY_MULTIPLE; i++)
		assert_problem(pgidem_key_problem(i), i == PGIDEM_KEY_OK ? 0 : 400);
	for (int i = PGIDEM_UNKNOWN; i <= PGIDEM_BAD_KEY + 1; i++)
		assert_problem(pgidem_outcome_problem(i), of_outcome[i]);

	assert_problem(pgidem_error_problem(PGIDEM_OK), 0);
	assert_problem(pgidem_error_problem(PGIDEM_ERR_ALREADY_RECORDED), 0);
	assert_problem(pgidem_error_problem(PGIDEM_ERR_COMMIT_UNKNOWN), 503);
	assert_problem(pgidem_error_problem(PGIDEM_ERR_CONNECTION), 503);
	assert_problem(pgidem_error_problem(PGIDEM_ERR_MISMATCH), 422);
	assert_problem(pgidem_error_problem(PGIDEM_ERR_SERVER), 500);
	assert_problem(pgidem_body_too_large_problem(), 413);
	assert_problem(pgidem_response_too_large_problem(), 500);
}
END_TEST

START_TEST(a_problem_can_link_to_a_page)
{
	const pgidem_problem *problem = pgidem_outcome_problem(PGIDEM_MISMATCH);
	const char *url = "https://example.com/clés?a=\"\\\n%20";
	char body[512];
	char start[20];
	size_t length = pgidem_format_problem(problem, url, body, sizeof(body));

	ck_assert_uint_eq(length, strlen(body));
	ck_assert(sql(
		conn,
		"SELECT ($$%s$$::jsonb = $$%s$$::jsonb || jsonb_build_object('type', '%s'))::int",
		body, problem->body, "https://example.com/cl%C3%A9s?a=%22%5C%0A%20"));

	ck_assert_uint_eq(pgidem_format_problem(problem, url, NULL, 0), length);
	ck_assert_uint_eq(
		pgidem_format_problem(problem, url, start, sizeof(start)), length);
	ck_assert_str_eq(start, "{\"type\":\"https://ex");

	pgidem_format_problem(problem, NULL, body, sizeof(body));
	ck_assert_str_eq(body, problem->body);
}
END_TEST

START_TEST(cookies_and_hop_by_hop_headers_are_not_replayed)
{
	ck_assert(!pgidem_header_is_replayed("Set-Cookie"));
	ck_assert(!pgidem_header_is_replayed("TRANSFER-ENCODING"));
	ck_assert(!pgidem_header_is_replayed("Authorization"));
	ck_assert(!pgidem_header_is_replayed("te"));
	ck_assert(pgidem_header_is_replayed("Test"));
	ck_assert(pgidem_header_is_replayed("Location"));
}
END_TEST

START_TEST(random_keys_are_version_4_uuids)
{
	char uuids[50][PGIDEM_UUID_SIZE];

	for (int i = 0; i < 50; i++)
	{
		ck_ok(pgidem_uuid4(uuids[i]));
		ck_assert(sql(conn,
					  "SELECT (u::uuid::text = u AND "
					  "u ~ '^.{14}4...-[89ab]')::int "
					  "FROM CAST('%s' AS text) u",
					  uuids[i]));
		for (int j = 0; j < i; j++)
			ck_assert_str_ne(uuids[i], uuids[j]);
	}
}
END_TEST

START_TEST(ordered_keys_are_version_7_uuids)
{
	const char *clock =
		"SELECT floor(extract(epoch FROM clock_timestamp()) * 1000)";
	char previous[PGIDEM_UUID_SIZE] = "";

	for (int i = 0; i < 50; i++)
	{
		char uuid[PGIDEM_UUID_SIZE];
		long long before = sql(conn, "%s", clock);

		ck_ok(pgidem_uuid7(uuid));
		ck_assert(sql(conn,
					  "SELECT (u::uuid::text = u AND u ~ '^.{14}7...-[89ab]' "
					  "AND ('x' || translate(u, '-', ''))::bit(48)::bigint "
					  "BETWEEN %lld AND (%s))::int FROM CAST('%s' AS text) u",
					  before, clock, uuid));
		ck_assert_str_gt(uuid, previous);
		ck_assert_str_ne(uuid + 19, previous + 19);
		memcpy(previous, uuid, sizeof(uuid));
	}
}
END_TEST

TCase *
http_tests(void)
{
	TCase *tests = server_case("http");

	tcase_add_test(tests, quoted_and_bare_give_one_key);
	tcase_add_test(tests, a_bad_header_is_refused_with_its_reason);
	tcase_add_test(tests, the_limit_counts_the_key_and_not_its_spelling);
	tcase_add_test(tests, every_refusal_has_a_status_and_a_body);
	tcase_add_test(tests, random_keys_are_version_4_uuids);
	tcase_add_test(tests, ordered_keys_are_version_7_uuids);
	tcase_add_test(tests, the_http_suites_cases);
	tcase_add_test(tests, the_server_reads_random_headers_alike);
	tcase_add_test(tests, the_server_words_each_outcome_alike);
	tcase_add_test(tests, a_problem_can_link_to_a_page);
	tcase_add_test(tests, cookies_and_hop_by_hop_headers_are_not_replayed);
	if (getenv("TEST_VECTORS") != NULL)
		tcase_add_test(tests, published_vectors);
	return tests;
}
