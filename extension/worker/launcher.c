/*
 * launcher.c
 *	  The process that sends a purge worker to each database in turn.
 *
 * A process can connect to one database only, and a permanent connection
 * would stand in the way of DROP DATABASE.  So the launcher connects to none.
 * It reads pg_database, and starts one short-lived worker at a time: the
 * purge needs two worker slots, however many databases there are.
 *
 * Every idempotency.purge_interval a round begins, and all databases become
 * pending.  The launcher makes passes over them until none is left.  A
 * database stays pending while it has a backlog or cannot be visited yet, so
 * a backlog is drained without a pause, and yet holds up the others for no
 * longer than one visit's time budget.
 */
#include "postgres.h"

#include "access/heapam.h"
#include "access/htup_details.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "catalog/pg_database.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "postmaster/bgworker_internals.h"
#include "postmaster/interrupt.h"
#include "storage/ipc.h"
#include "storage/latch.h"
#include "tcop/tcopprot.h"
#include "utils/guc.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "base/settings.h"
#include "stats/stats.h"
#include "worker/dispatch.h"
#include "worker/worker.h"

/* How soon the postmaster replaces a launcher that was terminated. */
#define RESTART_SECONDS 5

/* How soon to try again when no pending database could be visited. */
#define RETRY_MS 1000

/* The least time between two warnings about worker slots. */
#define WARNING_INTERVAL_MS (60 * 1000)

/* With the purge off, rounds still free the counters of dropped databases. */
#define IDLE_ROUND_SECONDS 60

typedef enum Visit
{
	VISIT_DONE,		/* nothing more to do until the next round */
	VISIT_BACKLOG,	/* the worker left expired records behind */
	VISIT_POSTPONED /* no worker could be sent just now */
} Visit;

/* Fill in what the launcher's and the workers' registrations have in common.
 */
static void
describe_process(BackgroundWorker *process, const char *type,
				 const char *function)
{
	memset(process, 0, sizeof(*process));
	process->bgw_flags =
		BGWORKER_SHMEM_ACCESS | BGWORKER_BACKEND_DATABASE_CONNECTION;
	/* On a standby, this means at promotion. */
	process->bgw_start_time = BgWorkerStart_RecoveryFinished;
	strlcpy(process->bgw_library_name, "pg_idempotency",
			sizeof(process->bgw_library_name));
	strlcpy(process->bgw_function_name, function, BGW_MAXLEN);
	strlcpy(process->bgw_type, type, BGW_MAXLEN);
	strlcpy(process->bgw_name, type, BGW_MAXLEN);
}

/* Have the postmaster run the launcher.  Call this while being preloaded. */
void
launcher_register(void)
{
	BackgroundWorker launcher;
	const void *newest = BackgroundWorkerList.head.next;

	/* pg_upgrade copies files, and counts on nobody writing to them. */
	if (IsBinaryUpgrade)
		return;

	describe_process(&launcher, "pg_idempotency launcher",
					 "idempotency_launcher_main");
	launcher.bgw_restart_time = RESTART_SECONDS;
	RegisterBackgroundWorker(&launcher);

	/* A refusal is only logged, and shows in the list being as it was. */
	if (BackgroundWorkerList.head.next == newest)
		dispatch_report_refusal();
}

/* List the OIDs of all databases, or of those that accept connections. */
static List *
list_databases(bool connectable_only)
{
	MemoryContext caller_context = CurrentMemoryContext;
	List *databases = NIL;
	Relation catalog;
	TableScanDesc scan;
	HeapTuple tuple;

	StartTransactionCommand();
	catalog = table_open(DatabaseRelationId, AccessShareLock);
	scan = table_beginscan_catalog(catalog, 0, NULL);

	while ((tuple = heap_getnext(scan, ForwardScanDirection)) != NULL)
	{
		Form_pg_database database = (Form_pg_database) GETSTRUCT(tuple);
		MemoryContext scan_context;

		/* An interrupted DROP DATABASE leaves an invalid one behind. */
		if (connectable_only &&
			(!database->datallowconn || database_is_invalid_form(database)))
			continue;

		scan_context = MemoryContextSwitchTo(caller_context);
		databases = lappend_oid(databases, database->oid);
		MemoryContextSwitchTo(scan_context);
	}

	table_endscan(scan);
	table_close(catalog, AccessShareLock);
	CommitTransactionCommand();
	MemoryContextSwitchTo(caller_context);

	return databases;
}

/* Would a worker be let into this database? */
static bool
is_connectable(Oid database)
{
	List *databases = list_databases(true);
	bool found = list_member_oid(databases, database);

	list_free(databases);
	return found;
}

