/*
 * test_memory.c
 *		Each allocation fails in turn, the library's and libpq's alike.
 *
 * The program's own malloc() stands in front of the sanitizer's, which goes on
 * finding leaks and bad accesses.
 */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "support.h"

/* These run before the sanitizer has started. */
#define UNCHECKED                                                             \
	__attribute__((no_sanitize("address", "thread", "undefined")))

void *real_malloc(size_t size) __asm__("__interceptor_malloc");
void *real_calloc(size_t count, size_t size) __asm__("__interceptor_calloc");
void *real_realloc(void *old, size_t size) __asm__("__interceptor_realloc");

/* The allocation that brings it to zero fails. */
static long countdown;

UNCHECKED static bool
must_fail(void)
{
	if (countdown <= 0 || --countdown > 0)
		return false;
	ualarm(50000, 0);
	return true;
}

/*
 * If libpq cannot allocate the result for a pipeline's Sync, it goes on
 * waiting for that Sync.  Only the end of the connection wakes it.
 */
static volatile sig_atomic_t socket_in_use = -1;
static volatile sig_atomic_t hung_up;

static void
hang_up(int signal_number)
{
	(void) signal_number;
	shutdown(socket_in_use, SHUT_RDWR);
	hung_up = true;
}

static void
fail_allocation(long nth)
{
	socket_in_use = PQsocket(conn);
	hung_up = false;
	signal(SIGALRM, hang_up);
	countdown = nth;
}

UNCHECKED void *
malloc(size_t size)
{
	return must_fail() ? NULL : real_malloc(size);
}

UNCHECKED void *
calloc(size_t count, size_t size)
{
	return must_fail() ? NULL : real_calloc(count, size);
}

UNCHECKED void *
realloc(void *old, size_t size)
{
	return must_fail() ? NULL : real_realloc(old, size);
}

/* Ends the failures, and says whether one came. */
static bool
one_failed(void)
{
	bool failed = countdown == 0;

	countdown = 0;
	ualarm(0, 0);
	return failed;
}

START_TEST(making_a_handle)
{
	bool failed = true;
	int refusals = 0;

	for (long nth = 1; failed; nth++)
	{
		PQfinish(conn);
		pgidem_free(db);
		conn = connect_to("");

		fail_allocation(nth);
		db = pgidem_new(conn, 0);
		failed = one_failed();
		if (hung_up)
			PQreset(conn);
		if (db == NULL)
		{
			refusals++;
			db = pgidem_new(conn, 0);
		}
		ck_ok(pgidem_verify(db, &request, NULL));
	}
	ck_assert_int_ge(refusals, 2);
}
END_TEST

START_TEST(running)
{
	static const char *const ignore[] = {"sent_at", NULL};
	static char key[30];
	bool failed = true;
	int refusals = 0;

	request.key = key;
	request.ignore = ignore;
	for (long nth = 1; failed; nth++)
	{
		Work work = {.verdict = PGIDEM_COMPLETE};
		int backend = PQbackendPID(conn);
		pgidem_error error;
		long long charged;
		pgidem_http_request http = {.scope = request.scope,
									.key_header = key,
									.method = "POST",
									.target = "",
									.content_type = "application/json",
									.body = request.json,
									.body_length = strlen(request.json),
									.operation = request.operation,
									.ignore = (const char *[]){"/sent", NULL}};

		snprintf(key, sizeof(key), "oom-%ld", nth);
		fresh();
		fail_allocation(nth);
		error = _i ? pgidem_run_http(db, &http, charge, &work, &result)
				   : pgidem_run(db, &request, charge, &work, &result);
		failed = one_failed();
		refusals += error == PGIDEM_ERR_NO_MEMORY;

		if (PQstatus(conn) == CONNECTION_OK && !hung_up)
		{
			ck_assert_int_eq(PQtransactionStatus(conn), PQTRANS_IDLE);
			ck_assert_int_eq(sql(conn, "SELECT 7"), 7);
		}
		PQreset(conn);
		wait_for_exit(backend);
		charged = charges(key);
		ck_assert_msg(error == PGIDEM_ERR_COMMIT_UNKNOWN ||
						  charged == (error == PGIDEM_OK),
					  "allocation %ld: %s, with %lld charges", nth,
					  pgidem_error_name(error), charged);
		ck_assert(failed || error == PGIDEM_OK);

		ck_error(pgidem_verify(other, &request, fresh()), PGIDEM_OK);
		ck_outcome(result, charged ? PGIDEM_REPLAY : PGIDEM_AVAILABLE);
		ck_assert_pstr_eq(pgidem_result_body(result, NULL),
						  charged ? RECEIPT : NULL);
	}
	ck_assert_int_ge(refusals, 3);
}
END_TEST

