/*
 * main.c
 *		Usage: harness SEED CALLS REQUESTS FAULTS | cat > history.csv
 *
 * Makes at least CALLS SQL calls and sends at least REQUESTS over HTTP, with
 * FAULTS faults spread among them, against the server that PGDATA and libpq's
 * variables name.  The seed fixes each process's choices; how they interleave
 * is up to the scheduler.
 *
 * The server is updated after a fifth of the faults.  The packages need this
 * release, so the applications start only then.
 */
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "web.h"

/* SIGALRM ends a run that makes no progress for this many seconds. */
#define WATCHDOG 300

#define CALLS_DURING_FAULT 200

Progress *progress;

static long
whole_number(const char *text)
{
	char *end;
	long number = strtol(text, &end, 10);

	if (*end != '\0' || number < 0)
	{
		fprintf(stderr, "\"%s\" is not a whole number\n", text);
		exit(2);
	}
	return number;
}

/*
 * Let this many more calls and requests be made.  SQL calls are much faster,
 * so they are rationed, to keep both kinds going until the next fault.
 */
static void
run_load(long calls, long requests)
{
	long first_call = progress->calls;
	long first_request = progress->requests;
	long sent;
	long watched = 0;

	alarm(WATCHDOG);
	while (requests > 0 &&
		   (sent = progress->requests - first_request) < requests)
	{
		if (sent > watched)
			alarm(WATCHDOG);
		watched = sent;
		progress->calls_due = first_call + calls * sent / requests * 9 / 10;
		sleep_ms(20 + random_below(50));
	}
	progress->calls_due = first_call + calls + CALLS_DURING_FAULT;
	while (progress->calls < first_call + calls)
		sleep_ms(1 + random_below(5));
}

/* One step's share of what is left.  Requests also go on during a fault. */
static long
share(long total, long done, long steps_left, long steps)
{
	long rest = (total - done + steps_left - 1) / steps_left;

	return rest > total / steps / 2 ? rest : total / steps / 2;
}

int
main(int argc, char **argv)
{
	long calls;
	long requests;
	long steps;
	int faults = 0;
	int64_t started = now_us();

	if (argc != 5)
	{
		fprintf(stderr, "Usage: %s SEED CALLS REQUESTS FAULTS\n", argv[0]);
		return 2;
	}
	calls = whole_number(argv[2]);
	requests = count_applications() > 0 ? whole_number(argv[3]) : 0;
	/* Each step but the last ends in a fault, or in the update. */
	steps = whole_number(argv[4]) + 2;

	progress = mmap(NULL, sizeof(Progress), PROT_READ | PROT_WRITE,
					MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	if (progress == MAP_FAILED)
		die("could not map shared memory");

	start_processes(whole_number(argv[1]));
	for (int step = 0; step < steps; step++)
	{
		run_load(calls / steps + 1,
				 progress->updated
					 ? share(requests, progress->requests, steps - step, steps)
					 : 0);
		if (step == (steps - 2) / 5)
		{
			progress->calls_due += calls / steps;
			update_server();
			start_web();
		}
		else if (step + 1 < steps)
			inject_fault(faults++);
		if (step % 25 == 24)
			fprintf(stderr, "After %ld s: %ld requests and %d faults\n",
					(long) ((now_us() - started) / 1000000),
					(long) progress->requests, faults);
	}
	stop_processes();

	/* Whatever was acknowledged must also survive one last crash. */
	crash_server();
	sweep_keys();
	session_close();
	return 0;
}
