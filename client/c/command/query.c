/*
 * query.c
 *		The command's own SQL, and what the server's errors mean to its user.
 *
 * The user is often a superuser, so each statement runs under a search path
 * that no other role can write to.  Settings are local to a transaction, since
 * a pooler would hand those of a session to the application.
 */
#include <stdlib.h>
#include <string.h>

#include "command.h"

static int statement_seconds;
static const char *needed_level;
static char last_sqlstate[6];
static const char *last_message;

/* From now on a statement fails if it takes longer. */
void
bound_statements(int seconds)
{
	statement_seconds = seconds;
}

/* Names the access level to suggest if the server refuses a call. */
void
needs_level(const char *level)
{
	needed_level = level;
}

/* Whether the latest error had this SQLSTATE. */
bool
failed_with(const char *sqlstate)
{
	return strcmp(last_sqlstate, sqlstate) == 0;
}

const char *
last_error(void)
{
	return last_message;
}

static void
note_error(void)
{
	snprintf(last_sqlstate, sizeof(last_sqlstate), "%s",
			 pgidem_sqlstate(database()));
	last_message = first_line(pgidem_message(database()));
}

void
quit_with_last_error(void)
{
	const char *user = PQuser(pgidem_conn(database()));

	if (failed_with("42501") && needed_level != NULL)
		quit(TROUBLE,
			 "%s. The owner can allow it with: pgidem install --grant %s",
			 last_message, shell_word(format("%s=%s", user, needed_level)));
	quit(failed_with("ID003") ? FINDING : TROUBLE, "%s", last_message);
}

/* Ends the program unless a call of the library's succeeded. */
void
require(pgidem_error error)
{
	if (error == PGIDEM_OK)
		return;
	note_error();
	if (error == PGIDEM_ERR_COMMIT_UNKNOWN)
		quit(TROUBLE, "it is not known whether the change was made: %s",
			 last_message);
	quit_with_last_error();
}

/* Runs statements that have no arguments and must succeed. */
void
execute(const char *sql)
{
	PGresult *result = PQexec(pgidem_conn(database()), sql);

	require(pgidem_check(database(), result));
	PQclear(result);
}

void
begin(void)
{
	execute(
		"BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL search_path = pg_catalog, pg_temp");
	if (statement_seconds > 0)
		execute(
			format("SET LOCAL statement_timeout = '%ds'", statement_seconds));
}

/*
 * Runs a statement, in a transaction of its own unless one is open.  Returns
 * NULL if the server refuses it.  arguments is NULL, or made by WITH().
 */
PGresult *
try_query(const char *sql, const char *const *arguments)
{
	PGconn *conn = pgidem_conn(database());
	bool alone = PQtransactionStatus(conn) == PQTRANS_IDLE;
	int count = 0;
	PGresult *rows;

	while (arguments != NULL && arguments[count] != NULL)
		count++;
	if (alone)
		begin();
	rows = PQexecParams(conn, sql, count, NULL, arguments, NULL, NULL, 0);
	if (pgidem_check(database(), rows) != PGIDEM_OK)
	{
		note_error();
		PQclear(rows);
		rows = NULL;
		if (PQstatus(conn) != CONNECTION_OK)
			quit_with_last_error();
	}
	if (alone)
		execute(rows ? "COMMIT" : "ROLLBACK");
	return rows;
}

PGresult *
query(const char *sql, const char *const *arguments)
{
	PGresult *rows = try_query(sql, arguments);

	if (rows == NULL)
		quit_with_last_error();
	return rows;
}

/* A copy of a value; NULL if it is null or there is no such row. */
const char *
value_in(const PGresult *rows, int row, int column)
{
	if (row >= PQntuples(rows) || PQgetisnull(rows, row, column))
		return NULL;
	return format("%s", PQgetvalue(rows, row, column));
}

const char *
query_value(const char *sql, const char *const *arguments)
{
	PGresult *rows = query(sql, arguments);
	const char *value = value_in(rows, 0, 0);

	PQclear(rows);
	return value;
}

bool
query_is_true(const char *sql, const char *const *arguments)
{
	const char *value = query_value(sql, arguments);

	return value != NULL && *value == 't';
}

/*
 * Whether a cast would take the text.  One that fails is quoted in the
 * server's log.  This does without _parse_json(), since check needs no
 * installation.
 */
bool
is_valid_as(const char *type, const char *text)
{
	char *hex = allocate(2 * strlen(text) + 1);
	bool valid;

	for (char *out = hex; *text != '\0'; text++)
		out += sprintf(out, "%02x", (unsigned char) *text);

	begin();
	PQclear(query("SELECT set_config('pgidem.text', $1, true) IS NULL",
				  WITH(hex)));
	execute(format(
		"DO $$ BEGIN"
		"  PERFORM convert_from(decode(current_setting('pgidem.text'), 'hex'), pg_client_encoding())::%s;"
		"  SET LOCAL pgidem.text = valid;"
		"EXCEPTION WHEN OTHERS THEN END $$",
		type));
	valid =
		query_is_true("SELECT current_setting('pgidem.text') = 'valid'", NULL);
	execute("COMMIT");
	return valid;
}

/* The name of a role as SQL writes it.  As typed, its letter case may differ.
 */
const char *
find_role(const char *typed)
{
	const char *role = query_value(
		"SELECT oid::regrole FROM pg_roles WHERE rolname = $1::text OR rolname = lower($1)"
		" OR '\"' || rolname || '\"' = $1 ORDER BY rolname = $1 DESC LIMIT 1",
		WITH(typed));

	if (role == NULL)
		quit(TROUBLE, "role \"%s\" does not exist", typed);
	return role;
}

/* Anyone may ask this, and it runs nothing that another role has written. */
Installation
find_installation(void)
{
	PGresult *row = query(
		"SELECT edition, version, CASE WHEN found < ours THEN -1 WHEN found > ours THEN 1 ELSE 0 END"
		"  FROM (SELECT 'extension', extversion FROM pg_extension WHERE extname = 'pg_idempotency'"
		"        UNION ALL"
		"        SELECT 'portable', coalesce(max(substring(pg_get_functiondef(p.oid) FROM '''([0-9]+[.][0-9]+)'''))"
		"                                    FILTER (WHERE proname = 'api_version'), '1.0')"
		"          FROM pg_proc p JOIN pg_namespace n ON n.oid = pronamespace"
		"         WHERE nspname = 'idempotency' AND proname IN ('api_version', '_request')"
		"        HAVING bool_or(proname = '_request')) i (edition, version),"
		"       CAST(string_to_array(version, '.') AS int[]) found, CAST(string_to_array($1, '.') AS int[]) ours",
		WITH(pgidem_version()));
	Installation found = {value_in(row, 0, 0), value_in(row, 0, 1)};

	if (found.edition != NULL)
		found.age = (int) strtol(PQgetvalue(row, 0, 2), NULL, 10);
	PQclear(row);
	return found;
}
