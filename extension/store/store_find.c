/*
 * store_find.c
 *	  Finding a key's record without waiting for anyone.
 *
 * We scan the primary key with a dirty snapshot.  That shows the latest
 * committed version at every isolation level, shows other transactions'
 * uncommitted claims, and takes no predicate locks, which would make unrelated
 * keys fail each other under SERIALIZABLE.
 *
 * What we find stays readable, toasted values included, for as long as the
 * caller's statement has a snapshot: whoever deletes it commits after that
 * snapshot was taken.
 */
#include "postgres.h"

#include "access/relscan.h"
#include "access/xact.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "storage/procarray.h"
#include "utils/fmgroids.h"
#include "utils/snapmgr.h"

#include "base/compat.h"
#include "base/refuse.h"
#include "store/store_internal.h"

/* The index entries of a key that led to no version */
typedef struct DeadEntries
{
	ItemPointerData *tids;
	Size room;
	Size count;
	Size sorted; /* this many are from earlier passes, and in order */
} DeadEntries;

/* What one pass over a key's index entries has met */
typedef struct Pass
{
	bool settled;				 /* the slot holds a row nobody is changing */
	ItemPointerData committed;	 /* a version that the writer is replacing */
	bool uncommitted;			 /* a version that the writer has made */
	pg_uuid_t uncommitted_token; /* the token of the latest such version */
	bool new_entries;			 /* dead entries that no earlier pass met */
} Pass;

/*
 * Where we last inserted a row.  An owner usually finishes in the transaction
 * that claimed, and can then skip the index.  This is only ever a short cut.
 */
static struct
{
	uint64 generation; /* of the table's shape */
	TransactionId xid;
	ItemPointerData tid;
} last_insert;

/* What a look shows of a key from inside its own run() */
static const Sighting at_work = {.ours = true, .being_acquired = true};

/* qsort and bsearch comparator */
static int
compare_tids(const void *a, const void *b)
{
	return ItemPointerCompare((ItemPointer) a, (ItemPointer) b);
}

/* Add a dead entry, unless an earlier pass met it; tell whether it was new */
static bool
remember_entry(DeadEntries *dead, ItemPointer tid)
{
	if (dead->sorted > 0 && bsearch(tid, dead->tids, dead->sorted,
									sizeof(ItemPointerData), compare_tids))
		return false;

	if (dead->count == dead->room)
	{
		dead->room = Max(2 * dead->room, 16);
		dead->tids = dead->tids
						 ? repalloc(dead->tids, dead->room * sizeof(*tid))
						 : palloc(dead->room * sizeof(*tid));
	}
	dead->tids[dead->count++] = *tid;
	return true;
}

/* Take note of the version that the dirty snapshot has just let through */
static void
note_version(KeyStore *store, const SnapshotData *dirty, Pass *pass)
{
	if (TransactionIdIsValid(dirty->xmin))
	{
		bool isnull;
		Datum token = slot_getattr(store->slot, COL_TOKEN + 1, &isnull);

		store->writer = dirty->xmin;
		pass->uncommitted = true;
		pass->uncommitted_token = *DatumGetUUIDP(token);
	}
	else if (TransactionIdIsValid(dirty->xmax))
	{
		store->writer = dirty->xmax;
		pass->committed = store->slot->tts_tid;
	}
	else
	{
		store->writer = InvalidTransactionId;
		pass->settled = true;
	}
}

/* Visit the key's versions, until one turns up that nobody is changing */
static Pass
scan_once(KeyStore *store, IndexScanDesc scan, DeadEntries *entries)
{
	Pass pass = {0};
	ItemPointer tid;

	store->writer = InvalidTransactionId;
	while ((tid = index_getnext_tid(scan, ForwardScanDirection)) != NULL)
	{
		ItemPointerData entry = *tid;
		bool dead = true;

		while (index_fetch_heap(scan, store->slot))
		{
			dead = false;
			note_version(store, scan->xs_snapshot, &pass);
			if (pass.settled)
				return pass;
			if (!scan->xs_heap_continue)
				break;
		}
		if (dead && remember_entry(entries, &entry))
			pass.new_entries = true;
	}
	return pass;
}

/*
 * Whether a pass may have missed the committed version.
 *
 * The scan reads index entries first and their rows afterwards.  An update
 * that commits in between kills the version we were about to read, and its
 * successor's entry is not among those we have.  Entries that were already
 * dead in an earlier pass cannot have hidden anything from this one.
 */
static bool
may_have_missed(const KeyStore *store, const Pass *pass)
{
	if (pass->settled || ItemPointerIsValid(&pass->committed))
		return false;
	if (pass->uncommitted)
		return !TransactionIdIsInProgress(store->writer);
	return pass->new_entries;
}

