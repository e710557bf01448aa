/*
 * pg_idempotency.c
 *	  One owner and one recorded result for each request key.
 *
 * A call passes through three layers.  The entry points (claim.c, owner.c)
 * check arguments and raise errors.  The state machine (machine.c) turns a
 * record, a request and the time into a decision.  The store (store*.c) reads
 * and writes the table without the planner, and without the executor too,
 * until a user adds an index, a trigger or a constraint to it.
 * docs/architecture.md explains the protocol between backends.
 */
#include "postgres.h"

#include "fmgr.h"
#include "miscadmin.h"

#include "settings.h"
#include "shmem.h"
#include "worker.h"

PG_MODULE_MAGIC;

PGDLLEXPORT void _PG_init(void);

/* Define the settings and, if preloaded, set up what needs the postmaster */
void
_PG_init(void)
{
	settings_define();

	if (!process_shared_preload_libraries_in_progress)
		return;

	shmem_install_hooks();
	launcher_register();
}
