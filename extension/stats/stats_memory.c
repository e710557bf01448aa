/*
 * stats_memory.c
 *	  The shared hash tables that hold the counters.
 *
 * One has an entry for each operation of each database.  The other has an
 * entry for each database, with the state of its purge and the counters of
 * whatever has no entry in the first.
 *
 * A database gets another operation only while it has fewer than remain free.
 * So it takes at most half of what the others have left, and with a table of
 * twice idempotency.stats_max_operations, that many always find room.
 */
#include "postgres.h"

#include "common/hashfn.h"
#include "miscadmin.h"
#include "storage/ipc.h"
#include "storage/shmem.h"
#include "utils/builtins.h"
#include "utils/timestamp.h"

#include "base/compat.h"
#include "base/settings.h"
#include "stats/stats.h"
#include "stats/stats_memory.h"

#define MAX_DATABASES 4096
#define MAX_OPERATIONS (2L * idem_stats_max_operations)
#define TRANCHE_NAME "pg_idempotency"

/* What only the postmaster can know */
typedef struct StatsHeader
{
	LWLock *lock;
	TimestampTz created_at;
} StatsHeader;

LWLock *stats_lock = NULL;
HTAB *stats_operations = NULL;
HTAB *stats_databases = NULL;
TimestampTz stats_created_at = 0;

/* How many bytes of an OperationKey count */
static inline Size
key_size(const OperationKey *key)
{
	return offsetof(OperationKey, name) + key->length;
}

/* Hash function for OperationKeys */
static uint32
hash_operation(const void *key, Size size)
{
	return hash_bytes(key, key_size(key));
}

/* Comparison function for OperationKeys; their lengths are compared first */
static int
compare_operations(const void *a, const void *b, Size size)
{
	return memcmp(a, b, Min(key_size(a), key_size(b)));
}

/* Reserve the memory and the lock */
void
stats_request_memory(void)
{
	RequestAddinShmemSpace(sizeof(StatsHeader));
	RequestAddinShmemSpace(
		hash_estimate_size(MAX_OPERATIONS, sizeof(OperationEntry)));
	RequestAddinShmemSpace(
		hash_estimate_size(MAX_DATABASES, sizeof(DatabaseEntry)));
	RequestNamedLWLockTranche(TRANCHE_NAME, 1);
}

/* Create the tables, or find them */
void
stats_attach_memory(void)
{
	HASHCTL operations = {.keysize = sizeof(OperationKey),
						  .entrysize = sizeof(OperationEntry),
						  .hash = hash_operation,
						  .match = compare_operations};
	HASHCTL databases = {.keysize = sizeof(Oid),
						 .entrysize = sizeof(DatabaseEntry)};
	bool found;
	StatsHeader *header = ShmemInitStruct("pg_idempotency counters",
										  sizeof(StatsHeader), &found);

	if (!found)
	{
		header->lock = &GetNamedLWLockTranche(TRANCHE_NAME)->lock;
		header->created_at = GetCurrentTimestamp();
	}
	stats_lock = header->lock;
	stats_created_at = header->created_at;

	stats_operations = ShmemInitHash(
		"pg_idempotency operations", MAX_OPERATIONS, MAX_OPERATIONS,
		&operations, HASH_ELEM | HASH_FUNCTION | HASH_COMPARE);
	stats_databases =
		ShmemInitHash("pg_idempotency databases", MAX_DATABASES, MAX_DATABASES,
					  &databases, HASH_ELEM | HASH_BLOBS);
}

/* This database's entry, or NULL; creating it needs the exclusive lock */
DatabaseEntry *
stats_database(bool create)
{
	DatabaseEntry *entry =
		hash_search(stats_databases, &MyDatabaseId, HASH_FIND, NULL);

	if (entry != NULL || !create ||
		hash_get_num_entries(stats_databases) >= MAX_DATABASES)
		return entry;

	entry = hash_search(stats_databases, &MyDatabaseId, HASH_ENTER, NULL);
	*entry = (DatabaseEntry){.database = MyDatabaseId};
	SpinLockInit(&entry->overflow.mutex);
	return entry;
}

/* Whether a database may have counters for one more operation */
static bool
has_room(const DatabaseEntry *database)
{
	return database->operations <
		   MAX_OPERATIONS - hash_get_num_entries(stats_operations);
}

/* An operation's counters; the overflow's if key is NULL or finds no room */
static SharedCounters *
find_counters(const OperationKey *key, bool create)
{
	OperationEntry *entry =
		key ? hash_search(stats_operations, key, HASH_FIND, NULL) : NULL;
	DatabaseEntry *database;

	if (entry != NULL)
		return &entry->shared;

	database = stats_database(create);
	if (database == NULL)
		return NULL;
	if (key == NULL || !has_room(database))
		return &database->overflow;
	if (!create)
		return NULL;

	entry = hash_search(stats_operations, key, HASH_ENTER, NULL);
	entry->shared.counters = (Counters){0};
	SpinLockInit(&entry->shared.mutex);
	database->operations++;
	return &entry->shared;
}

/*
 * Find or make the counters for an operation, NULL if it is unknown, and
 * return with stats_lock held.  If there are none, returns NULL and no lock.
 */
SharedCounters *
stats_lock_counters(const text *operation)
{
	OperationKey storage;
	OperationKey *key = NULL;
	SharedCounters *shared;

	if (stats_lock == NULL)
		return NULL;

	if (operation != NULL)
	{
		key = &storage;
		key->database = MyDatabaseId;
		key->length = Min(VARSIZE_ANY_EXHDR(operation), MAX_NAME_BYTES);
		memcpy(key->name, VARDATA_ANY(operation), key->length);
	}

	LWLockAcquire(stats_lock, LW_SHARED);
	shared = find_counters(key, false);
	if (shared != NULL)
		return shared;
	LWLockRelease(stats_lock);

	LWLockAcquire(stats_lock, LW_EXCLUSIVE);
	shared = find_counters(key, true);
	if (shared == NULL)
		LWLockRelease(stats_lock);
	return shared;
}

/* Remove the entries, keyed by a database first, of databases not listed */
static void
remove_unlisted(HTAB *table, const Oid *sorted, int count)
{
	HASH_SEQ_STATUS scan;
	const Oid *entry;

	hash_seq_init(&scan, table);
	while ((entry = hash_seq_search(&scan)) != NULL)
		if (bsearch(entry, sorted, count, sizeof(Oid), oid_cmp) == NULL)
			hash_search(table, entry, HASH_REMOVE, NULL);
}

/* Forget every database but these, so that dropped ones take up no room */
void
stats_retain_databases(List *databases)
{
	int count = list_length(databases);
	Oid *sorted = palloc(count * sizeof(Oid));

	/* Every claim needs the lock, so prepare before taking it. */
	for (int i = 0; i < count; i++)
		sorted[i] = list_nth_oid(databases, i);
	qsort(sorted, count, sizeof(Oid), oid_cmp);

	LWLockAcquire(stats_lock, LW_EXCLUSIVE);
	remove_unlisted(stats_operations, sorted, count);
	remove_unlisted(stats_databases, sorted, count);
	LWLockRelease(stats_lock);
	pfree(sorted);
}
