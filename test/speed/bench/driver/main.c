/*
 * main.c
 *		Usage: driver --flow NAME [--OPTION VALUE]...
 *
 * The options are the fields of Load.  The driver prints "running" when the
 * clock starts, runs for --count requests, or else for --milliseconds or until
 * its standard input closes, and prints its figures as JSON.
 */
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "driver.h"

#define MAX_CONNECTIONS 64

static const Flow flows[] = {
	{"unprotected", serve_unprotected, false, false},
	{"select", serve_select, true, false},
	{"extension", serve_extension, true, true},
	{"extension-claim", serve_extension_claim, true, true},
	{"plain", serve_plain, true, false},
	{"pipelined", serve_pipelined, true, false},
	{"baseline-claim", serve_baseline_claim, true, false},
	{"call", serve_call, false, false},
	{"run", serve_run, false, false},
	{"redis", serve_redis, true, false},
};

/* Taken when the clock stops. */
static double elapsed;
static long unanswered;

static const Flow *
find_flow(const char *name)
{
	for (size_t i = 0; i < sizeof flows / sizeof *flows; i++)
		if (strcmp(flows[i].name, name) == 0)
			return &flows[i];
	errx(2, "there is no flow \"%s\"", name);
}

static void
set_option(Load *load, const char *name, const char *value)
{
	const struct
	{
		const char *name;
		long *field;
	} numbers[] = {
		{"--connections", &load->connections},
		{"--duplicates", &load->duplicates},
		{"--first", &load->first},
		{"--count", &load->count},
		{"--replay", &load->replay},
		{"--rate", &load->rate},
		{"--milliseconds", &load->milliseconds},
		{"--ordered", &load->ordered},
	};

	for (size_t i = 0; i < sizeof numbers / sizeof *numbers; i++)
		if (strcmp(numbers[i].name, name) == 0)
		{
			char *end;

			*numbers[i].field = strtol(value, &end, 10);
			if (end == value || *end != '\0' || *numbers[i].field < 0)
				errx(2, "%s takes a whole number", name);
			return;
		}

	if (strcmp(name, "--flow") == 0)
		load->flow = find_flow(value);
	else if (strcmp(name, "--redis") == 0)
		load->redis_socket = value;
	else
		errx(2, "there is no option %s", name);
}

static void
start_clock(Load *load)
{
	load->waiting = load->duplicates;
	load->start = now();
	pthread_barrier_wait(&load->barrier);
	puts("running");
	fflush(stdout);
}

static void
run_for_time(Load *load)
{
	struct pollfd input = {STDIN_FILENO, POLLIN, 0};

	start_clock(load);
	poll(&input, 1, (int) load->milliseconds);

	/* Only duplicates are a reason for a rate of zero; a busy machine is not.
	 */
	while (load->duplicates == 0 && !load->has_figures)
		usleep(1000);
	load->stop = true;
	elapsed = now() - load->start;
	unanswered = load->waiting;
}

/* Runs the load inside the open transaction of the request it duplicates. */
static void
run_with_open_request(Load *load)
{
	Worker owner = {.load = load, .while_open = run_for_time};

	connect_worker(&owner);
	serve_open_request(&owner);
	pgidem_free(owner.db);
	PQfinish(owner.conn);
}

static int
compare_floats(const void *a, const void *b)
{
	float x = *(const float *) a;
	float y = *(const float *) b;

	return (x > y) - (x < y);
}

static void
print_figures(const Load *load, const Worker *workers)
{
	long served = load->duplicates > 0;
	long timed = 0;
	float *latencies = calloc(load->sent + 1, sizeof(float));

	if (latencies == NULL)
		errx(1, "out of memory");
	for (long i = 0; i < load->connections; i++)
	{
		served += workers[i].served;
		for (long j = 0; j < workers[i].timed; j++)
			latencies[timed++] = workers[i].latencies[j];
	}
	qsort(latencies, timed, sizeof(float), compare_floats);

	printf("{\"served\": %ld, \"timed\": %ld, \"rate\": %f, \"p50\": %f, "
		   "\"p99\": %f, \"unanswered\": %ld}\n",
		   served, timed, timed / elapsed, latencies[timed / 2],
		   latencies[timed * 99 / 100], unanswered);
	free(latencies);
}

int
main(int argc, char **argv)
{
	static Load load = {.connections = 1, .milliseconds = 1000};
	static Worker workers[MAX_CONNECTIONS];

	for (int i = 1; i + 1 < argc; i += 2)
		set_option(&load, argv[i], argv[i + 1]);
	if (argc % 2 == 0 || load.flow == NULL)
		errx(2, "usage: driver --flow NAME [--OPTION VALUE]...");
	if (load.connections < 1 || load.connections > MAX_CONNECTIONS)
		errx(2, "--connections must be from 1 to %d", MAX_CONNECTIONS);

	/* Linux would otherwise add 50 microseconds to every paced request. */
	prctl(PR_SET_TIMERSLACK, 1UL);

	pthread_barrier_init(&load.barrier, NULL, load.connections + 1);
	for (long i = 0; i < load.connections; i++)
	{
		workers[i] = (Worker){.load = &load, .index = i};
		if (pthread_create(&workers[i].thread, NULL, run_worker, &workers[i]))
			errx(1, "cannot start a thread");
	}
	pthread_barrier_wait(&load.barrier);

	if (load.count > 0)
		start_clock(&load);
	else if (load.duplicates > 0)
		run_with_open_request(&load);
	else
		run_for_time(&load);

	for (long i = 0; i < load.connections; i++)
		pthread_join(workers[i].thread, NULL);
	if (load.count > 0)
		elapsed = now() - load.start;

	print_figures(&load, workers);
	for (long i = 0; i < load.connections; i++)
		PQfinish(workers[i].conn);
	return 0;
}
