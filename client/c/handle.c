/*
 * handle.c
 *		Handles.
 */
#include <stdlib.h>

#include "internal.h"

#define DEFAULT_RETRIES 5
#define PREPARE_FLAGS (PGIDEM_NO_PREPARE | PGIDEM_ALWAYS_PREPARE)
#define ALL_FLAGS (PREPARE_FLAGS | ISOLATION_FLAGS | PGIDEM_JOIN)

pgidem *
pgidem_new(PGconn *conn, unsigned flags)
{
	Session *session;
	pgidem *db;

	if (conn == NULL || (flags & ~ALL_FLAGS) != 0 ||
		(flags & PREPARE_FLAGS) == PREPARE_FLAGS)
		return NULL;
	session = pgi_session_of(conn);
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
	pgi_note_notice(db->session, notice);
}
