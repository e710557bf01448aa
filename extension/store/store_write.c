/*
 * store_write.c
 *	  Inserting, replacing and deleting records.
 *
 * While the table is as installed, we write to the heap and its two indexes
 * directly.  Once someone has added an index, a trigger or a constraint, the
 * write goes to store_executor.c.
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/snapmgr.h"

#include "base/compat.h"
#include "store/store_internal.h"

/* Give a new row version its entries in the two indexes of a plain table */
static void
insert_index_entries(KeyStore *store, HeapTuple tuple, Datum *values,
					 bool *nulls, bool is_update)
{
	Relation purge_index =
		index_open(store->shape.purge_index, RowExclusiveLock);

	/* B-trees have no use for the IndexInfo. */
	index_insert(store->primary_key, &values[COL_SCOPE], &nulls[COL_SCOPE],
				 &tuple->t_self, store->table, UNIQUE_CHECK_YES, is_update,
				 NULL);
	index_insert(purge_index, &values[COL_PURGE_AFTER],
				 &nulls[COL_PURGE_AFTER], &tuple->t_self, store->table,
				 UNIQUE_CHECK_NO, is_update, NULL);
	index_close(purge_index, NoLock);
}

/* Insert a record, or replace the row last found, in a plain table */
static TM_Result
write_directly(KeyStore *store, CmdType command, const KeyRecord *record,
			   bool wait)
{
	Datum values[NUM_KEY_COLUMNS];
	bool nulls[NUM_KEY_COLUMNS];
	HeapTuple tuple;
	TM_Result result = TM_Ok;

	record_to_values(record, values, nulls);
	tuple = heap_form_tuple(RelationGetDescr(store->table), values, nulls);

	if (command == CMD_INSERT)
	{
		simple_heap_insert(store->table, tuple);
		remember_insert(store, &tuple->t_self);
	}
	else
	{
		CheckCmdReplicaIdentity(store->table, CMD_UPDATE);
		result = compat_heap_update(store->table, &store->slot->tts_tid, tuple,
									GetCurrentCommandId(true), wait);
	}

	if (result == TM_Ok && !HeapTupleIsHeapOnly(tuple))
		insert_index_entries(store, tuple, values, nulls,
							 command == CMD_UPDATE);
	heap_freetuple(tuple);
	return result;
}

/* Lock the row last found, but not any newer version of it */
static TM_Result
lock_row(KeyStore *store, LockTupleMode mode, LockWaitPolicy wait)
{
	/* Not the store's slot, which has to keep its record's page pinned. */
	TupleTableSlot *slot = table_slot_create(store->table, NULL);
	TM_FailureData failure;
	TM_Result result;

	result = table_tuple_lock(store->table, &store->slot->tts_tid, SnapshotAny,
							  slot, GetCurrentCommandId(true), mode, wait, 0,
							  &failure);
	ExecDropSingleTupleTableSlot(slot);
	return result;
}

/* Make a write visible, or say what kept the table access method from it */
static WriteResult
end_write(KeyStore *store, TM_Result result)
{
	switch (result)
	{
		case TM_Ok:
			store->written = true;
			CommandCounterIncrement();
			return WRITE_DONE;
		case TM_WouldBlock:
		case TM_BeingModified:
			return WRITE_BUSY;
		case TM_Updated:
		case TM_Deleted:
			return WRITE_STALE;
		default:
			elog(ERROR,
				 "unexpected result %d from changing an idempotency "
				 "record",
				 (int) result);
	}
}

/* Insert the record of a key that store_find_or_reserve() found absent */
void
store_insert(KeyStore *store, const KeyRecord *record)
{
	Assert(store->key_locked);

	if (store->shape.plain)
		write_directly(store, CMD_INSERT, record, false);
	else
		write_with_executor(store, CMD_INSERT, record);

	unlock_key(store);
	end_write(store, TM_Ok);
}

/*
 * Replace the row last found, provided that it is still the latest version.
 * This never waits: see store_wait_for_row().
 */
WriteResult
store_replace(KeyStore *store, const KeyRecord *record)
{
	TM_Result result = TM_BeingModified;

	/* Trying takes a transaction id, which a claim that loses must not do. */
	if (store->shape.plain &&
		TransactionIdIsValid(GetCurrentTransactionIdIfAny()))
		result = write_directly(store, CMD_UPDATE, record, false);

	/*
	 * Any lock stops that first try, even our own or a foreign key's.  An
	 * update that minds only real conflicts waits for them, and the executor's
	 * makes an error of them; holding the row's lock rules out both.
	 */
	if (result == TM_BeingModified)
	{
		result = lock_row(store, LockTupleNoKeyExclusive, LockWaitSkip);
		if (result == TM_Ok && store->shape.plain)
			result = write_directly(store, CMD_UPDATE, record, true);
		else if (result == TM_Ok)
			write_with_executor(store, CMD_UPDATE, record);
	}

	return end_write(store, result);
}

/*
 * After WRITE_BUSY, wait for whoever holds the row.  The caller must then
 * look the key up again, and read the clock again.
 */
void
store_wait_for_row(KeyStore *store)
{
	lock_row(store, LockTupleNoKeyExclusive, LockWaitBlock);
}

/* Delete the row last found, unless it is locked, changed or referenced */
bool
store_try_delete(KeyStore *store)
{
	TM_FailureData failure;

	if (store->shape.plain)
	{
		CheckCmdReplicaIdentity(store->table, CMD_DELETE);
		return table_tuple_delete(store->table, &store->slot->tts_tid,
								  GetCurrentCommandId(true), SnapshotAny,
								  InvalidSnapshot, false, &failure,
								  false) == TM_Ok;
	}

	/*
	 * Only the lock keeps new references out.  The look before it spares a row
	 * that stays referenced a lock in every round.
	 */
	if (row_is_referenced(store) ||
		lock_row(store, LockTupleExclusive, LockWaitSkip) != TM_Ok ||
		row_is_referenced(store))
		return false;
	write_with_executor(store, CMD_DELETE, NULL);

	/* A trigger may have kept the row. */
	return !table_tuple_satisfies_snapshot(store->table, store->slot,
										   SnapshotSelf);
}
