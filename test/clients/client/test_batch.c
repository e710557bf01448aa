/*
 * test_batch.c
 *		pgidem_first_time_batch().
 */
#include <stdio.h>
#include <string.h>

#include "support.h"

#define MOST 1000

static bool first[MOST];

/* Sends a batch, and returns first[] as a string of 0 and 1. */
static const char *
batch(size_t count, const char *const *keys,
	  const unsigned char *const *fingerprints, pgidem_error expected)
{
	static char answer[MOST + 1];
	pgidem_request common = {.scope = request.scope,
							 .operation = request.operation,
							 .ttl_ms = request.ttl_ms,
							 .wait_ms = request.wait_ms};

	memset(first, true, sizeof(first));
	ck_error(
		pgidem_first_time_batch(db, &common, count, keys, fingerprints, first),
		expected);
	for (size_t i = 0; i < count; i++)
		answer[i] = first[i] ? '1' : '0';
	answer[count] = '\0';
	return answer;
}

START_TEST(each_new_key_is_first_once)
{
	static const char *const keys[] = {"z", "a,\"}", "z", "NULL"};

	ck_assert_str_eq(batch(0, NULL, NULL, PGIDEM_OK), "");
	ck_assert_str_eq(batch(1, keys + 1, NULL, PGIDEM_OK), "1");

	sql(conn, "BEGIN");
	ck_assert_str_eq(batch(4, keys, NULL, PGIDEM_OK), "1001");
	sql(conn, "ROLLBACK");
	ck_assert_str_eq(batch(4, keys, NULL, PGIDEM_OK), "1001");
	ck_assert_str_eq(batch(4, keys, NULL, PGIDEM_OK), "0000");
}
END_TEST

START_TEST(a_large_batch_keeps_its_positions)
{
	static char names[MOST][8];
	static const char *keys[MOST];

	for (int i = 0; i < MOST; i++)
	{
		snprintf(names[i], sizeof(names[i]), "%d", (MOST - i) / 2);
		keys[i] = names[i];
	}
	batch(MOST, keys, NULL, PGIDEM_OK);
	for (int i = 0; i < MOST; i++)
		ck_assert_int_eq(first[i], i == 0 || i % 2 == 1);
}
END_TEST

START_TEST(fingerprints_and_options_reach_the_server)
{
	static const char *const keys[] = {"order-1", "order-2"};
	unsigned char fingerprint[PGIDEM_FINGERPRINT_SIZE];
	const unsigned char *fingerprints[] = {fingerprint, NULL};

	ck_ok(pgidem_fingerprint(db, request.json, NULL, fingerprint));
	request.ttl_ms = 90000;
	ck_assert_str_eq(batch(1, keys, fingerprints, PGIDEM_OK), "1");
	ck_assert_str_eq(seen_outcome(), "replay");
	ck_assert_int_eq(stored_time("expires_at - lease_until"), 90000000);

	ck_assert_str_eq(batch(2, keys, NULL, PGIDEM_ERR_MISMATCH), "00");
	ck_assert_str_eq(batch(2, keys, fingerprints, PGIDEM_OK), "01");
}
END_TEST

START_TEST(a_refused_batch_consumes_nothing)
{
	const char *keys[] = {"a", NULL};

	ck_assert_str_eq(batch(2, keys, NULL, PGIDEM_ERR_INVALID), "00");
	ck_assert_str_eq(batch(2, NULL, NULL, PGIDEM_ERR_INVALID), "00");
	ck_error(pgidem_first_time_batch(db, &request, 1, keys, NULL, first),
			 PGIDEM_ERR_INVALID);

	request.json = NULL;
	put_in_doubt(keys[1] = "b");
	request.wait_ms = 1;
	ck_assert_str_eq(batch(2, keys, NULL, PGIDEM_ERR_UNFINISHED), "00");
	ck_assert_str_eq(batch(1, keys, NULL, PGIDEM_OK), "1");
}
END_TEST

TCase *
batch_tests(void)
{
	TCase *tests = server_case("batch");

	tcase_add_test(tests, each_new_key_is_first_once);
	tcase_add_test(tests, a_large_batch_keeps_its_positions);
	tcase_add_test(tests, fingerprints_and_options_reach_the_server);
	tcase_add_test(tests, a_refused_batch_consumes_nothing);
	return tests;
}
