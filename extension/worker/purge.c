/*
 * purge.c
 *	  Deleting expired records.
 *
 * The index holds purge_after, a lower bound of the expiry, because the expiry
 * itself changes at the finish, which has to stay a HOT update.  So each row
 * is judged afresh, and the very version that was judged is the one deleted:
 * a key that was reclaimed in the meantime survives.
 *
 * Rows that are in doubt gather at the head of the index, and so do deleted
 * rows that an old snapshot can still see.  The cursor lets a series of
 * batches step over them once, and not once each.
 *
 * A subscriber leaves the purge to its publisher.  That reuses an expired key
 * with an UPDATE, which would find no row here, and the key would be
 * forgotten.
 */
#include "postgres.h"

#include "access/xact.h"
#include "commands/trigger.h"
#include "miscadmin.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "calls/args.h"
#include "stats/stats.h"
#include "worker/purge.h"

PG_FUNCTION_INFO_V1(idempotency_purge);

/* Calls of purge() that are no further apart than this are one series */
#define SERIES_GAP_MS 10000

/* Delete up to max_rows expired records; fewer means that none are left */
int64
purge_batch(KeyStore *store, PurgeCursor *cursor, int max_rows)
{
	TimestampTz now = GetCurrentTimestamp();
	MemoryContext per_row;
	int64 deleted = 0;

	if (store_is_subscriber(store))
		return 0;

	per_row = AllocSetContextCreate(CurrentMemoryContext, "idempotency purge",
									ALLOCSET_DEFAULT_SIZES);

	/* The worker acts for the table's owner, and may defer nothing. */
	if (InSecurityRestrictedOperation())
		AfterTriggerSetState(&(ConstraintsSetStmt){
			.type = T_ConstraintsSetStmt, .deferred = false});

	store_begin_walk(store, cursor, now);
	while (deleted < max_rows && store_walk(store))
	{
		MemoryContext caller = MemoryContextSwitchTo(per_row);

		if (record_is_expired(store_record(store), now))
			deleted += store_try_delete(store);
		MemoryContextSwitchTo(caller);
		MemoryContextReset(per_row);
	}
	store_end_walk(store);

	MemoryContextDelete(per_row);
	CommandCounterIncrement();

	stats_report_purge(deleted, now);
	return deleted;
}

/*
 * A batch that goes on where this backend's last one stopped.  If it runs out,
 * it starts over, for the rows that were locked or whose purge rolled back.
 */
static int64
purge_in_series(KeyStore *store, int max_rows)
{
	static PurgeCursor cursor;
	static TimestampTz stopped_at = 0;
	int64 deleted = 0;

	if (!TimestampDifferenceExceeds(stopped_at, GetCurrentTimestamp(),
									SERIES_GAP_MS))
		deleted = purge_batch(store, &cursor, max_rows);
	if (deleted < max_rows)
	{
		cursor = (PurgeCursor){0};
		deleted += purge_batch(store, &cursor, max_rows - (int) deleted);
	}
	stopped_at = deleted == max_rows ? GetCurrentTimestamp() : 0;
	return deleted;
}

/* purge(max_rows) */
Datum
idempotency_purge(PG_FUNCTION_ARGS)
{
	int32 max_rows = DatumGetInt32(arg_required(fcinfo, 0, "max_rows"));
	KeyStore store;
	int64 deleted;

	if (max_rows <= 0)
		refuse(ERRCODE_INVALID_PARAMETER_VALUE,
			   errmsg("max_rows must be positive"));
	require_writable("purge");

	store_open(&store, RowExclusiveLock);
	deleted = purge_in_series(&store, max_rows);
	store_close(&store);

	PG_RETURN_INT64(deleted);
}
