/*
 * handle.c
 *		Handles, and the state that belongs to their connection.
 *
 * Prepared statements last as long as the server's session, not as long as a
 * handle.  So their list hangs on the PGconn, through libpq's event system,
 * which also tells us of PQreset() and PQfinish().
 */
#include <stdlib.h>
#include <string.h>

#include <libpq-events.h>

#include "internal.h"

#define DEFAULT_RETRIES 5
#define ISOLATION_FLAGS (PGIDEM_REPEATABLE_READ | PGIDEM_SERIALIZABLE)

void
pgi_forget_statements(Session *session)
{
	memset(session->prepared, 0, sizeof(session->prepared));
	memset(session->outdated, 0, sizeof(session->outdated));
}

static int
on_event(PGEventId event, void *info, void *session)
{
	(void) info;
	if (event == PGEVT_CONNRESET)
		pgi_forget_statements(session);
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
static Session *
session_of(PGconn *conn)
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

pgidem *
pgidem_new(PGconn *conn, unsigned flags)
{
	Session *session;
	pgidem *db;

	if (conn == NULL || (flags & ~(PGIDEM_NO_PREPARE | ISOLATION_FLAGS)) != 0)
		return NULL;
	session = session_of(conn);
	if (session == NULL)
		return NULL;
	db = malloc(sizeof(pgidem));
	if (db == NULL)
		return NULL;

	db->conn = conn;
	db->session = session;
	db->flags = flags;
	db->retries = DEFAULT_RETRIES;
	pgi_clear_error(db);
	return db;
}

void
pgidem_free(pgidem *db)
{
	free(db);
}

PGconn *
pgidem_conn(const pgidem *db)
{
	return db->conn;
}

void
pgidem_set_retries(pgidem *db, unsigned retries)
{
	db->retries = retries;
}

void
pgidem_notice(pgidem *db, const PGresult *notice)
{
	/* The warning has no SQLSTATE of its own, and its text is translated. */
	const char *source = PQresultErrorField(notice, PG_DIAG_SOURCE_FUNCTION);

	if (source != NULL && strcmp(source, "SyncRepWaitForLSN") == 0)
		db->session->standby_wait_cancelled = true;
}
