/*
 * new_backend.c
 *		Loading this does what a new backend of an EXEC_BACKEND build does: it
 *		runs the start-up hook, knowing nothing of the postmaster's requests.
 */
#include "postgres.h"

#include "fmgr.h"
#include "storage/ipc.h"
#include "storage/lwlock.h"

PG_MODULE_MAGIC;

PGDLLEXPORT void _PG_init(void);

void
_PG_init(void)
{
	NamedLWLockTrancheRequests = 0;
	shmem_startup_hook();
}
