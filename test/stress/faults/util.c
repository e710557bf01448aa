/*
 * util.c
 *		The clock and the seeded random numbers.
 */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "harness.h"

static uint64_t random_state;

void
die(const char *what)
{
	perror(what);
	exit(1);
}

/* The wall clock, which is also the one that the server judges leases by. */
int64_t
now_us(void)
{
	struct timespec now;

	clock_gettime(CLOCK_REALTIME, &now);
	return (int64_t) now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

void
sleep_ms(int milliseconds)
{
	struct timespec delay = {milliseconds / 1000,
							 milliseconds % 1000 * 1000000L};

	nanosleep(&delay, NULL);
}

/* SplitMix64. */
static uint64_t
random_next(void)
{
	uint64_t bits = random_state += 0x9e3779b97f4a7c15;

	bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
	bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
	return bits ^ (bits >> 31);
}

void
seed_random(uint64_t seed)
{
	random_state = seed;
	random_state = random_next();
}

int
random_below(int limit)
{
	return (int) (random_next() % (uint64_t) limit);
}

bool
one_in(int chances)
{
	return random_below(chances) == 0;
}

void
random_hex(char *text, int digits)
{
	for (int i = 0; i < digits; i++)
		text[i] = "0123456789abcdef"[random_below(16)];
	text[digits] = '\0';
}

void
random_uuid(char *uuid)
{
	random_hex(uuid, UUID_SIZE - 1);
	uuid[8] = uuid[13] = uuid[18] = uuid[23] = '-';
}