/* Scan for a key until the result can be trusted */
static Pass
scan_key(KeyStore *store, text *scope, text *key)
{
	SnapshotData dirty;
	ScanKeyData keys[2];
	IndexScanDesc scan;
	DeadEntries entries = {0};
	Pass pass;

	InitDirtySnapshot(dirty);
	ScanKeyInit(&keys[0], 1, BTEqualStrategyNumber, F_TEXTEQ,
				PointerGetDatum(scope));
	ScanKeyInit(&keys[1], 2, BTEqualStrategyNumber, F_TEXTEQ,
				PointerGetDatum(key));
	scan = compat_index_beginscan(store->table, store->primary_key, &dirty, 2);

	for (;;)
	{
		CHECK_FOR_INTERRUPTS();
		index_rescan(scan, keys, 2, NULL, 0);
		pass = scan_once(store, scan, &entries);
		if (!may_have_missed(store, &pass))
			break;

		if (entries.count > 1)
			qsort(entries.tids, entries.count, sizeof(ItemPointerData),
				  compare_tids);
		entries.sorted = entries.count;
	}

	index_endscan(scan);
	if (entries.tids != NULL)
		pfree(entries.tids);
	return pass;
}

/* Whether this transaction wrote the row in the slot */
static bool
row_is_ours(TupleTableSlot *slot)
{
	HeapTuple tuple = ExecFetchSlotHeapTuple(slot, false, NULL);

	return TransactionIdIsCurrentTransactionId(
		HeapTupleHeaderGetXmin(tuple->t_data));
}

/* What the table shows of a key */
static Sighting
find_row(KeyStore *store, text *scope, text *key)
{
	Pass pass = scan_key(store, scope, key);
	Sighting seen = {0};

	if (!pass.settled)
	{
		if (!ItemPointerIsValid(&pass.committed))
		{
			seen.being_acquired = pass.uncommitted;
			return seen;
		}
		if (!table_tuple_fetch_row_version(store->table, &pass.committed,
										   SnapshotAny, store->slot))
			elog(ERROR, "could not fetch idempotency record again");
		seen.being_changed = true;
	}

	seen.record = store_record(store);
	seen.ours = row_is_ours(store->slot);
	seen.being_acquired =
		seen.being_changed && pass.uncommitted &&
		!record_has_token(seen.record, &pass.uncommitted_token);
	return seen;
}

/* Look a key up */
Sighting
store_find(KeyStore *store, text *scope, text *key)
{
	Sighting seen;
	bool locked;

	if (key_is_at_work(scope, key))
		return at_work;

	/* In this order, because the lock is released only once the row is in. */
	locked = key_is_locked_elsewhere(scope, key);
	seen = find_row(store, scope, key);
	if (seen.record == NULL && locked)
		seen.being_acquired = true;
	return seen;
}

/* Look a key up and, if it is absent, keep others from inserting it */
Sighting
store_find_or_reserve(KeyStore *store, text *scope, text *key)
{
	Sighting seen;

	if (key_is_at_work(scope, key))
		return at_work;

	try_lock_key(store, scope, key);
	seen = find_row(store, scope, key);

	if (seen.record != NULL || seen.being_acquired)
		unlock_key(store);
	else if (!store->key_locked)
		seen.being_acquired = true;
	return seen;
}

/* Note where this transaction has just inserted a row */
void
remember_insert(const KeyStore *store, ItemPointer tid)
{
	last_insert.generation = store->shape.generation;
	last_insert.xid = GetCurrentTransactionId();
	last_insert.tid = *tid;
}

/*
 * Find the key if it is the last that this transaction inserted.  No other
 * can have changed that row, and its TID holds unless the table was rewritten.
 */
static bool
find_last_insert(KeyStore *store, text *scope, text *key)
{
	ItemPointerData tid = last_insert.tid;
	IndexFetchTableData *fetch;
	bool call_again = false;
	bool found;

	if (last_insert.generation != store->shape.generation ||
		!TransactionIdIsCurrentTransactionId(last_insert.xid))
		return false;

	/* As from an index: follow HOT updates, and prune to make room for one. */
	fetch = table_index_fetch_begin(store->table);
	found = table_index_fetch_tuple(fetch, &tid, SnapshotSelf, store->slot,
									&call_again, NULL);
	table_index_fetch_end(fetch);
	if (!found)
		return false;

	record_from_slot(&store->record, store->slot);
	return same_bytes(store->record.key, key) &&
		   same_bytes(store->record.scope, scope);
}

/* Look a key up, once no other transaction is changing it */
Sighting
store_find_settled(KeyStore *store, text *scope, text *key)
{
	if (key_is_at_work(scope, key))
		return at_work;
	if (find_last_insert(store, scope, key))
		return (Sighting){.record = &store->record, .ours = true};

	for (;;)
	{
		Sighting seen = find_row(store, scope, key);

		if (!TransactionIdIsValid(store->writer))
			return seen;

		ExecClearTuple(store->slot);
		XactLockTableWait(store->writer, NULL, NULL, XLTW_None);
	}
}

/*
 * Refuse to build on a row that the transaction's snapshot cannot see: it
 * would not see the work of the attempt that wrote the row, either.
 */
void
store_require_visible(KeyStore *store, const Sighting *seen)
{
	if (IsolationUsesXactSnapshot() && !seen->ours &&
		!table_tuple_satisfies_snapshot(store->table, store->slot,
										GetTransactionSnapshot()))
		refuse(ERRCODE_T_R_SERIALIZATION_FAILURE,
			   errmsg("could not serialize access due to concurrent update"),
			   errdetail("The idempotency record changed after this "
						 "transaction's snapshot was taken."));
}
