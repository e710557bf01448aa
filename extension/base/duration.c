/*
 * duration.c
 *	  Converting between intervals and durations, which are microseconds.
 */
#include "postgres.h"

#include "utils/timestamp.h"

#include "base/bounds.h"
#include "base/compat.h"
#include "base/duration.h"
#include "base/refuse.h"

/* The length of an interval; any negative one gives a negative number */
int64
interval_length(const Interval *interval, const char *name)
{
	int64 days = (int64) interval->month * DAYS_PER_MONTH + interval->day +
				 interval->time / USECS_PER_DAY;
	int64 length;

	if (INTERVAL_NOT_FINITE(interval))
		refuse(ERRCODE_INVALID_PARAMETER_VALUE,
			   errmsg("%s must be finite", name));

	/* Two days past either bound, the hours cannot bring it back. */
	days = Max(-2, Min(days, MAX_DURATION_DAYS + 2));
	length = days * USECS_PER_DAY + interval->time % USECS_PER_DAY;

	if (length > MAX_DURATION_DAYS * USECS_PER_DAY)
		refuse(ERRCODE_PROGRAM_LIMIT_EXCEEDED, errmsg("%s is too long", name),
			   errdetail("The limit is 100 years."));
	return length;
}

/* A ttl or lease */
int64
duration_from_interval(const Interval *interval, const char *name)
{
	int64 length = interval_length(interval, name);

	if (length <= 0)
		refuse(ERRCODE_INVALID_PARAMETER_VALUE,
			   errmsg("%s must be positive", name));
	return length;
}

/* A duration as the interval that subtracting two timestamps would give */
Datum
duration_to_interval(int64 duration)
{
	Interval *interval = palloc0(sizeof(Interval));

	interval->day = duration / USECS_PER_DAY;
	interval->time = duration % USECS_PER_DAY;
	return IntervalPGetDatum(interval);
}
