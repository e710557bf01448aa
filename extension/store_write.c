/*
 * store_write.c
 *	  Inserting, replacing and deleting records.
 *
 * While the table is as installed, we write to the heap and its two indexes
 * directly.  Once someone has added an index, a trigger or a constraint, we go
 * through the executor's routines for logical replication, which honour them
 * at the price of an executor state for each write.
 */
#include "postgres.h"

#include "access/xact.h"
#include "commands/trigger.h"
#include "utils/snapmgr.h"

#include "compat.h"
#include "store.h"

/* Write one row through the executor; an existing one must be locked */
static void
write_with_executor(KeyStore *store, CmdType command, const KeyRecord *record)
{
	EState *estate = CreateExecutorState();
	MemoryContext caller = MemoryContextSwitchTo(estate->es_query_cxt);
	RangeTblEntry *entry = makeNode(RangeTblEntry);
	ResultRelInfo *target = makeNode(ResultRelInfo);
	TupleTableSlot *slot;
	EPQState epq;

	entry->rtekind = RTE_RELATION;
	entry->relid = RelationGetRelid(store->table);
	entry->relkind = RELKIND_RELATION;
	entry->rellockmode = RowExclusiveLock;
	compat_init_range_table(estate, entry);
	ExecInitResultRelation(estate, target, 1);
	estate->es_output_cid = GetCurrentCommandId(true);
	estate->es_snapshot = GetActiveSnapshot();
	ExecOpenIndices(target, false);
	compat_init_epq(&epq, estate);

	slot = ExecInitExtraTupleSlot(estate, RelationGetDescr(store->table),
								  &TTSOpsVirtual);
	ExecStoreAllNullTuple(slot);
	if (record != NULL)
		record_to_values(record, slot->tts_values, slot->tts_isnull);

	AfterTriggerBeginQuery();
	if (command == CMD_INSERT)
		ExecSimpleRelationInsert(target, estate, slot);
	else if (command == CMD_UPDATE)
		ExecSimpleRelationUpdate(target, estate, &epq, store->slot, slot);
	else
		ExecSimpleRelationDelete(target, estate, &epq, store->slot);

	/* Answering as if the row were written would break every promise. */
	if (record != NULL && !ItemPointerIsValid(&slot->tts_tid))
		refuse_table(store->table, "A trigger has cancelled a write to it.");

	store_unlock_key(store);
	AfterTriggerEndQuery(estate);

	EvalPlanQualEnd(&epq);
	ExecResetTupleTable(estate->es_tupleTable, false);
	ExecCloseResultRelations(estate);
	ExecCloseRangeTableRelations(estate);
	MemoryContextSwitchTo(caller);
	FreeExecutorState(estate);
}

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
		store_remember_insert(store, &tuple->t_self);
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

	store->wanted_lock = mode;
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

	store_unlock_key(store);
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

/* Delete the row last found, in a plain table */
static TM_Result
delete_directly(KeyStore *store, bool wait)
{
	TM_FailureData failure;

	CheckCmdReplicaIdentity(store->table, CMD_DELETE);
	return table_tuple_delete(store->table, &store->slot->tts_tid,
							  GetCurrentCommandId(true), SnapshotAny,
							  InvalidSnapshot, wait, &failure, false);
}

/* Delete the row last found, which is locked; false if a trigger kept it */
static bool
delete_locked(KeyStore *store)
{
	if (store->shape.plain)
		return delete_directly(store, true) == TM_Ok;

	write_with_executor(store, CMD_DELETE, NULL);
	return !table_tuple_satisfies_snapshot(store->table, store->slot,
										   SnapshotSelf);
}

/* Delete the row last found, on the same terms as store_replace() */
WriteResult
store_delete(KeyStore *store)
{
	TM_Result result = lock_row(store, LockTupleExclusive, LockWaitSkip);

	if (result == TM_Ok && !delete_locked(store))
		refuse_table(store->table, "A trigger has cancelled a write to it.");

	return end_write(store, result);
}

/*
 * After WRITE_BUSY, wait for whoever holds the row.  The caller must then
 * look the key up again, and read the clock again.
 */
void
store_wait_for_row(KeyStore *store)
{
	lock_row(store, store->wanted_lock, LockWaitBlock);
}

/* Delete the row last found, unless anything stands in the way */
bool
store_try_delete(KeyStore *store)
{
	if (store->shape.plain)
		return delete_directly(store, false) == TM_Ok;

	return lock_row(store, LockTupleExclusive, LockWaitSkip) == TM_Ok &&
		   delete_locked(store);
}
