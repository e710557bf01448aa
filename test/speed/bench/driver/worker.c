/*
 * worker.c
 *		One connection's part of the load.
 */
#include <stdlib.h>
#include <time.h>

#include "driver.h"

/* Enough for the server to settle on its generic plans. */
#define WARM_UP_REQUESTS 20

/* The latencies grow by this many at a time. */
#define LATENCY_CHUNK 65536

/* The request that is held open for the duplicates; no other has its number.
 */
#define OPEN_REQUEST (-2)

/* Seconds, from an arbitrary start. */
double
now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec + time.tv_nsec / 1e9;
}

static void
sleep_until(double moment)
{
	struct timespec time = {(time_t) moment, 0};

	time.tv_nsec = (long) ((moment - time.tv_sec) * 1e9);
	clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &time, NULL);
}

static Outcome
serve(Worker *worker, long number)
{
	Request request;

	make_request(&request, worker->load, number);
	return worker->load->flow->serve(worker, &request);
}

/* Serves the load's next request, or returns false if all have been sent. */
static bool
serve_next(Worker *worker)
{
	Load *load = worker->load;
	long number = load->sent++;

	if (load->count > 0 && number >= load->count)
		return false;
	if (load->replay > 0)
		number = (long) (scramble(number) % load->replay);
	number += load->first;

	if (serve(worker, number) != (load->replay > 0 ? REPLAYED : ACQUIRED))
		errx(1, "request %ld had the wrong outcome", number);
	worker->served++;
	return true;
}

/* Serves the request that the duplicates repeat. */
void
serve_open_request(Worker *owner)
{
	if (serve(owner, OPEN_REQUEST) != ACQUIRED)
		errx(1, "the key for the duplicates is not new");
}

static void
send_duplicate(Worker *worker)
{
	if (serve(worker, OPEN_REQUEST) == ACQUIRED)
		errx(1, "a duplicate acquired the key");
	worker->load->waiting--;
}

static void
record_latency(Worker *worker, double seconds)
{
	if (worker->timed % LATENCY_CHUNK == 0)
	{
		float *grown = reallocarray(
			worker->latencies, worker->timed + LATENCY_CHUNK, sizeof(float));

		if (grown == NULL)
			errx(1, "out of memory");
		worker->latencies = grown;
		worker->load->has_figures = true;
	}
	worker->latencies[worker->timed++] = (float) (seconds * 1e6);
}

/*
 * Waits until the worker's next request is due, and returns that time.  At a
 * fixed rate, latency counts from then, so a stall is charged to every request
 * that it delays.
 */
static double
await_turn(const Worker *worker)
{
	const Load *load = worker->load;
	long position = worker->timed * load->connections + worker->index;
	double due;

	if (load->rate == 0)
		return now();
	due = load->start + (double) position / load->rate;
	sleep_until(due);
	return due;
}

void *
run_worker(void *argument)
{
	Worker *worker = argument;
	Load *load = worker->load;

	connect_worker(worker);
	for (int i = 0; i < WARM_UP_REQUESTS; i++)
		serve_next(worker);
	pthread_barrier_wait(&load->barrier);
	pthread_barrier_wait(&load->barrier);

	if (worker->index < load->duplicates)
		send_duplicate(worker);

	while (!load->stop)
	{
		double due = await_turn(worker);

		if (!serve_next(worker) || load->stop)
			break;
		record_latency(worker, now() - due);
	}
	return NULL;
}
