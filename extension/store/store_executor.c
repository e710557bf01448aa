/*
 * store_executor.c
 *	  Honouring the indexes, triggers and constraints that users have added.
 *
 * We go through the executor's routines for logical replication, at the price
 * of an executor state for each write.
 */
#include "postgres.h"

#include "access/sysattr.h"
#include "access/xact.h"
#include "catalog/pg_trigger.h"
#include "commands/trigger.h"
#include "utils/builtins.h"
#include "utils/datum.h"
#include "utils/fmgroids.h"
#include "utils/snapmgr.h"

#include "base/compat.h"
#include "store/store_internal.h"

/* Refuse a row trigger that needs a transition table: those routines make none
 */
static void
refuse_transition_tables(Relation table, CmdType command)
{
	const TriggerDesc *triggers = table->trigdesc;
	int event = command == CMD_INSERT	? TRIGGER_TYPE_INSERT
				: command == CMD_UPDATE ? TRIGGER_TYPE_UPDATE
										: TRIGGER_TYPE_DELETE;

	for (int i = 0; triggers != NULL && i < triggers->numtriggers; i++)
	{
		const Trigger *trigger = &triggers->triggers[i];

		if ((trigger->tgoldtable != NULL || trigger->tgnewtable != NULL) &&
			TRIGGER_FOR_ROW(trigger->tgtype) && (trigger->tgtype & event) &&
			trigger->tgenabled != TRIGGER_DISABLED)
			refuse_table(table,
						 "Row trigger \"%s\" has a REFERENCING clause; it can "
						 "use only OLD and NEW.",
						 trigger->tgname);
	}
}

/* The columns in which a new version differs from the row last found */
static Bitmapset *
changed_columns(KeyStore *store, const Datum *values, const bool *nulls)
{
	TupleTableSlot *old = store->slot;
	Bitmapset *changed = NULL;

	slot_getsomeattrs(old, NUM_KEY_COLUMNS);
	for (int i = 0; i < NUM_KEY_COLUMNS; i++)
	{
		Form_pg_attribute column = TupleDescAttr(old->tts_tupleDescriptor, i);

		if (nulls[i] != old->tts_isnull[i] ||
			(!nulls[i] && values[i] != old->tts_values[i] &&
			 !datum_image_eq(values[i], old->tts_values[i], column->attbyval,
							 column->attlen)))
			changed = bms_add_member(
				changed, column->attnum - FirstLowInvalidHeapAttributeNumber);
	}
	return changed;
}

/* Write one row through the executor; an existing one must be locked */
void
write_with_executor(KeyStore *store, CmdType command, const KeyRecord *record)
{
	EState *estate = CreateExecutorState();
	MemoryContext caller = MemoryContextSwitchTo(estate->es_query_cxt);
	RangeTblEntry *entry = makeNode(RangeTblEntry);
	ResultRelInfo *target = makeNode(ResultRelInfo);
	TupleTableSlot *slot;
	EPQState epq;
	Datum values[NUM_KEY_COLUMNS];
	bool nulls[NUM_KEY_COLUMNS];

	refuse_transition_tables(store->table, command);
	if (record != NULL)
		record_to_values(record, values, nulls);

	entry->rtekind = RTE_RELATION;
	entry->relid = RelationGetRelid(store->table);
	entry->relkind = RELKIND_RELATION;
	entry->rellockmode = RowExclusiveLock;
	compat_init_range_table(
		estate, entry,
		command == CMD_UPDATE ? changed_columns(store, values, nulls) : NULL);
	ExecInitResultRelation(estate, target, 1);
	estate->es_output_cid = GetCurrentCommandId(true);
	estate->es_snapshot = GetActiveSnapshot();
	ExecOpenIndices(target, false);
	compat_init_epq(&epq, estate);

	slot = ExecInitExtraTupleSlot(estate, RelationGetDescr(store->table),
								  &TTSOpsVirtual);
	ExecStoreAllNullTuple(slot);
	if (record != NULL)
	{
		memcpy(slot->tts_values, values, sizeof(values));
		memcpy(slot->tts_isnull, nulls, sizeof(nulls));
	}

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

	unlock_key(store);
	AfterTriggerEndQuery(estate);

	EvalPlanQualEnd(&epq);
	ExecResetTupleTable(estate->es_tupleTable, false);
	ExecCloseResultRelations(estate);
	ExecCloseRangeTableRelations(estate);
	MemoryContextSwitchTo(caller);
	FreeExecutorState(estate);
}

/*
 * Whether a foreign key, given by its trigger on our table, references the row
 * last found.  The server's own check knows the operators, the partitions and
 * whose rights to use, but answers only by raising an error.
 */
static bool
is_referenced_through(KeyStore *store, Trigger *trigger)
{
	TriggerData call = {.type = T_TriggerData,
						.tg_event = TRIGGER_EVENT_DELETE | TRIGGER_EVENT_ROW |
									TRIGGER_EVENT_AFTER,
						.tg_relation = store->table,
						.tg_trigger = trigger,
						.tg_trigslot = store->slot};
	MemoryContext caller = CurrentMemoryContext;
	ResourceOwner owner = CurrentResourceOwner;
	ErrorData *volatile error = NULL;
	LOCAL_FCINFO(fcinfo, 0);

	InitFunctionCallInfoData(*fcinfo, NULL, 0, InvalidOid, (Node *) &call,
							 NULL);
	BeginInternalSubTransaction(NULL);
	PG_TRY();
	{
		(void) RI_FKey_restrict_del(fcinfo);
	}
	PG_CATCH();
	{
		MemoryContextSwitchTo(caller);
		error = CopyErrorData();
		FlushErrorState();
	}
	PG_END_TRY();
	RollbackAndReleaseCurrentSubTransaction();
	MemoryContextSwitchTo(caller);
	CurrentResourceOwner = owner;

	if (error != NULL && error->sqlerrcode != ERRCODE_FOREIGN_KEY_VIOLATION &&
		error->sqlerrcode != ERRCODE_RESTRICT_VIOLATION)
		ReThrowError(error);
	return error != NULL;
}

/* Whether a foreign key would refuse the deletion of the row last found */
bool
row_is_referenced(KeyStore *store)
{
	/* An invalidation could rebuild the table's own list under us. */
	const TriggerDesc *triggers = CopyTriggerDesc(store->table->trigdesc);

	for (int i = 0; triggers != NULL && i < triggers->numtriggers; i++)
	{
		Trigger *trigger = &triggers->triggers[i];

		if ((trigger->tgfoid == F_RI_FKEY_NOACTION_DEL ||
			 trigger->tgfoid == F_RI_FKEY_RESTRICT_DEL) &&
			trigger->tgenabled != TRIGGER_DISABLED &&
			is_referenced_through(store, trigger))
			return true;
	}
	return false;
}
