/*
 * session.c
 *		A process's one connection, opened again whenever it has been lost.
 */
#include <poll.h>
#include <stdio.h>
#include <string.h>

#include "harness.h"

#define MAX_STATEMENTS 24

static PGconn *connection;
static const char *prepared[MAX_STATEMENTS];

static void
ignore_notice(void *argument, const char *message)
{
	(void) argument;
	(void) message;
}

/* PQconnectdb would print the warning of a server that crashes meanwhile. */
static void
connect_quietly(void)
{
	PostgresPollingStatusType status = PGRES_POLLING_WRITING;

	connection = PQconnectStart("");
	PQsetNoticeProcessor(connection, ignore_notice, NULL);
	while (PQstatus(connection) != CONNECTION_BAD &&
		   status != PGRES_POLLING_OK)
	{
		struct pollfd socket = {
			.fd = PQsocket(connection),
			.events = status == PGRES_POLLING_READING ? POLLIN : POLLOUT};

		poll(&socket, 1, -1);
		status = PQconnectPoll(connection);
	}
}

/* Connect, waiting out a restart.  The watchdog in main.c bounds the wait. */
static void
session_open(void)
{
	while (PQstatus(connection) != CONNECTION_OK)
	{
		if (connection != NULL)
			sleep_ms(20);
		session_close();
		connect_quietly();
	}
}

void
session_close(void)
{
	PQfinish(connection);
	connection = NULL;
	memset(prepared, 0, sizeof(prepared));
}

/* A connection that is gone has no transaction either. */
bool
session_is_idle(void)
{
	PGTransactionStatusType status = PQtransactionStatus(connection);

	return status == PQTRANS_IDLE || status == PQTRANS_UNKNOWN;
}

/* Set the outcome to "ok", a SQLSTATE or "lost"; keep only a good result. */
static PGresult *
conclude(Event *event, PGresult *result)
{
	ExecStatusType status = PQresultStatus(result);
	bool ok = status == PGRES_COMMAND_OK || status == PGRES_TUPLES_OK;
	const char *sqlstate = PQresultErrorField(result, PG_DIAG_SQLSTATE);

	event->ended = now_us();
	set_outcome(event, ok ? "ok" : (sqlstate != NULL ? sqlstate : "lost"));
	if (ok)
		return result;
	PQclear(result);
	return NULL;
}

/* Let the server answer, then hang up without reading what it said. */
static void
drop_reply(void)
{
	struct pollfd socket = {.fd = PQsocket(connection), .events = POLLIN};

	poll(&socket, 1, -1);
	session_close();
	record_tally("mishap", "reply dropped");
}

/*
 * Run sql, a string constant, as a prepared statement, and note the times and
 * the outcome in event.  Returns NULL unless it succeeded.
 */
PGresult *
session_query(Event *event, Reply reply, const char *sql, int count,
			  const char *const *values)
{
	char name[2] = "";
	int slot = 0;

	session_open();
	event->started = now_us();

	while (prepared[slot] != NULL && prepared[slot] != sql)
		if (++slot == MAX_STATEMENTS)
			die("too many statements");
	name[0] = (char) ('a' + slot);
	if (prepared[slot] == NULL)
	{
		PGresult *result =
			conclude(event, PQprepare(connection, name, sql, 0, NULL));

		if (result == NULL)
		{
			/* A cancel may have come after the name was taken. */
			session_close();
			return NULL;
		}
		PQclear(result);
		prepared[slot] = sql;
	}

	if (reply == REPLY_READ)
		return conclude(event, PQexecPrepared(connection, name, count, values,
											  NULL, NULL, 0));
	if (PQsendQueryPrepared(connection, name, count, values, NULL, NULL, 0))
		drop_reply();
	return conclude(event, NULL);
}

/* Run a command.  If it fails, record why, and give the connection up. */
bool
session_command(const char *sql)
{
	Event event = {0};
	PGresult *result;

	session_open();
	event.started = now_us();
	result = conclude(&event, PQexec(connection, sql));
	if (result == NULL)
	{
		record("command", &event);
		session_close();
		return false;
	}
	PQclear(result);
	return true;
}
