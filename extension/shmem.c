/*
 * shmem.c
 *	  The hooks that give the counters and the launcher their shared memory.
 *
 * In an EXEC_BACKEND build every new process runs the start-up hook, and none
 * runs the request hook.  So what the postmaster alone knows is put into
 * shared memory when that is created, and only read from there afterwards.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "storage/ipc.h"
#include "storage/lwlock.h"

#include "base/compat.h"
#include "shmem.h"
#include "stats/stats.h"
#include "worker/dispatch.h"

static shmem_startup_hook_type previous_startup_hook = NULL;
#if HAVE_SHMEM_REQUEST_HOOK
static shmem_request_hook_type previous_request_hook = NULL;
#endif

/* Reserve the memory */
static void
request_memory(void)
{
#if HAVE_SHMEM_REQUEST_HOOK
	if (previous_request_hook)
		previous_request_hook();
#endif
	stats_request_memory();
	dispatch_request_memory();
}

/* Create what lives in it, or find that */
static void
attach_memory(void)
{
	if (previous_startup_hook)
		previous_startup_hook();

	LWLockAcquire(AddinShmemInitLock, LW_EXCLUSIVE);
	stats_attach_memory();
	dispatch_attach_memory();
	LWLockRelease(AddinShmemInitLock);
}

/* Call this while being preloaded */
void
shmem_install_hooks(void)
{
#if HAVE_SHMEM_REQUEST_HOOK
	previous_request_hook = shmem_request_hook;
	shmem_request_hook = request_memory;
#else
	request_memory();
#endif
	previous_startup_hook = shmem_startup_hook;
	shmem_startup_hook = attach_memory;
}
