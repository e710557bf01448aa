/*
 * connect.c
 *		The connection, made as psql makes it.
 *
 * libpq quotes what it cannot understand, which may be the password of a
 * mistyped URI.  So those mistakes are caught here, in words of our own.
 */
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "command.h"

static pgidem *handle;
static PGcancel *volatile canceller;

static bool
starts_with(const char *text, const char *prefix)
{
	return strncmp(text, prefix, strlen(prefix)) == 0;
}

/* Whether libpq would take a piece of the password for a host or a database.
 */
static bool
has_stray_at_sign(const char *uri)
{
	const char *authority = strstr(uri, "://") + 3;
	const char *rest = authority + strcspn(authority, "@/");

	return *rest != '\0' && memchr(rest + 1, '@', strcspn(rest + 1, "?"));
}

/* Whether a name looks like a piece of a connection string. */
static bool
may_hold_password(const char *name)
{
	return name != NULL && (strchr(name + strcspn(name, ":"), '@') != NULL ||
							strstr(name, "password=") != NULL);
}

static void
refuse_misplaced_password(void)
{
	quit(TROUBLE,
		 "the name of a host, a role or a database seems to hold a password: "
		 "write -d postgresql://ROLE:PASSWORD@HOST/DATABASE");
}

static void
check_dbname(const char *dbname)
{
	bool is_uri = starts_with(dbname, "postgresql://") ||
				  starts_with(dbname, "postgres://");
	PQconninfoOption *parsed;
	bool misplaced = false;

	if (!is_uri && strchr(dbname, '=') == NULL)
	{
		if (strstr(dbname, "://") != NULL)
			quit(TROUBLE, "a connection URI must begin with postgresql://");
		if (may_hold_password(dbname))
			refuse_misplaced_password();
		return;
	}
	parsed = PQconninfoParse(dbname, NULL);
	if (parsed == NULL || (is_uri && has_stray_at_sign(dbname)))
		quit(
			TROUBLE, "the connection string is malformed: %s",
			is_uri
				? "check its parameters, and percent-encode any @, / or % in the password"
				: "check its keywords, and put a value with spaces in single quotes");
	for (const PQconninfoOption *o = parsed; o->keyword != NULL; o++)
		misplaced |= *o->dispchar != '*' && may_hold_password(o->val);
	PQconninfoFree(parsed);
	if (misplaced)
		refuse_misplaced_password();
}

static PGconn *
open_connection(const char *password)
{
	/* What a connection string says overrides what stands before dbname. */
	const char *keywords[] = {"host",
							  "port",
							  "user",
							  "password",
							  "connect_timeout",
							  "fallback_application_name",
							  "dbname",
							  "client_encoding",
							  NULL};
	const char *values[] = {option(OPT_HOST),
							option(OPT_PORT),
							option(OPT_USERNAME),
							password,
							getenv("PGCONNECT_TIMEOUT") ? NULL : "10",
							"pgidem",
							option(OPT_DBNAME),
							"UTF8",
							NULL};

	return PQconnectdbParams(keywords, values, true);
}

static void
print_notice(void *unused, const PGresult *notice)
{
	const char *message = PQresultErrorField(notice, PG_DIAG_MESSAGE_PRIMARY);
	const char *hint = PQresultErrorField(notice, PG_DIAG_MESSAGE_HINT);

	(void) unused;
	if (handle != NULL)
		pgidem_notice(handle, notice);
	fprintf(stderr, "pgidem: note: %s\n", printable(message ? message : ""));
	if (hint != NULL)
		fprintf(stderr, "pgidem: hint: %s\n", printable(hint));
}

/* The server would otherwise finish the statement, and commit it. */
static void
cancel_and_end(int signal)
{
	char ignored[1];

	PQcancel(canceller, ignored, sizeof(ignored));
	raise(signal);
}

/* The one connection, which is opened when it is first needed. */
pgidem *
database(void)
{
	struct sigaction cancel = {.sa_handler = cancel_and_end,
							   .sa_flags = SA_RESETHAND | SA_NODEFER};
	const char *variable = getenv("PGDATABASE");
	PGconn *conn;

	if (handle != NULL)
		return handle;
	if (option(OPT_HOST) && strstr(option(OPT_HOST), "://") != NULL)
		quit(TROUBLE, "--host cannot hold a URI: give it with -d");
	if (option(OPT_DBNAME))
		check_dbname(option(OPT_DBNAME));
	else if (variable != NULL && strstr(variable, "://") != NULL)
		quit(TROUBLE, "PGDATABASE cannot hold a URI: give it with -d");
	if (may_hold_password(option(OPT_HOST)) ||
		may_hold_password(option(OPT_USERNAME)) ||
		(!option(OPT_DBNAME) && may_hold_password(variable)))
		refuse_misplaced_password();

	conn = open_connection(NULL);
	if (PQconnectionNeedsPassword(conn) && !option(OPT_NO_PASSWORD) &&
		isatty(STDIN_FILENO))
	{
		PQfinish(conn);
		conn = open_connection(getpass("Password: "));
	}
	if (PQstatus(conn) != CONNECTION_OK)
		quit(TROUBLE, "%s", first_line(PQerrorMessage(conn)));
	if ((handle = pgidem_new(conn, PGIDEM_NO_PREPARE)) == NULL)
		quit(TROUBLE, "out of memory");

	PQsetNoticeReceiver(conn, print_notice, NULL);
	canceller = PQgetCancel(conn);
	sigaction(SIGINT, &cancel, NULL);
	sigaction(SIGTERM, &cancel, NULL);
	return handle;
}

void
disconnect(void)
{
	if (handle != NULL)
		PQfinish(pgidem_conn(handle));
}

/* How a command that we suggest must begin, to reach this same database. */
const char *
own_command(void)
{
	PGconn *conn = pgidem_conn(database());

	if (!option(OPT_DBNAME) && !option(OPT_HOST) && !option(OPT_PORT) &&
		!option(OPT_USERNAME))
		return "pgidem";
	return format("pgidem -h %s -p %s -U %s -d %s", shell_word(PQhost(conn)),
				  shell_word(PQport(conn)), shell_word(PQuser(conn)),
				  shell_word(PQdb(conn)));
}

/* A command for one key.  "command" includes any options. */
const char *
key_command(const char *command, const char *scope, const char *key)
{
	return format("%s %s%s %s %s", own_command(), command,
				  *scope == '-' || *key == '-' ? " --" : "", shell_word(scope),
				  shell_word(key));
}
