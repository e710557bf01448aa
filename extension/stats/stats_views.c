/*
 * stats_views.c
 *	  The SQL functions that show and reset this database's counters.
 */
#include "postgres.h"

#include "funcapi.h"
#include "miscadmin.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/timestamp.h"

#include "base/duration.h"
#include "stats/stats_memory.h"
#include "worker/dispatch.h"

PG_FUNCTION_INFO_V1(idempotency_counters);
PG_FUNCTION_INFO_V1(idempotency_stats_reset);
PG_FUNCTION_INFO_V1(idempotency_worker_status);

/* The operation, the counts, five durations, the histogram and the reset */
#define COUNTERS_COLUMNS (1 + NUM_COUNTERS + 5 + 2)
#define STATUS_COLUMNS 4

/* A row of _counters(), copied out of shared memory */
typedef struct CountersRow
{
	text *operation; /* NULL for the overflow */
	Counters counters;
	TimestampTz reset_at;
} CountersRow;

/* Fail if there are no counters */
static void
require_preloaded(void)
{
	if (stats_lock == NULL)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("counters need pg_idempotency to be preloaded"),
				errhint("Add pg_idempotency to shared_preload_libraries, and "
						"restart the server."));
}

/* The descriptor of a function's OUT parameters, of which we know the number
 */
static TupleDesc
result_descriptor(FunctionCallInfo fcinfo, int columns)
{
	TupleDesc descriptor;

	if (get_call_result_type(fcinfo, NULL, &descriptor) !=
			TYPEFUNC_COMPOSITE ||
		descriptor->natts != columns)
		elog(ERROR, "incorrect number of output arguments");
	return BlessTupleDesc(descriptor);
}

/* Copy one set of counters */
static CountersRow *
copy_row(text *operation, SharedCounters *shared, TimestampTz reset_at)
{
	CountersRow *row = palloc(sizeof(CountersRow));

	row->operation = operation;
	row->reset_at = reset_at;
	SpinLockAcquire(&shared->mutex);
	row->counters = shared->counters;
	SpinLockRelease(&shared->mutex);
	return row;
}

/* Whether anything has been counted */
static bool
is_used(const Counters *counters)
{
	for (int i = 0; i < NUM_COUNTERS; i++)
		if (counters->counts[i] != 0)
			return true;
	return false;
}

/* Copy this database's counters, as a list of CountersRows */
static List *
copy_rows(void)
{
	List *rows = NIL;
	TimestampTz reset_at = stats_created_at;
	HASH_SEQ_STATUS scan;
	DatabaseEntry *database;
	OperationEntry *entry;

	LWLockAcquire(stats_lock, LW_SHARED);

	database = stats_database(false);
	if (database != NULL && database->reset_at != 0)
		reset_at = database->reset_at;

	hash_seq_init(&scan, stats_operations);
	while ((entry = hash_seq_search(&scan)) != NULL)
		if (entry->key.database == MyDatabaseId)
			rows =
				lappend(rows, copy_row(cstring_to_text_with_len(
										   entry->key.name, entry->key.length),
									   &entry->shared, reset_at));

	if (database != NULL)
	{
		CountersRow *overflow = copy_row(NULL, &database->overflow, reset_at);

		if (is_used(&overflow->counters))
			rows = lappend(rows, overflow);
	}

	LWLockRelease(stats_lock);
	return rows;
}

/* A sum of microseconds as an interval, which stops at 290,000 years */
static Datum
total_to_interval(double total)
{
	return duration_to_interval((int64) Min(total, 9e18));
}