/* Say that the purge is held up, without filling the log. */
static void
warn_of_no_slot(void)
{
	static TimestampTz last_warning = 0;
	TimestampTz now = GetCurrentTimestamp();

	if (!TimestampDifferenceExceeds(last_warning, now, WARNING_INTERVAL_MS))
		return;
	last_warning = now;

	ereport(
		WARNING,
		(errcode(ERRCODE_CONFIGURATION_LIMIT_EXCEEDED),
		 errmsg(
			 "no background worker slot is free for the purge of idempotency keys"),
		 errdetail("Expired records are kept until one is."),
		 errhint("You might need to increase \"max_worker_processes\".")));
}

/* Take the worker down with the launcher, whose successor starts its own. */
static void
terminate_worker(int code, Datum handle)
{
	TerminateBackgroundWorker(
		(BackgroundWorkerHandle *) DatumGetPointer(handle));
}

/* Run a worker in a database to its end; false if there is no slot for it. */
static bool
run_worker(Oid database)
{
	BackgroundWorker worker;
	BackgroundWorkerHandle *handle;

	describe_process(&worker, "pg_idempotency worker",
					 "idempotency_worker_main");
	worker.bgw_restart_time = BGW_NEVER_RESTART;
	worker.bgw_main_arg = ObjectIdGetDatum(database);
	worker.bgw_notify_pid = MyProcPid;

	if (!RegisterDynamicBackgroundWorker(&worker, &handle))
		return false;

	before_shmem_exit(terminate_worker, PointerGetDatum(handle));
	if (WaitForBackgroundWorkerShutdown(handle) == BGWH_POSTMASTER_DIED)
		proc_exit(1);
	cancel_before_shmem_exit(terminate_worker, PointerGetDatum(handle));

	pfree(handle);
	return true;
}

/* Purge one database, if that is possible now. */
static Visit
visit_database(Oid database)
{
	/*
	 * The worker would queue behind the command, and every other database
	 * behind the worker.  Copying a template can take hours.
	 */
	if (database_is_wanted_alone(database))
		return VISIT_POSTPONED;

	/* It may have been dropped or closed since the round began. */
	if (!is_connectable(database))
		return VISIT_DONE;

	if (!run_worker(database))
	{
		warn_of_no_slot();
		return VISIT_POSTPONED;
	}

	return dispatch_take_backlog(database) ? VISIT_BACKLOG : VISIT_DONE;
}

/* Act on the signals that have arrived. */
static void
handle_signals(void)
{
	CHECK_FOR_INTERRUPTS();

	if (ConfigReloadPending)
	{
		ConfigReloadPending = false;
		ProcessConfigFile(PGC_SIGHUP);
	}
}

/*
 * Visit each pending database once, and take those that are done off the
 * list.  Returns whether one of the rest has a backlog.
 */
static bool
make_pass(List **pending)
{
	bool backlog = false;
	ListCell *cell;

	foreach(cell, *pending)
	{
		Visit visit = VISIT_DONE;

		handle_signals();
		if (idem_purge_interval > 0)
			visit = visit_database(lfirst_oid(cell));

		if (visit == VISIT_DONE)
			*pending = foreach_delete_current(*pending, cell);
		else if (visit == VISIT_BACKLOG)
			backlog = true;
	}

	return backlog;
}

/* Milliseconds until the next round, by the interval as it is set now. */
static long
time_to_next_round(TimestampTz round_start)
{
	double seconds =
		idem_purge_interval > 0 ? idem_purge_interval : IDLE_ROUND_SECONDS;
	TimestampTz now = GetCurrentTimestamp();

	/* Don't sit out the difference when the clock has been set back. */
	if (now < round_start)
		return 0;

	return TimestampDifferenceMilliseconds(
		now, round_start + (int64) (seconds * USECS_PER_SEC));
}

/* The launcher's entry point. */
void
idempotency_launcher_main(Datum unused)
{
	MemoryContext round_context;
	TimestampTz round_start = 0;
	List *pending = NIL;

	/* die() exits with status 1, which makes the postmaster restart us. */
	pqsignal(SIGTERM, die);
	pqsignal(SIGHUP, SignalHandlerForConfigReload);
	BackgroundWorkerUnblockSignals();

	/* Without a database, this gives access to the shared catalogs only. */
	BackgroundWorkerInitializeConnection(NULL, NULL, 0);

	round_context = AllocSetContextCreate(
		TopMemoryContext, "pg_idempotency round", ALLOCSET_SMALL_SIZES);
	MemoryContextSwitchTo(round_context);

	for (;;)
	{
		long timeout;

		handle_signals();

		if (time_to_next_round(round_start) == 0)
		{
			round_start = GetCurrentTimestamp();
			MemoryContextReset(round_context);
			pending = list_databases(false);
			stats_retain_databases(pending);
		}

		/* Waiting for a worker may have used up a reload's wake-up call. */
		if (make_pass(&pending) || ConfigReloadPending)
			continue;

		timeout = time_to_next_round(round_start);
		if (pending != NIL)
			timeout = Min(timeout, RETRY_MS);

		(void) WaitLatch(MyLatch,
						 WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH,
						 timeout, PG_WAIT_EXTENSION);
		ResetLatch(MyLatch);
	}
}