typedef enum Subject
{
	RUN_SQL,
	BATCH,
	IMPORT,
	RECOVER_NEXT,
	FORGET,
	RETAIN,
	INSPECT,
	FINGERPRINT_REQUEST,
	API_VERSION,
	SUBJECTS
} Subject;

/* Gives a call that changes a record one to change. */
static void
set_the_scene(Subject subject)
{
	if (subject == RECOVER_NEXT)
	{
		put_in_doubt(request.key);
		put_in_doubt("second");
	}
	else if (subject >= FORGET)
		ck_error(pgidem_import_key(other, &request, NULL, NULL), PGIDEM_OK);
}

static pgidem_error
call(Subject subject)
{
	static const char *const pointers[] = {"/sent", NULL};
	unsigned char digest[PGIDEM_FINGERPRINT_SIZE] = {0};
	char version[PGIDEM_VERSION_SIZE];
	pgidem_result *taken[2];
	pgidem_error error;
	bool first;

	switch (subject)
	{
		case RUN_SQL:
			return pgidem_run_sql(db, &request, "echo", &result);
		case BATCH:
			return pgidem_first_time_batch(
				db, &(pgidem_request){.scope = request.scope}, 1, &request.key,
				(const unsigned char *const[]){digest}, &first);
		case IMPORT:
			request.ignore = pointers;
			return pgidem_import_key(db, &request, NULL, NULL);
		case RECOVER_NEXT:
			error =
				pgidem_recover_next(db, request.operation, 2, 0, taken, NULL);
			result = taken[0];
			pgidem_result_free(taken[1]);
			return error;
		case FORGET:
			return pgidem_forget(db, request.scope, request.key, NULL);
		case RETAIN:
			return pgidem_retain(db, request.operation, 999000000, NULL, NULL);
		case INSPECT:
			return pgidem_inspect(db, request.scope, request.key, &result);
		case FINGERPRINT_REQUEST:
			return pgidem_fingerprint_request(db, "{}", 2, NULL, NULL,
											  pointers, digest);
		default:
			return pgidem_api_version(db, version);
	}
}

static long long
version_of_record(void)
{
	return sql(
		observer,
		"SELECT xmin FROM idempotency.idempotency_keys WHERE scope = '%s' AND key = '%s'",
		request.scope, request.key);
}

/* An error but COMMIT_UNKNOWN means that nothing changed, and gives no result.
 */
START_TEST(a_single_call)
{
	static char scope[PGIDEM_UUID_SIZE];
	bool failed = true;
	int refusals = 0;

	request.scope = request.operation = scope;
	request.lease_ms = 0;
	for (long nth = 1; failed; nth++)
	{
		int backend = PQbackendPID(conn);
		long long before;
		pgidem_error error;

		ck_ok(pgidem_uuid4(scope));
		set_the_scene(_i);
		before = version_of_record();
		fresh();
		ck_ok(pgidem_verify(db, &request, NULL));

		fail_allocation(nth);
		error = call(_i);
		failed = one_failed();
		refusals += error != PGIDEM_OK;
		ck_assert(failed || error == PGIDEM_OK);
		ck_assert(error == PGIDEM_OK || result == NULL);

		if (PQstatus(conn) == CONNECTION_OK && !hung_up)
			ck_assert_int_eq(sql(conn, "SELECT 7"), 7);
		else
		{
			PQreset(conn);
			wait_for_exit(backend);
		}
		ck_assert_msg(error == PGIDEM_ERR_COMMIT_UNKNOWN ||
						  (version_of_record() != before) ==
							  (error == PGIDEM_OK && _i < INSPECT),
					  "allocation %ld: %s", nth, pgidem_error_name(error));
	}
	ck_assert_int_ge(refusals, 2);
}
END_TEST

TCase *
memory_tests(void)
{
	TCase *tests = server_case("memory");

	tcase_add_test(tests, making_a_handle);
	tcase_add_loop_test(tests, running, 0, 2);
	tcase_add_loop_test(tests, a_single_call, 0, SUBJECTS);
	return tests;
}
