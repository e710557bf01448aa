/*
 * stats.c
 *	  Counting what happens.
 *
 * Calls are counted as they answer, whether or not their transaction commits:
 * a duplicate is usually rolled back, and those are the ones to know about.
 */
#include "postgres.h"

#include "mb/pg_wchar.h"

#include "stats/stats.h"
#include "stats/stats_memory.h"

/* Upper bounds in seconds, as in sql/common/45_metrics.sql; the last is open
 */
static const int64 age_bounds[NUM_AGE_BUCKETS - 1] = {
	1, 10, 60, 600, 3600, 21600, 86400, 604800};

/* Get at an operation's counters; unless NULL, follow with end_update() */
static SharedCounters *
begin_update(const text *operation)
{
	SharedCounters *shared = stats_lock_counters(operation);

	if (shared != NULL)
		SpinLockAcquire(&shared->mutex);
	return shared;
}

/* Let go of the counters */
static void
end_update(SharedCounters *shared)
{
	SpinLockRelease(&shared->mutex);
	LWLockRelease(stats_lock);
}

/* Add a duration, which is negative only if the clock was set back */
static void
summarize(Summary *summary, int64 duration)
{
	summary->total += Max(duration, 0);
	summary->max = Max(summary->max, duration);
}

/* Count a replay of a result of that age */
static void
add_replay(Counters *counters, int64 age)
{
	int bucket = 0;

	while (bucket < NUM_AGE_BUCKETS - 1 &&
		   age > age_bounds[bucket] * USECS_PER_SEC)
		bucket++;

	counters->counts[COUNT_REPLAYED]++;
	counters->age_buckets[bucket]++;
	summarize(&counters->replay_age, age);
}

/* Count the end of an attempt, if the record's has ended */
static void
add_end(Counters *counters, const KeyRecord *record)
{
	counters->counts[COUNT_COMPLETED] += record->state == STATE_COMPLETED;
	counters->counts[COUNT_FAILED] += record->state == STATE_FAILED;
	counters->counts[COUNT_RELEASED] += record->state == STATE_RELEASED;
	if (record_is_finished(record))
		summarize(&counters->finish_time,
				  record->lease_until - record->created_at);
}

/* Count a claim; one that acquired has the record it wrote in its decision */
void
stats_count_claim(const text *operation, const Decision *decision,
				  TimestampTz now)
{
	SharedCounters *shared = begin_update(operation);
	Counters *counters;
	int64 *counts;

	if (shared == NULL)
		return;
	counters = &shared->counters;
	counts = counters->counts;

	switch (decision->outcome)
	{
		case OUTCOME_ACQUIRED:
			counts[COUNT_ACQUIRED]++;
			counts[COUNT_TAKEOVERS] +=
				decision->acquisition == ACQUIRE_TAKEOVER;
			counts[COUNT_LATE_RETRIES] +=
				decision->acquisition == ACQUIRE_EXPIRED;
			counters->last_ttl = record_ttl(decision->record);
			add_end(counters, decision->record);
			break;
		case OUTCOME_REPLAY:
			add_replay(counters, now - decision->record->lease_until);
			break;
		case OUTCOME_IN_PROGRESS:
			counts[COUNT_IN_PROGRESS]++;
			break;
		case OUTCOME_MISMATCH:
			counts[COUNT_MISMATCHED]++;
			break;
		case OUTCOME_IN_DOUBT:
			counts[COUNT_IN_DOUBT]++;
			break;
		case OUTCOME_AVAILABLE:
		case OUTCOME_ERASED:
			break;
	}
	end_update(shared);
}

/* Count a complete(), fail() or release(), given the record it wrote */
void
stats_count_end(const KeyRecord *record)
{
	SharedCounters *shared = begin_update(record->operation);

	if (shared == NULL)
		return;
	add_end(&shared->counters, record);
	end_update(shared);
}

/* Count an ID001; the operation is NULL if the record is gone */
void
stats_count_stale_token(const text *operation)
{
	SharedCounters *shared = begin_update(operation);

	if (shared == NULL)
		return;
	shared->counters.counts[COUNT_STALE_TOKENS]++;
	end_update(shared);
}

/* Record a batch of the purge in this database */
void
stats_report_purge(int64 deleted, TimestampTz now)
{
	DatabaseEntry *entry;

	if (stats_lock == NULL)
		return;

	LWLockAcquire(stats_lock, LW_EXCLUSIVE);
	entry = stats_database(true);
	if (entry != NULL)
	{
		entry->purged += deleted;
		entry->last_purge_at = now;
	}
	LWLockRelease(stats_lock);
}

/* Record how the worker's visit to this database ended; error may be NULL */
void
stats_report_visit(const char *error)
{
	const char *message = error ? error : "";
	DatabaseEntry *entry;
	int length =
		pg_mbcliplen(message, strlen(message), sizeof(entry->last_error) - 1);

	LWLockAcquire(stats_lock, LW_EXCLUSIVE);
	entry = stats_database(error != NULL);
	if (entry != NULL)
		strlcpy(entry->last_error, message, length + 1);
	LWLockRelease(stats_lock);
}
