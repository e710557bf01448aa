/*
 * dispatch.c
 *	  What the launcher shares with its workers, and with the view "health".
 */
#include "postgres.h"

#include "miscadmin.h"
#include "port/atomics.h"
#include "storage/ipc.h"
#include "storage/shmem.h"

#include "worker/dispatch.h"

typedef struct Dispatch
{
	bool launcher_refused;

	/* Where a worker left rows to delete.  There is one worker at a time. */
	pg_atomic_uint32 backlog_database;
} Dispatch;

/* NULL without preloading */
static Dispatch *dispatch = NULL;

/* The postmaster learns this before there is any shared memory */
static bool launcher_refused = false;

/* Reserve the memory */
void
dispatch_request_memory(void)
{
	RequestAddinShmemSpace(sizeof(Dispatch));
}

/* Create the shared state, or find it */
void
dispatch_attach_memory(void)
{
	bool found;

	dispatch =
		ShmemInitStruct("pg_idempotency dispatch", sizeof(Dispatch), &found);
	if (found)
		return;
	dispatch->launcher_refused = launcher_refused;
	pg_atomic_init_u32(&dispatch->backlog_database, InvalidOid);
}

/* Note that the postmaster has no slot for the launcher */
void
dispatch_report_refusal(void)
{
	launcher_refused = true;
}

/* Whether the library is preloaded, and yet nothing will purge */
bool
dispatch_lacks_launcher(void)
{
	return dispatch != NULL && dispatch->launcher_refused;
}

/* Ask the launcher to send another worker to this database without a pause */
void
dispatch_report_backlog(void)
{
	pg_atomic_write_u32(&dispatch->backlog_database, MyDatabaseId);
}

/* Whether the worker that just left a database asked that; says so once */
bool
dispatch_take_backlog(Oid database)
{
	return pg_atomic_exchange_u32(&dispatch->backlog_database, InvalidOid) ==
		   database;
}
