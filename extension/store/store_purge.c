/*
 * store_purge.c
 *	  Walking through the records that may have expired, earliest first.
 */
#include "postgres.h"

#include "access/relscan.h"
#include "miscadmin.h"
#include "utils/catcache.h"
#include "utils/fmgroids.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"
#include "utils/timestamp.h"

#include "base/compat.h"
#include "store/store.h"

/* Whether a logical subscription feeds the table */
bool
store_is_subscriber(const KeyStore *store)
{
	CatCList *subscriptions = SearchSysCacheList1(
		SUBSCRIPTIONRELMAP, ObjectIdGetDatum(RelationGetRelid(store->table)));
	bool found = subscriptions->n_members > 0;

	ReleaseSysCacheList(subscriptions);
	return found;
}

/* Begin a walk from the cursor to the last record that is due by now */
void
store_begin_walk(KeyStore *store, PurgeCursor *cursor, TimestampTz now)
{
	TimestampTz start =
		ItemPointerIsValid(&cursor->tid) ? cursor->purge_after : DT_NOBEGIN;
	ScanKeyData keys[2];
	Relation index;

	if (!OidIsValid(store->shape.purge_index))
		refuse_table(store->table, "It has no index on purge_after.");
	index = index_open(store->shape.purge_index, AccessShareLock);

	ScanKeyInit(&keys[0], 1, BTGreaterEqualStrategyNumber, F_TIMESTAMPTZ_GE,
				TimestampTzGetDatum(start));
	ScanKeyInit(&keys[1], 1, BTLessEqualStrategyNumber, F_TIMESTAMPTZ_LE,
				TimestampTzGetDatum(now));
	store->walk = compat_index_beginscan(store->table, index, SnapshotSelf, 2);
	store->walk->xs_want_itup = true;
	index_rescan(store->walk, keys, 2, NULL, 0);
	store->cursor = cursor;
}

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

/* Step to the next row, which becomes the one last found; false at the end */
bool
store_walk(KeyStore *store)
{
	while (index_getnext_tid(store->walk, ForwardScanDirection) != NULL)
	{
		CHECK_FOR_INTERRUPTS();
		if (advance(store->cursor, store->walk) &&
			index_fetch_heap(store->walk, store->slot))
			return true;
	}
	return false;
}

/* End the walk */
void
store_end_walk(KeyStore *store)
{
	Relation index = store->walk->indexRelation;

	index_endscan(store->walk);
	index_close(index, NoLock);
}
