/*
 * worker.c
 *	  One visit of the purge to one database.
 *
 * The worker deletes a batch in each transaction, and exits when nothing is
 * left, when its time budget is spent, or when a command needs the database
 * to itself.  It leaves word in shared memory of an error, for the view
 * "health", and of a backlog, for the launcher.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/xact.h"
#include "catalog/pg_database.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "postmaster/bgworker.h"
#include "postmaster/interrupt.h"
#include "storage/ipc.h"
#include "storage/lock.h"
#include "storage/proc.h"
#include "tcop/tcopprot.h"
#include "utils/guc.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"
#include "utils/timestamp.h"

#include "base/settings.h"
#include "stats/stats.h"
#include "store/store.h"
#include "worker/dispatch.h"
#include "worker/purge.h"
#include "worker/worker.h"

/* What neither postgresql.conf nor a database's owner may choose for us. */
static const struct
{
	const char *name;
	const char *value;
} forced_settings[] = {
	/* Triggers on the table must not find a stranger's functions. */
	{"search_path", "pg_catalog, pg_temp"},
	{"default_transaction_isolation", "read committed"},
	{"default_transaction_read_only", "off"},
	/* Well under the five seconds for which DROP DATABASE waits for us. */
	{"lock_timeout", "2s"},
	/* A wait for a standby would keep the batch's keys from being claimed. */
	{"synchronous_commit", "local"},
	{"transaction_timeout", "0"},
};

/* Apply forced_settings, as far as this server version has them. */
static void
force_settings(void)
{
	for (size_t i = 0; i < lengthof(forced_settings); i++)
	{
		if (GetConfigOption(forced_settings[i].name, true, false) != NULL)
			SetConfigOption(forced_settings[i].name, forced_settings[i].value,
							PGC_SUSET, PGC_S_OVERRIDE);
	}
}

/*
 * Is a command dropping, renaming, moving or copying this database?
 *
 * Such commands lock the database's object, and then wait a few seconds for
 * its sessions to end.  We try for the lock that a new connection takes, and
 * give it back at once so as not to hold them up ourselves.
 */
bool
database_is_wanted_alone(Oid database)
{
	LOCKTAG tag;

	SET_LOCKTAG_OBJECT(tag, InvalidOid, DatabaseRelationId, database, 0);
	if (LockAcquire(&tag, RowExclusiveLock, true, true) ==
		LOCKACQUIRE_NOT_AVAIL)
		return true;

	LockRelease(&tag, RowExclusiveLock, true);
	return false;
}

/*
 * Delete a batch with the rights of the table's owner, and not our own:
 * triggers run code of the owner's choosing.
 */
static int64
purge_as_owner(KeyStore *store, PurgeCursor *cursor, int max_rows)
{
	Oid saved_user;
	int saved_context;
	int guc_level;
	int64 deleted;

	GetUserIdAndSecContext(&saved_user, &saved_context);
	SetUserIdAndSecContext(store_owner(store),
						   saved_context | SECURITY_RESTRICTED_OPERATION);
	guc_level = NewGUCNestLevel();

	deleted = purge_batch(store, cursor, max_rows);

	AtEOXact_GUC(false, guc_level);
	SetUserIdAndSecContext(saved_user, saved_context);

	return deleted;
}

/* Run one batch in a transaction of its own; returns whether it was full. */
static bool
run_batch(PurgeCursor *cursor)
{
	int max_rows = idem_purge_batch_size;
	int64 deleted = 0;
	KeyStore store;

	SetCurrentStatementStartTimestamp();
	StartTransactionCommand();
	PushActiveSnapshot(GetTransactionSnapshot());
	pgstat_report_activity(STATE_RUNNING, "purging expired idempotency keys");

	/* The extension can be dropped between any two batches. */
	if (store_open_if_installed(&store, RowExclusiveLock))
	{
		deleted = purge_as_owner(&store, cursor, max_rows);
		store_close(&store);
	}

	PopActiveSnapshot();
	CommitTransactionCommand();

	/* Autovacuum learns of the dead rows from this, and from our exit. */
	pgstat_report_stat(false);

	return deleted == max_rows;
}

/* Purge for as long as we may; returns whether we had to stop early. */
static bool
run_batches(void)
{
	TimestampTz start = GetCurrentTimestamp();
	PurgeCursor cursor = {0};

	while (idem_purge_enabled && idem_purge_interval > 0 && run_batch(&cursor))
	{
		CHECK_FOR_INTERRUPTS();

		if (ConfigReloadPending)
		{
			ConfigReloadPending = false;
			ProcessConfigFile(PGC_SIGHUP);
		}

		if (GetCurrentTimestamp() - start >=
				(int64) (idem_purge_time_budget * USECS_PER_SEC) ||
			database_is_wanted_alone(MyDatabaseId))
			return true;
	}

	return false;
}

/* Log the error being handled, and keep its message for "health". */
static void
report_failure(void)
{
	ErrorData *error;

	HOLD_INTERRUPTS();
	MemoryContextSwitchTo(TopMemoryContext);
	error = CopyErrorData();
	EmitErrorReport();
	FlushErrorState();
	AbortOutOfAnyTransaction();

	stats_report_visit(error->message);
	RESUME_INTERRUPTS();
}

/* The log line's prefix need not name the database, so the context does. */
static void
add_error_context(void *database_name)
{
	errcontext("purging idempotency keys in database \"%s\"",
			   (const char *) database_name);
}

/* Copy the fixed-width part of our database's row in pg_database. */
static void
read_own_database(FormData_pg_database *database)
{
	HeapTuple tuple;

	StartTransactionCommand();
	tuple = SearchSysCache1(DATABASEOID, ObjectIdGetDatum(MyDatabaseId));
	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for database %u", MyDatabaseId);
	*database = *(Form_pg_database) GETSTRUCT(tuple);
	ReleaseSysCache(tuple);
	CommitTransactionCommand();
}

/* The worker's entry point. */
void
idempotency_worker_main(Datum database)
{
	ErrorContextCallback context = {.callback = add_error_context};
	FormData_pg_database entry;

	pqsignal(SIGTERM, die);
	pqsignal(SIGHUP, SignalHandlerForConfigReload);
	BackgroundWorkerUnblockSignals();

	/* First, because connecting can wait for a lock too. */
	force_settings();
	BackgroundWorkerInitializeConnectionByOid(DatumGetObjectId(database),
											  InvalidOid, 0);

	read_own_database(&entry);

	/*
	 * This field decides who may signal us, and gives us no rights.  Left
	 * unset, it would make the owner's DROP DATABASE ... WITH (FORCE) fail.
	 */
	MyProc->roleId = entry.datdba;

	context.arg = NameStr(entry.datname);
	error_context_stack = &context;

	PG_TRY();
	{
		/* After an error, trying again at once would only fail again. */
		if (run_batches())
			dispatch_report_backlog();
		stats_report_visit(NULL);
	}
	PG_CATCH();
	{
		report_failure();
	}
	PG_END_TRY();

	proc_exit(0);
}
