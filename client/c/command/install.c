/*
 * install.c
 *		pgidem install.
 *
 * It is one transaction, so a grant that fails leaves the database as it was.
 */
#include <string.h>

#include "command.h"

/* sql/portable.sql, from which the Makefile writes a source file. */
extern const unsigned char portable_script[];

const char *
describe_installation(Installation found)
{
	const char *name = PQdb(pgidem_conn(database()));

	if (found.edition == NULL)
		return format("Database \"%s\" has no pg_idempotency.", name);
	return format("Database \"%s\" has pg_idempotency %s, as the %s%s.", name,
				  found.version,
				  strcmp(found.edition, "portable") == 0 ? "portable edition"
														 : "extension",
				  found.age < 0 ? ", and needs " PGIDEM_VERSION : "");
}

const char *
install_command(Installation found)
{
	return format("%s install%s", own_command(),
				  found.edition ? " --update" : "");
}

/* The portable script's lock, which the packages take too. */
static void
wait_for_other_installers(void)
{
	execute("SELECT pg_advisory_xact_lock(7594306396727371124)");
	/* Unlike an advisory lock, that on an object renews the catalog caches. */
	execute("SELECT pg_get_object_address('schema', '{pg_catalog}', '{}')");
}

/* Whether CREATE or ALTER EXTENSION would bring this release or a later one.
 */
static bool
server_has_files(void)
{
	return query_is_true(
		"SELECT string_to_array(default_version, '.')::int[] >= string_to_array($1, '.')::int[]"
		"  FROM pg_available_extensions WHERE name = 'pg_idempotency'",
		WITH(pgidem_version()));
}

static void
create(void)
{
	if (server_has_files())
	{
		PGresult *created;

		execute("SAVEPOINT extension");
		created = try_query("CREATE EXTENSION pg_idempotency", NULL);
		PQclear(created);
		if (created != NULL)
			return;
		if (!failed_with("42501"))
			quit_with_last_error();
		execute("ROLLBACK TO extension");
	}
	execute((const char *) portable_script);
}

static void
update_extension(void)
{
	if (!server_has_files())
		quit(
			FINDING,
			"the server lacks the files of pg_idempotency %s: install its package there first",
			pgidem_version());
	execute("ALTER EXTENSION pg_idempotency UPDATE");
}

/* Does what is due, and names it. */
static const char *
install(Installation found)
{
	if (found.edition == NULL)
	{
		create();
		return "installed";
	}
	if (found.age < 0 && !option(OPT_UPDATE))
		quit(FINDING, "%s Run: %s", describe_installation(found),
			 install_command(found));

	/* At the current release, the script closes functions that are open. */
	if (found.age <= 0 && strcmp(found.edition, "portable") == 0)
		execute((const char *) portable_script);
	else if (found.age < 0)
		update_extension();
	if (option(OPT_UPDATE))
		execute("SELECT idempotency.update_access()");
	return found.age < 0 ? "updated" : "none";
}

ExitStatus
run_install(char **operands)
{
	const char *const *grants = repeated_option(OPT_GRANT);
	const char *action;
	const char *sentence;
	const char *role;
	const char *level;
	Installation found;

	(void) operands;
	for (int i = 0; grants[i] != NULL; i++)
		split_grant(grants[i], &role, &level);

	begin();
	wait_for_other_installers();
	action = install(find_installation());
	found = find_installation();
	sentence = describe_installation(found);
	if (strcmp(action, "none") != 0)
		sentence = format("%s It was %s just now.", sentence, action);
	for (int i = 0; grants[i] != NULL; i++)
	{
		split_grant(grants[i], &role, &level);
		role = find_role(role);
		query_value("SELECT idempotency.grant_access($1, $2)",
					WITH(role, level));
		sentence =
			format("%s Role %s has the level %s.", sentence, role, level);
	}
	execute("COMMIT");

	print_outcome((Field[]){{"edition", found.edition},
							{"version", found.version},
							{"action", action},
							{NULL}},
				  sentence);
	return ALL_WELL;
}
