/*
 * test_threads.c
 *		Threads with a connection each, racing on the same keys.
 */
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "support.h"

#define THREADS 32
#define KEYS 20

typedef struct Race
{
	const char *options;
	unsigned flags;
	bool external;
	pthread_barrier_t start;
	atomic_int winners[KEYS];
} Race;

/* Like a client: sends the request until it has the response. */
static void
pay(Race *race, pgidem *handle, int number)
{
	pgidem_request payment = request;
	Work work = {.request = &payment, .verdict = PGIDEM_COMPLETE};
	pgidem_outcome outcome;
	char key[20];

	snprintf(key, sizeof(key), "race-%d", number);
	payment.key = key;
	do
	{
		pgidem_result *answer;
		pgidem_error error =
			(race->external ? pgidem_run_external : pgidem_run)(
				handle, &payment, charge, &work, &answer);

		ck_assert_msg(error == PGIDEM_OK, "%s", pgidem_message(handle));
		outcome = pgidem_result_outcome(answer);
		if (outcome == PGIDEM_IN_PROGRESS)
			usleep(10000);
		else
			ck_assert_pstr_eq(pgidem_result_body(answer, NULL), RECEIPT);
		pgidem_result_free(answer);
	} while (outcome == PGIDEM_IN_PROGRESS);

	race->winners[number] += outcome == PGIDEM_ACQUIRED;
}

static void *
racer(void *arg)
{
	Race *race = arg;
	PGconn *own = connect_to(race->options);
	pgidem *handle = pgidem_new(own, race->flags);

	for (int number = 0; number < KEYS; number++)
	{
		pthread_barrier_wait(&race->start);
		pay(race, handle, number);
	}
	pgidem_free(handle);
	PQfinish(own);
	return NULL;
}

static void
run_race(Race *race)
{
	pthread_t threads[THREADS];

	pthread_barrier_init(&race->start, NULL, THREADS);
	for (int i = 0; i < THREADS; i++)
		ck_assert_int_eq(pthread_create(&threads[i], NULL, racer, race), 0);
	for (int i = 0; i < THREADS; i++)
		pthread_join(threads[i], NULL);
	pthread_barrier_destroy(&race->start);

	for (int number = 0; number < KEYS; number++)
		ck_assert_int_eq(race->winners[number], 1);
	ck_assert_int_eq(sql(observer,
						 "SELECT count(*) FROM charges WHERE scope = '%s'",
						 request.scope),
					 KEYS);
}

START_TEST(database_work_has_one_effect)
{
	run_race(&(Race){.options = "", .flags = _i ? PGIDEM_SERIALIZABLE : 0});
}
END_TEST

START_TEST(an_outside_call_has_one_effect)
{
	run_race(&(Race){.options = "", .external = true});
}
END_TEST

START_TEST(pgbouncer_in_transaction_mode)
{
	const char *pooler = getenv("POOLER");

	ck_assert_ptr_nonnull(pooler);
	run_race(&(Race){.options = pooler, .external = _i});
}
END_TEST

TCase *
threads_tests(void)
{
	TCase *tests = server_case("threads");

	tcase_add_loop_test(tests, database_work_has_one_effect, 0, 2);
	tcase_add_loop_test(tests, pgbouncer_in_transaction_mode, 0, 2);
	tcase_add_test(tests, an_outside_call_has_one_effect);
	return tests;
}
