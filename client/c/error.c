/*
 * error.c
 *		A handle's last error, and the meaning of the server's.
 */
#include <stdio.h>
#include <string.h>

#include "internal.h"

/* By prefix, so that an entry can stand for a whole class. */
static const struct
{
	const char *prefix;
	pgidem_error error;
} sqlstates[] = {
	{"ID001", PGIDEM_ERR_STALE_TOKEN},
	{"ID002", PGIDEM_ERR_SPENT_TOKEN},
	{"ID003", PGIDEM_ERR_UNFINISHED},
	{"ID004", PGIDEM_ERR_MISMATCH},
	{"ID005", PGIDEM_ERR_ALREADY_RECORDED},
	{"40001", PGIDEM_ERR_RETRY},
	{"40P01", PGIDEM_ERR_RETRY},
	{"08", PGIDEM_ERR_CONNECTION},
	{"22", PGIDEM_ERR_INVALID},
	{"54", PGIDEM_ERR_LIMIT},
};

void
pgi_clear_error(pgidem *db)
{
	db->error = PGIDEM_OK;
	db->sqlstate[0] = '\0';
	db->message[0] = '\0';
}

/* Records an error that the library found itself, and returns it. */
pgidem_error
pgi_error(pgidem *db, pgidem_error error, const char *message)
{
	size_t length;

	db->error = error;
	db->sqlstate[0] = '\0';
	snprintf(db->message, sizeof(db->message), "%s", message);

	length = strlen(db->message);
	if (length > 0 && db->message[length - 1] == '\n')
		db->message[length - 1] = '\0';
	return error;
}

pgidem_error
pgi_unexpected_answer(pgidem *db)
{
	return pgi_error(db, PGIDEM_ERR_SERVER,
					 "unexpected answer from the server");
}

static pgidem_error
classify(const char *sqlstate, const char *severity)
{
	if (severity != NULL && strcmp(severity, "ERROR") != 0)
		return PGIDEM_ERR_CONNECTION; /* FATAL or PANIC */

	for (size_t i = 0; i < sizeof(sqlstates) / sizeof(*sqlstates); i++)
		if (strncmp(sqlstate, sqlstates[i].prefix,
					strlen(sqlstates[i].prefix)) == 0)
			return sqlstates[i].error;
	return PGIDEM_ERR_SERVER;
}

/* Records the error of a result, or the connection's if there is none. */
pgidem_error
pgi_libpq_error(pgidem *db, const PGresult *result)
{
	const char *sqlstate = PQresultErrorField(result, PG_DIAG_SQLSTATE);
	const char *primary = PQresultErrorField(result, PG_DIAG_MESSAGE_PRIMARY);
	const char *hint = PQresultErrorField(result, PG_DIAG_MESSAGE_HINT);

	/* Without a SQLSTATE, it is libpq that failed and not the server. */
	if (sqlstate == NULL || primary == NULL)
	{
		bool alive = pgi_connection_is_alive(db->conn);
		const char *message = PQerrorMessage(db->conn);

		if (alive)
			return pgi_error(db, PGIDEM_ERR_NO_MEMORY,
							 *message ? message : "out of memory");
		return pgi_error(db, PGIDEM_ERR_CONNECTION,
						 *message ? message : "no connection to the server");
	}

	/* Detail and context are left out: they can quote rows and payloads. */
	snprintf(db->sqlstate, sizeof(db->sqlstate), "%s", sqlstate);
	snprintf(db->message, sizeof(db->message), "%s%s%s", primary,
			 hint ? ". " : "", hint ? hint : "");
	db->error = classify(
		sqlstate, PQresultErrorField(result, PG_DIAG_SEVERITY_NONLOCALIZED));
	return db->error;
}

pgidem_error
pgidem_check(pgidem *db, const PGresult *result)
{
	const char *sqlstate = PQresultErrorField(result, PG_DIAG_SQLSTATE);
	ExecStatusType status = PQresultStatus(result);

	/* "Current transaction is aborted" must not hide the reason why. */
	if (db->error != PGIDEM_OK &&
		(status == PGRES_PIPELINE_ABORTED ||
		 (sqlstate != NULL && strcmp(sqlstate, "25P02") == 0)))
		return db->error;

	if (status == PGRES_PIPELINE_ABORTED)
		return pgi_error(db, PGIDEM_ERR_ABORTED,
						 "an earlier query in the pipeline failed");
	if (status == PGRES_FATAL_ERROR || status == PGRES_BAD_RESPONSE)
		return pgi_libpq_error(db, result);
	pgi_clear_error(db);
	return PGIDEM_OK;
}

const char *
pgidem_sqlstate(const pgidem *db)
{
	return db->sqlstate;
}

const char *
pgidem_message(const pgidem *db)
{
	return db->message;
}
