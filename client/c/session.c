/*
 * session.c
 *		The state that belongs to a connection, and not to a handle.
 *
 * Prepared statements last as long as the server's session.  So their list
 * hangs on the PGconn, through libpq's event system, which also tells us of
 * PQreset() and PQfinish(), and shows us the result of every command.
 */
#include <stdlib.h>
#include <string.h>

#include <libpq-events.h>

#include "internal.h"

/* Whether a caller's token, which may be NULL, is the alias's. */
bool
pgi_is_alias(const TokenAlias *alias, const char *token)
{
	unsigned char bytes[UUID_BYTES];

	return alias->token[0] != '\0' && token != NULL &&
		   pgi_parse_uuid(token, bytes) &&
		   memcmp(alias->callers_token, bytes, UUID_BYTES) == 0;
}

void
pgi_forget_statements(Session *session)
{
	memset(session->statements, 0, sizeof(session->statements));
}

void
pgi_note_notice(Session *session, const PGresult *notice)
{
	/* The warning has no SQLSTATE of its own, and its text is translated. */
	const char *source = PQresultErrorField(notice, PG_DIAG_SOURCE_FUNCTION);

	if (source != NULL && strcmp(source, "SyncRepWaitForLSN") == 0)
		session->standby_wait_cancelled = true;
}

/*
 * Follows what the connection's owner does with it.
 *
 * We count the transactions that end, since libpq's status cannot tell one
 * from the next.  ROLLBACK is also the tag of ROLLBACK TO SAVEPOINT, so it
 * counts only once a BEGIN follows; until then the status shows it.
 */
static void
note_command(Session *session, const char *tag)
{
	if (strcmp(tag, "ROLLBACK") == 0)
		session->rolled_back = true;
	else if (strcmp(tag, "COMMIT") == 0 ||
			 strcmp(tag, "PREPARE TRANSACTION") == 0 ||
			 (session->rolled_back && (strcmp(tag, "BEGIN") == 0 ||
									   strcmp(tag, "START TRANSACTION") == 0)))
		session->transactions_ended++;
	else if (strcmp(tag, "DISCARD ALL") == 0 ||
			 strcmp(tag, "DEALLOCATE ALL") == 0)
		pgi_forget_statements(session);
	else if (strcmp(tag, "SET") == 0 || strcmp(tag, "RESET") == 0)
		session->watch_is_needless = false;
}

static int
on_event(PGEventId event, void *info, void *arg)
{
	Session *session = arg;

	if (event == PGEVT_RESULTCREATE)
		note_command(session,
					 PQcmdStatus(((PGEventResultCreate *) info)->result));
	else if (event == PGEVT_CONNRESET)
	{
		pgi_forget_statements(session);
		session->route = ROUTE_UNKNOWN;
		session->watch_is_needless = false;
		session->transactions_ended++;
	}
	else if (event == PGEVT_CONNDESTROY)
		free(session);
	return true;
}

/*
 * libpq's own notice receiver has no public name, but every new PGconn starts
 * with it.  This one's options don't parse, so it connects to nothing.
 */
static PQnoticeReceiver
default_notice_receiver(void)
{
	PGconn *blank = PQconnectStart("?");
	PQnoticeReceiver receiver = PQsetNoticeReceiver(blank, NULL, NULL);

	PQfinish(blank);
	return receiver;
}

/* Finds or makes the connection's session; NULL if memory is short. */
Session *
pgi_session_of(PGconn *conn)
{
	Session *session = PQinstanceData(conn, on_event);

	if (session != NULL)
		return session;

	session = calloc(1, sizeof(Session));
	if (session == NULL)
		return NULL;
	session->default_receiver = default_notice_receiver();
	if (session->default_receiver == NULL ||
		!PQregisterEventProc(conn, on_event, "libpgidem", session))
	{
		free(session);
		return NULL;
	}
	PQsetInstanceData(conn, on_event, session);
	return session;
}
