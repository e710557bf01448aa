/*
 * purge.c
 *	  Deleting expired records.
 *
 * The index holds purge_after, a lower bound of the expiry, because the expiry
 * itself changes at the finish, which has to stay a HOT update.  So each row
 * is judged afresh, and the very version that was judged is the one deleted:
 * a key that was reclaimed in the meantime survives.
 *
 * Rows that are in doubt gather at the head of the index.  The cursor lets a
 * series of batches step over them once, and not once each.
 */
#include "postgres.h"

#include "access/relscan.h"
#include "access/xact.h"
#include "miscadmin.h"
#include "utils/fmgroids.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "args.h"
#include "compat.h"
#include "purge.h"
#include "stats.h"

PG_FUNCTION_INFO_V1(idempotency_purge);

/* Move the cursor to the scan's entry, unless it has been there already */
static bool
advance(PurgeCursor *cursor, IndexScanDesc scan)
{
	bool isnull;
	TimestampTz purge_after = DatumGetTimestampTz(
		index_getattr(scan->xs_itup, 1, scan->xs_itupdesc, &isnull));

	/* A B-tree keeps equal values in the order of their TIDs. */
	if (purge_after == cursor->purge_after &&
		ItemPointerCompare(&scan->xs_heaptid, &cursor->tid) <= 0)
		return false;

	cursor->purge_after = purge_after;
	cursor->tid = scan->xs_heaptid;
	return true;
}

/* Delete the row of the scan's entry if it has expired and nobody holds it */
static bool
purge_entry(KeyStore *store, IndexScanDesc scan, TimestampTz now)
{
	if (!index_fetch_heap(scan, store->slot))
		return false;
	record_from_slot(&store->record, store->slot);
	return record_is_expired(&store->record, now) && store_try_delete(store);
}

/* Begin a scan of the entries from the cursor up to now */
static IndexScanDesc
begin_scan(KeyStore *store, Relation index, const PurgeCursor *cursor,
		   TimestampTz now)
{
	TimestampTz start =
		ItemPointerIsValid(&cursor->tid) ? cursor->purge_after : DT_NOBEGIN;
	ScanKeyData keys[2];
	IndexScanDesc scan;

	ScanKeyInit(&keys[0], 1, BTGreaterEqualStrategyNumber, F_TIMESTAMPTZ_GE,
				TimestampTzGetDatum(start));
	ScanKeyInit(&keys[1], 1, BTLessEqualStrategyNumber, F_TIMESTAMPTZ_LE,
				TimestampTzGetDatum(now));
	scan = compat_index_beginscan(store->table, index, SnapshotSelf, 2);
	scan->xs_want_itup = true;
	index_rescan(scan, keys, 2, NULL, 0);
	return scan;
}

/* Delete up to max_rows expired records; fewer means that none are left */
int64
purge_batch(KeyStore *store, PurgeCursor *cursor, int max_rows)
{
	TimestampTz now = GetCurrentTimestamp();
	MemoryContext per_row;
	Relation index;
	IndexScanDesc scan;
	int64 deleted = 0;

	if (!OidIsValid(store->shape.purge_index))
		refuse_table(store->table, "It has no index on purge_after.");

	index = index_open(store->shape.purge_index, AccessShareLock);
	scan = begin_scan(store, index, cursor, now);
	per_row = AllocSetContextCreate(CurrentMemoryContext, "idempotency purge",
									ALLOCSET_DEFAULT_SIZES);

	while (deleted < max_rows &&
		   index_getnext_tid(scan, ForwardScanDirection) != NULL)
	{
		MemoryContext caller;

		CHECK_FOR_INTERRUPTS();
		if (!advance(cursor, scan))
			continue;

		caller = MemoryContextSwitchTo(per_row);
		deleted += purge_entry(store, scan, now);
		MemoryContextSwitchTo(caller);
		MemoryContextReset(per_row);
	}

	MemoryContextDelete(per_row);
	index_endscan(scan);
	index_close(index, NoLock);
	CommandCounterIncrement();

	stats_report_purge(deleted, now);
	return deleted;
}

/* purge(max_rows) */
Datum
idempotency_purge(PG_FUNCTION_ARGS)
{
	int32 max_rows = DatumGetInt32(arg_required(fcinfo, 0, "max_rows"));
	PurgeCursor cursor = {0};
	KeyStore store;
	int64 deleted;

	if (max_rows <= 0)
		refuse(ERRCODE_INVALID_PARAMETER_VALUE,
			   errmsg("max_rows must be positive"));
	require_writable("purge");

	store_open(&store, RowExclusiveLock);
	deleted = purge_batch(&store, &cursor, max_rows);
	store_close(&store);

	PG_RETURN_INT64(deleted);
}