/* Make a row of _counters() */
static Datum
form_row(TupleDesc descriptor, const CountersRow *row)
{
	const Counters *counters = &row->counters;
	const int64 *counts = counters->counts;
	Datum values[COUNTERS_COLUMNS];
	bool nulls[COUNTERS_COLUMNS] = {0};
	Datum buckets[NUM_AGE_BUCKETS];
	int n = 0;

	for (int i = 0; i < NUM_AGE_BUCKETS; i++)
		buckets[i] = Int64GetDatum(counters->age_buckets[i]);

	nulls[n] = row->operation == NULL;
	values[n++] = PointerGetDatum(row->operation);
	for (int i = 0; i < NUM_COUNTERS; i++)
		values[n++] = Int64GetDatum(counts[i]);
	values[n++] = total_to_interval(counters->finish_time.total);
	nulls[n] = counts[COUNT_COMPLETED] + counts[COUNT_FAILED] == 0;
	values[n++] = duration_to_interval(counters->finish_time.max);
	values[n++] = total_to_interval(counters->replay_age.total);
	nulls[n] = counts[COUNT_REPLAYED] == 0;
	values[n++] = duration_to_interval(counters->replay_age.max);
	nulls[n] = counts[COUNT_ACQUIRED] == 0;
	values[n++] = duration_to_interval(counters->last_ttl);
	values[n++] = PointerGetDatum(
		construct_array(buckets, NUM_AGE_BUCKETS, INT8OID, sizeof(int64),
						FLOAT8PASSBYVAL, TYPALIGN_DOUBLE));
	values[n] = TimestampTzGetDatum(row->reset_at);

	return HeapTupleGetDatum(heap_form_tuple(descriptor, values, nulls));
}

/* _counters() */
Datum
idempotency_counters(PG_FUNCTION_ARGS)
{
	FuncCallContext *call;
	List *rows;

	if (SRF_IS_FIRSTCALL())
	{
		MemoryContext caller;

		require_preloaded();
		call = SRF_FIRSTCALL_INIT();
		caller = MemoryContextSwitchTo(call->multi_call_memory_ctx);
		call->tuple_desc = result_descriptor(fcinfo, COUNTERS_COLUMNS);
		call->user_fctx = copy_rows();
		MemoryContextSwitchTo(caller);
	}

	call = SRF_PERCALL_SETUP();
	rows = call->user_fctx;
	if (call->call_cntr < (uint64) list_length(rows))
	{
		Datum row =
			form_row(call->tuple_desc, list_nth(rows, call->call_cntr));

		SRF_RETURN_NEXT(call, row);
	}
	SRF_RETURN_DONE(call);
}

/* stats_reset() */
Datum
idempotency_stats_reset(PG_FUNCTION_ARGS)
{
	TimestampTz now = GetCurrentTimestamp();
	HASH_SEQ_STATUS scan;
	DatabaseEntry *database;
	OperationEntry *entry;

	require_preloaded();
	LWLockAcquire(stats_lock, LW_EXCLUSIVE);

	hash_seq_init(&scan, stats_operations);
	while ((entry = hash_seq_search(&scan)) != NULL)
		if (entry->key.database == MyDatabaseId)
			hash_search(stats_operations, &entry->key, HASH_REMOVE, NULL);

	database = stats_database(true);
	if (database != NULL)
	{
		database->operations = 0;
		database->overflow.counters = (Counters){0};
		database->reset_at = now;
	}

	LWLockRelease(stats_lock);
	PG_RETURN_VOID();
}

/* _worker_status() */
Datum
idempotency_worker_status(PG_FUNCTION_ARGS)
{
	TupleDesc descriptor = result_descriptor(fcinfo, STATUS_COLUMNS);
	bool preloaded = stats_lock != NULL;
	DatabaseEntry status = {0};
	Datum values[STATUS_COLUMNS];
	bool nulls[STATUS_COLUMNS] = {0};

	if (preloaded)
	{
		const DatabaseEntry *entry;

		LWLockAcquire(stats_lock, LW_SHARED);
		entry = stats_database(false);
		if (entry != NULL)
			status = *entry;
		LWLockRelease(stats_lock);
	}
	if (dispatch_lacks_launcher())
		strlcpy(status.last_error,
				"the purge launcher could not be registered: raise "
				"max_worker_processes, and restart the server",
				sizeof(status.last_error));

	values[0] = BoolGetDatum(preloaded);
	values[1] = TimestampTzGetDatum(status.last_purge_at);
	nulls[1] = status.last_purge_at == 0;
	values[2] = Int64GetDatum(status.purged);
	nulls[2] = !preloaded;
	values[3] = CStringGetTextDatum(status.last_error);
	nulls[3] = status.last_error[0] == '\0';

	return HeapTupleGetDatum(heap_form_tuple(descriptor, values, nulls));
}
