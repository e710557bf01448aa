/*
 * check_lock.c
 *		The database's side of pgidem check.
 *
 * A SHARE lock on the route's table stops a request at its write, for as long
 * as we like, and pg_locks then shows what else that backend holds.  The lock
 * belongs to a transaction, so it goes with this program however that ends.
 * If the program merely stands still, the server's idle timeout ends it.
 */
#include <stdlib.h>
#include <string.h>

#include "check.h"

#define POLL_SECONDS 0.01

/* The backends whose write waits for us.  Autovacuum asks for another mode. */
#define WRITERS                                                                          \
	"(SELECT DISTINCT pid FROM pg_locks WHERE NOT granted AND mode = 'RowExclusiveLock'" \
	" AND pg_backend_pid() = ANY (pg_blocking_pids(pid))) writers"

static const char *table;
static bool has_keys_table;

/* The longest that a request has taken to reach its write. */
static double slowest_approach;

/* Checks our rights, and returns the table's full name. */
const char *
prepare_table(const char *name)
{
	const char *user = PQuser(pgidem_conn(database()));
	PGresult *row;
	const char *oid;

	bound_statements(timeout_seconds());
	begin();
	execute("SET LOCAL search_path TO DEFAULT");
	row = try_query("SELECT $1::pg_catalog.regclass::pg_catalog.oid",
					WITH(name));
	if (row == NULL)
		quit(TROUBLE, "--table must name a table of database \"%s\": %s",
			 PQdb(pgidem_conn(database())), last_error());
	oid = value_in(row, 0, 0);
	PQclear(row);
	execute("COMMIT");

	table = query_value("SELECT $1::oid::regclass", WITH(oid));
	if (!query_is_true(
			"SELECT has_table_privilege($1::oid, 'SELECT')"
			"   AND has_table_privilege($1::oid, 'UPDATE, DELETE, TRUNCATE')",
			WITH(oid)))
		quit(
			TROUBLE,
			"role \"%s\" may not count and lock %s, which takes SELECT and UPDATE: connect as its owner",
			user, table);

	has_keys_table = find_installation().edition != NULL;
	if (has_keys_table &&
		!query_is_true(
			"SELECT has_table_privilege('idempotency.idempotency_keys', 'SELECT')",
			NULL))
		quit(
			TROUBLE,
			"role \"%s\" may not read idempotency.idempotency_keys: connect as the owner of the database",
			user);
	return table;
}

/* An expression on the key's committed record, in any scope; NULL for none. */
const char *
stored(const char *key, const char *expression)
{
	if (!has_keys_table)
		return NULL;
	return query_value(
		format("SELECT %s FROM idempotency.idempotency_keys WHERE key = $1",
			   expression),
		WITH(key));
}

static void
lock_table(void)
{
	PGresult *locked;

	begin();
	execute(format("SET LOCAL idle_in_transaction_session_timeout = '%ds'",
				   timeout_seconds()));
	locked = try_query(format("LOCK %s IN SHARE MODE", table), NULL);
	if (locked == NULL)
		quit(
			TROUBLE,
			"cannot lock %s, perhaps because a transaction that wrote to it is still open: %s",
			table, last_error());
	PQclear(locked);
}

void
unlock_table(void)
{
	execute("COMMIT");
}

/* The lock waits for a write that is still on its way to a commit. */
long long
count_rows(void)
{
	const char *count;

	lock_table();
	count = query_value(format("SELECT count(*) FROM %s", table), NULL);
	unlock_table();
	return strtoll(count, NULL, 10);
}

static int
count_writers(const char **pid)
{
	PGresult *rows = query("SELECT pid FROM " WRITERS, NULL);
	int count = PQntuples(rows);

	*pid = value_in(rows, 0, 0);
	PQclear(rows);
	return count;
}

static Custody
custody_of(const char *key, const char *pid, bool uses_ours)
{
	const char *takeover;
	const char *holds;

	/* Of another store we can tell only whether this transaction has used it.
	 */
	if (!uses_ours)
		return query_is_true(
				   "SELECT true FROM pg_locks WHERE pid = $1 AND locktype IN ('transactionid', 'advisory')",
				   WITH(pid))
				   ? WITH_WRITE
				   : UNSEEN;

	if ((takeover = stored(key, "takeover")) != NULL)
		return *takeover == 't' ? TAKEOVER : COMMITTED;
	holds = query_value(
		"SELECT bool_or(pid = $1) FROM pg_locks WHERE mode = 'RowExclusiveLock'"
		"   AND relation = 'idempotency.idempotency_keys'::regclass"
		"   AND database = (SELECT oid FROM pg_database WHERE datname = current_database())",
		WITH(pid));
	return holds == NULL   ? NOT_TAKEN
		   : *holds == 't' ? WITH_WRITE
						   : OTHER_TRANSACTION;
}

/* As pg_terminate_backend() will decide it. */
static bool
may_terminate(const char *pid)
{
	return query_is_true(
		"SELECT current_setting('is_superuser')::bool OR NOT rolsuper"
		"       AND (pg_has_role(r.oid, 'USAGE') OR pg_has_role('pg_signal_backend', 'USAGE'))"
		"  FROM pg_stat_activity JOIN pg_roles r ON r.oid = usesysid WHERE pid = $1",
		WITH(pid));
}

/*
 * Locks the table, sends a request, and waits until it stands at its write.
 * Returns NULL, or else why it does not, with the table unlocked again.
 */
const char *
park(const char *key, const char *body, bool uses_ours, Parked *parked)
{
	double start;
	int writers;

	lock_table();
	start = now();
	parked->request = start_request(key, body);
	do
	{
		let_requests_run(POLL_SECONDS);
		writers = count_writers(&parked->pid);
	} while (writers == 0 && parked->request->curl != NULL &&
			 now() < start + timeout_seconds());

	if (writers == 1 && parked->request->curl != NULL)
	{
		if (now() - start > slowest_approach)
			slowest_approach = now() - start;
		parked->custody = custody_of(key, parked->pid, uses_ours);
		parked->may_terminate = may_terminate(parked->pid);
		return NULL;
	}

	unlock_table();
	if (writers > 1)
		return format(
			"%d connections wrote to %s at once, so the request's own is not known.",
			writers, table);
	return format(
		"A request with a new key did not wait to write to %s, and got %s.",
		table, answer_to(await_answer(parked->request)));
}

/* Whether a second backend waits, for our lock or for the parked one. */
bool
another_is_waiting(const Parked *parked)
{
	return query_is_true(
		"SELECT true FROM pg_locks WHERE NOT granted AND pid <> $1"
		"   AND (mode = 'RowExclusiveLock' OR locktype <> 'relation')"
		"   AND ARRAY[pg_backend_pid(), $1] && pg_blocking_pids(pid)",
		WITH(parked->pid));
}

/*
 * Terminates the parked backend, unless it may be a stranger's that came
 * before our request.  In that case ours joins it, waits for it or is
 * answered, so we first give ours far more time than it has ever needed.
 */
bool
terminate(const Parked *parked)
{
	double patience = 0.5 + 3 * slowest_approach;
	double most = timeout_seconds() / 4.0;
	double until = now() + (patience < most ? patience : most);

	while (now() < until && parked->request->curl != NULL)
		let_requests_run(POLL_SECONDS);
	return parked->request->curl != NULL && !another_is_waiting(parked) &&
		   query_is_true(
			   "SELECT CASE WHEN array_agg(pid) = ARRAY[$1::int]"
			   "            THEN pg_terminate_backend($1, $2) END FROM " WRITERS,
			   WITH(parked->pid, format("%d", 500 * timeout_seconds())));
}
