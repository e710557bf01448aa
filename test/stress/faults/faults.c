/*
 * faults.c
 *		What is done to the server while the clients work.
 */
#include <signal.h>
#include <stdlib.h>

#include "harness.h"

/* Selects from one client's backend, a busy one if there is one. */
#define ON_A_BACKEND(expression)                                              \
	"SELECT " expression " FROM (SELECT pid FROM pg_stat_activity "           \
	"WHERE application_name = 'client' ORDER BY state = 'idle', "             \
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

/* Run the command in UPDATE, if there is one, while the clients go on. */
void
update_server(void)
{
	const char *command = getenv("UPDATE");

	if (command != NULL)
	{
		/* A connection shows that any recovery is over. */
		session_command("SELECT");
		session_close();
		if (system(command))
			exit(1);
		record_tally("maintenance", "update from 1.0");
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
	};
	size_t kind = number % (sizeof(faults) / sizeof(*faults));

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

/* Goes on until a whole round has succeeded, however short the run is. */
void
run_maintenance(void)
{
	bool whole_round = false;

	while (!progress->stop || !whole_round)
	{
		bool ok = true;

		for (int i = 0; i < 10; i++)
		{
			sleep_ms(random_below(2 * LEASE_MS));
			ok &= maintain("purge", "SELECT idempotency.purge(200)");
		}
		ok &= maintain("VACUUM", "VACUUM idempotency.idempotency_keys");
		drop_invalid_indexes();
		/* Look for damage before the rebuild repairs it. */
		ok &= maintain(
			"amcheck",
			"SELECT bt_index_check(indexrelid, heapallindexed => true) "
			"FROM pg_index WHERE indisvalid "
			"AND indrelid = 'idempotency.idempotency_keys'::regclass");
		ok &= maintain(
			"REINDEX CONCURRENTLY",
			"REINDEX TABLE CONCURRENTLY idempotency.idempotency_keys");
		ok &= maintain("CHECKPOINT", "CHECKPOINT");
		whole_round |= ok;
	}
}
