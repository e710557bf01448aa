/*
 * stats_memory.h
 *	  The layout of the counters, private to the stats*.c files.
 */
#ifndef IDEM_STATS_MEMORY_H
#define IDEM_STATS_MEMORY_H

#include "storage/lwlock.h"
#include "storage/spin.h"
#include "utils/hsearch.h"

#include "base/bounds.h"

/* In the order of the columns of _counters() */
typedef enum Counter
{
	COUNT_ACQUIRED,
	COUNT_REPLAYED,
	COUNT_IN_PROGRESS,
	COUNT_MISMATCHED,
	COUNT_IN_DOUBT,
	COUNT_TAKEOVERS,
	COUNT_COMPLETED,
	COUNT_FAILED,
	COUNT_RELEASED,
	COUNT_STALE_TOKENS,
	COUNT_LATE_RETRIES,
	NUM_COUNTERS
} Counter;

#define NUM_AGE_BUCKETS 9

/* Of a series of durations, in microseconds */
typedef struct Summary
{
	double total; /* a busy server's replay ages would overflow an int64 */
	int64 max;
} Summary;

typedef struct Counters
{
	int64 counts[NUM_COUNTERS];
	Summary finish_time;
	Summary replay_age;
	int64 last_ttl;
	int64 age_buckets[NUM_AGE_BUCKETS];
} Counters;

/* Counters that many backends update at once */
typedef struct SharedCounters
{
	slock_t mutex;
	Counters counters;
} SharedCounters;

/* The bytes of name past its length mean nothing */
typedef struct OperationKey
{
	Oid database;
	uint8 length;
	char name[MAX_NAME_BYTES];
} OperationKey;

typedef struct OperationEntry
{
	OperationKey key;
	SharedCounters shared;
} OperationEntry;

typedef struct DatabaseEntry
{
	Oid database;
	int operations; /* how many have entries of their own */
	SharedCounters overflow;
	TimestampTz reset_at;	   /* zero if never */
	TimestampTz last_purge_at; /* zero if never */
	int64 purged;
	char last_error[256]; /* empty if its last visit went well */
} DatabaseEntry;

/*
 * The lock is held shared to use entries, and exclusively to add or remove
 * one, or to change any field that has no mutex.  NULL without preloading.
 */
extern LWLock *stats_lock;
extern HTAB *stats_operations;
extern HTAB *stats_databases;

/* When the server last started, or recovered from a crash */
extern TimestampTz stats_created_at;

extern DatabaseEntry *stats_database(bool create);
extern SharedCounters *stats_lock_counters(const text *operation);

#endif /* IDEM_STATS_MEMORY_H */
