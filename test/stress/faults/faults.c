/*
 * faults.c
 *		What is done to the server while the clients work.
 */
#include <signal.h>
#include <stdlib.h>

#include "web.h"

/* Selects from one client's backend, a busy one if there is one. */
#define ON_A_BACKEND(expression)                                              \
	"SELECT " expression " FROM (SELECT pid FROM pg_stat_activity "           \
	"WHERE backend_type = 'client backend' AND pid <> pg_backend_pid() "      \
	"AND application_name <> 'maintenance' ORDER BY state = 'idle', "         \
	"query_start DESC LIMIT 1) victim"

/* Run a query until it finds a backend, and return the number it gives. */
static int
on_a_backend(const char *sql)
{
	for (;;)
	{
		PGresult *result =
			session_query(&(Event){0}, REPLY_READ, sql, 0, NULL);
		long number = PQntuples(result) == 1
						  ? strtol(PQgetvalue(result, 0, 0), NULL, 10)
						  : 0;

		PQclear(result);
		/* A connection must not be inherited by the next client forked. */
		session_close();
		if (number > 0)
			return (int) number;
		sleep_ms(5);
	}
}

static void
cancel_query(void)
{
	on_a_backend(ON_A_BACKEND("pg_cancel_backend(pid)::int"));
}

static void
terminate_backend(void)
{
	on_a_backend(ON_A_BACKEND("pg_terminate_backend(pid)::int"));
}

/* The postmaster answers this by ending all others and replaying the WAL. */
static void
kill_backend(void)
{
	while (kill(on_a_backend(ON_A_BACKEND("pid")), SIGKILL) != 0)
		sleep_ms(5);
}

void
crash_server(void)
{
	if (system("pg_ctl restart -s -m immediate -l \"$PGDATA/server.log\""))
		exit(1); /* pg_ctl has said why */
}

/* A connection shows that any recovery is over. */
void
await_server(void)
{
	while (!session_command("SELECT"))
		continue;
	session_close();
}

/* Run the command in UPDATE, if there is one, while the clients go on. */
void
update_server(void)
{
	const char *command = getenv("UPDATE");

	if (command != NULL)
	{
		await_server();
		if (system(command))
			exit(1);
		record_tally("maintenance", "update from 1.1");
	}
	progress->updated = true;
}

/* The kinds of fault take turns, so that a short run has them all. */
void
inject_fault(int number)
{
	static const struct
	{
		const char *name;
		void (*inject)(void);
	} faults[] = {
		{"client killed", kill_client},
		{"backend terminated", terminate_backend},
		{"server crashed", crash_server},
		{"client frozen", freeze_client},
		{"query cancelled", cancel_query},
		{"backend killed", kill_backend},
		{"application killed", kill_application},
		{"application frozen", freeze_application},
	};
	bool has_web = progress->updated && count_applications() > 0;
	size_t kind =
		number % (sizeof(faults) / sizeof(*faults) - (has_web ? 0 : 2));

	faults[kind].inject();
	record_tally("fault", faults[kind].name);
}

static bool
maintain(const char *name, const char *sql)
{
	bool ok = session_command(sql);

	if (ok)
		record_tally("maintenance", name);
	return ok;
}

/* Drop what an interrupted REINDEX CONCURRENTLY left, as a DBA would. */
static void
drop_invalid_indexes(void)
{
	PGresult *result = session_query(
		&(Event){0}, REPLY_READ,
		"SELECT 'DROP INDEX CONCURRENTLY ' || indexrelid::regclass "
		"FROM pg_index WHERE NOT indisvalid",
		0, NULL);

	for (int row = 0; row < PQntuples(result); row++)
		session_command(PQgetvalue(result, row, 0));
	PQclear(result);
}

/* The work that takes longer as the table grows. */
static bool
check_and_rebuild(void)
{
	bool ok = maintain("VACUUM", "VACUUM idempotency.idempotency_keys");

	drop_invalid_indexes();
	/* Look for damage before the rebuild repairs it. */
	ok &= maintain("amcheck",
				   "SELECT bt_index_check(indexrelid, heapallindexed => true) "
				   "FROM pg_index WHERE indisvalid "
				   "AND indrelid = 'idempotency.idempotency_keys'::regclass");
	ok &= maintain("REINDEX CONCURRENTLY",
				   "REINDEX TABLE CONCURRENTLY idempotency.idempotency_keys");
	return ok;
}

/* Goes on until a whole round has succeeded, however short the run is. */
void
run_maintenance(void)
{
	bool whole_round = false;
	int64_t next_rebuild = 0;

	while (!progress->stop || !whole_round)
	{
		bool ok = true;
		int64_t started;

		for (int i = 0; i < 10; i++)
		{
			sleep_ms(random_below(2 * LEASE_MS));
			ok &= maintain("purge", "SELECT idempotency.purge(200)");
		}
		ok &= maintain("CHECKPOINT", "CHECKPOINT");

		/* Leave most of the time to the clients. */
		started = now_us();
		if (whole_round && started < next_rebuild)
			continue;
		ok &= check_and_rebuild();
		next_rebuild = now_us() + 10 * (now_us() - started);
		whole_round |= ok;
	}
}
