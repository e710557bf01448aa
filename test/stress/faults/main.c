/*
 * main.c
 *		Usage: harness SEED CALLS FAULTS | cat > history.csv
 *
 * Makes at least CALLS calls, with FAULTS faults spread among them, against
 * the server that PGDATA and libpq's variables name.  The seed fixes each
 * process's choices; how they interleave is up to the scheduler.  For the
 * first fifth of the run, clients keep to the calls of 1.0.
 */
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "harness.h"

/* SIGALRM ends a run in which one step takes this many seconds. */
#define WATCHDOG 300

Progress *progress;

static long
positive_number(const char *text)
{
	char *end;
	long number = strtol(text, &end, 10);

	if (*end != '\0' || number <= 0)
	{
		fprintf(stderr, "\"%s\" is not a positive whole number\n", text);
		exit(2);
	}
	return number;
}

static void
wait_for_calls(long count)
{
	long target = progress->calls + count;

	alarm(WATCHDOG);
	while (progress->calls < target)
		sleep_ms(1 + random_below(10));
}

int
main(int argc, char **argv)
{
	long seed;
	long calls;
	long faults;

	if (argc != 4)
	{
		fprintf(stderr, "Usage: %s SEED CALLS FAULTS\n", argv[0]);
		return 2;
	}
	seed = positive_number(argv[1]);
	calls = positive_number(argv[2]);
	faults = positive_number(argv[3]);

	progress = mmap(NULL, sizeof(Progress), PROT_READ | PROT_WRITE,
					MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	if (progress == MAP_FAILED)
		die("could not map shared memory");

	start_processes(seed);
	for (int number = 0; number < faults; number++)
	{
		wait_for_calls(calls / (faults + 1) + 1);
		if (number == faults / 5)
			update_server();
		inject_fault(number);
	}
	wait_for_calls(calls / (faults + 1) + 1);
	stop_processes();

	/* Whatever was acknowledged must also survive one last crash. */
	crash_server();
	sweep_keys();
	session_close();
	return 0;
}
