/*
 * store.c
 *	  Opening and closing the table.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/xact.h"
#include "miscadmin.h"
#include "storage/latch.h"
#include "utils/wait_event.h"

#include "base/compat.h"
#include "base/refuse.h"
#include "store/store_internal.h"

/* Lock and open the table and its primary key; false if there is none */
static bool
attach(KeyStore *store)
{
	MemoryContext caller;

	store->table = shape_open_keys(store->mode, &store->shape);
	if (store->table == NULL)
		return false;
	store->primary_key = index_open(store->shape.primary_key, store->mode);
	store->written = false;

	caller = MemoryContextSwitchTo(store->memory);
	store->slot = table_slot_create(store->table, NULL);
	MemoryContextSwitchTo(caller);

	/* What the calling statement has written must count as earlier. */
	if (store->mode != AccessShareLock)
		CommandCounterIncrement();
	return true;
}

/* Undo attach(), releasing that lock on the table and its primary key */
static void
detach(KeyStore *store, LOCKMODE mode)
{
	ExecDropSingleTupleTableSlot(store->slot);
	index_close(store->primary_key, mode);
	table_close(store->table, mode);
}

/* Raise an error unless the table was there */
static void
require_table(bool found)
{
	if (!found)
		refuse(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
			   errmsg("table \"%s.idempotency_keys\" of extension "
					  "pg_idempotency does not exist",
					  IDEM_SCHEMA),
			   errhint("If it was renamed or removed from the extension, undo "
					   "that."));
}

/* Open the table, and keep it locked until the transaction ends */
bool
store_open_if_installed(KeyStore *store, LOCKMODE mode)
{
	store->memory = CurrentMemoryContext;
	store->mode = mode;
	store->key_locked = false;
	return attach(store);
}

/* The same, for callers that need the table to be there */
void
store_open(KeyStore *store, LOCKMODE mode)
{
	require_table(store_open_if_installed(store, mode));
}

/* Close the table; any record found in it can no longer be used */
void
store_close(KeyStore *store)
{
	unlock_key(store);
	detach(store, NoLock);
}

/*
 * Sleep, and lose the record last found.
 *
 * Whoever queued for the table behind us would hold up the very owner that we
 * are waiting for, so we give our lock back unless we have written under it.
 */
void
store_sleep(KeyStore *store, long milliseconds)
{
	unlock_key(store);
	detach(store, store->written ? NoLock : store->mode);

	(void) WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH,
					 milliseconds, PG_WAIT_EXTENSION);
	ResetLatch(MyLatch);
	CHECK_FOR_INTERRUPTS();

	require_table(attach(store));
}

/*
 * Call a function while the key, which we have reserved or written, counts as
 * being acquired to everyone, that function included.
 *
 * It may do anything to the table, so we close that meanwhile and examine it
 * afresh.  The record last found is lost.
 */
void
store_hold_key(KeyStore *store, text *scope, text *key, void (*work)(void *),
			   void *argument)
{
	detach(store, NoLock);
	work_on_key(scope, key, work, argument);
	require_table(attach(store));
}

/* The role that owns the table */
Oid
store_owner(const KeyStore *store)
{
	return RelationGetForm(store->table)->relowner;
}

/* Read the row last found */
const KeyRecord *
store_record(KeyStore *store)
{
	record_from_slot(&store->record, store->slot);
	return &store->record;
}
