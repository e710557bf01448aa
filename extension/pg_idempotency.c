/*
 * pg_idempotency.c
 *	  One owner and one recorded result for each request key.
 *
 * A call passes through three layers.  The entry points (calls/) check
 * arguments and raise errors.  The state machine (machine/) turns a record, a
 * request and the time into a decision.  The store (store/) reads and writes
 * the table without the planner.  It writes through the executor only if a
 * user has added an index, a trigger or a constraint.
 * docs/architecture.md explains the protocol between backends.
 */
#include "postgres.h"

#include "fmgr.h"
#include "miscadmin.h"

#include "base/settings.h"
#include "shmem.h"
#include "worker/worker.h"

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
