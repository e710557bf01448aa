/*
 * doctor.c
 *		pgidem doctor: what may be wrong with an installation, and the fixes.
 *
 * It changes nothing.  Most checks are one query, whose rows are the findings.
 */
#include "command.h"

typedef struct Check
{
	const char *name;
	/* Gives a finding and its fix: SQL, or NULL, a command and its operand. */
	const char *sql;
	const char *all_well;
	bool reads_keys; /* which no level allows, so it may be left out */
} Check;

/* clang-format off */

/* The operations that all routes without a name share. */
#define UNNAMED "('', 'POST', 'PUT', 'PATCH', 'DELETE')"

/* After a failure, such a key is free and its effect unknown.  It is in no list of doubts. */
#define ABANDONED \
	"FROM idempotency.idempotency_keys WHERE takeover AND NOT erased AND state IN ('processing', 'released')" \
	" AND lease_until < now() - interval '1 hour' AND expires_at > now()"

static const Check checks[] = {
	{"open functions",
	 "SELECT format('Every role may call functions that need a level, such as %s().', max(proname::text)),"
	 "       CASE WHEN NOT repairable THEN format('REVOKE EXECUTE ON FUNCTION %s FROM PUBLIC;',"
	 "                                            string_agg(oid::regproc::text, ', ' ORDER BY proname)) END,"
	 "       'install'"
	 "  FROM pg_proc, (SELECT to_regproc('idempotency._request') IS NOT NULL AND"
	 "                        has_function_privilege('public', 'idempotency._set_access'::regproc, 'EXECUTE')) r (repairable)"
	 " WHERE pronamespace = 'idempotency'::regnamespace AND has_function_privilege('public', oid, 'EXECUTE')"
	 "   AND proname <> ALL ('{api_version,max_result_size,fingerprint,fingerprint_request,canonical_json,derive_key,"
	 "_in_doubt,_expired,_parse_json}')"
	 " GROUP BY repairable",
	 "Only roles with a level may reach the keys."},

	{"durability",
	 "SELECT format('%s is off, so a crash can lose the key of a request that was answered.', name),"
	 "       format('ALTER SYSTEM SET %s = on; SELECT pg_reload_conf();', name)"
	 "  FROM pg_settings WHERE name IN ('fsync', 'synchronous_commit') AND setting = 'off'"
	 "   AND source NOT IN ('global', 'database', 'user', 'database user', 'client') "
	 "UNION ALL "
	 "SELECT format('synchronous_commit is off for %s, so a crash can lose the key of a request that was answered.', whom),"
	 "       format('ALTER %s RESET synchronous_commit;', whom)"
	 "  FROM pg_db_role_setting LEFT JOIN pg_database d ON d.oid = setdatabase, unnest(setconfig) setting,"
	 "       concat_ws(' IN ', 'ROLE ' || CASE WHEN setrole <> 0 THEN setrole::regrole::text WHEN datname IS NULL THEN 'ALL' END,"
	 "                 'DATABASE ' || quote_ident(datname)) whom"
	 " WHERE setting ~* '^synchronous_commit=(off|false|no|0)$' AND (datname = current_database()) IS NOT FALSE"
	 "   AND (setrole = 0 OR has_function_privilege(setrole, 'idempotency.complete'::regproc, 'EXECUTE')) "
	 "UNION ALL "
	 "SELECT 'The keys table is unlogged, so a crash empties it.', 'ALTER TABLE idempotency.idempotency_keys SET LOGGED;'"
	 "  FROM pg_class WHERE oid = 'idempotency.idempotency_keys'::regclass AND relpersistence = 'u'",
	 "A committed key survives a crash."},

	{"purge",
	 "SELECT format('A record that expired %s ago is still stored. %s', date_trunc('second', purge_lag),"
	 "              CASE WHEN last_error IS NOT NULL THEN format('The worker failed: %s.', last_error)"
	 "                   WHEN preloaded THEN 'See that idempotency.purge_enabled and purge_interval leave the worker on.'"
	 "                   ELSE 'There is no worker, so run the fix every minute unless a package purges.' END),"
	 "       NULL, 'purge'"
	 "  FROM idempotency.health"
	 " WHERE purge_lag > interval '10 min' + 2 * coalesce(current_setting('idempotency.purge_interval', true), '0')::interval",
	 "No expired record has waited long."},

	{"keys in doubt",
	 "SELECT format('Operation %s has keys in doubt: %s, the first since %s. Settle each one.', to_json(operation), count(*),"
	 "              date_trunc('second', min(lease_until))), NULL, 'doubts --operation', operation"
	 "  FROM idempotency.in_doubt WHERE operation NOT IN " UNNAMED " GROUP BY operation "
	 "UNION ALL "
	 "SELECT format('Unnamed routes have keys in doubt: %s, the first since %s. No reconciler can tell whose they are, "
	 "so settle each by hand, and give every route of mode external an operation.', count(*),"
	 "              date_trunc('second', min(lease_until))), NULL, 'doubts --operation', operation"
	 "  FROM idempotency.in_doubt WHERE operation IN " UNNAMED " GROUP BY operation",
	 "No key is in doubt."},

	{"takeover",
	 "SELECT format('Keys claimed with takeover were left unfinished, and no retry came within an hour: %s. "
	 "They would expire with their effect unknown. The fix puts them in doubt, to be settled.', count(*)),"
	 "       $$SELECT (idempotency.claim(scope, key, fingerprint, operation, lease => '1 ms')).outcome " ABANDONED ";$$"
	 "  " ABANDONED " HAVING count(*) > 0",
	 "No takeover key has lost its caller.", true},

	{"late retries",
	 "SELECT format('Retries came after their key had expired, and ran again: %s, of %s. Keep keys for longer.',"
	 "              late_retries, coalesce('operation ' || to_json(operation), 'any operation'))"
	 "       || CASE WHEN operation IS NULL THEN ' Without a superuser, give each operation a policy.' ELSE '' END,"
	 "       CASE WHEN operation IS NULL"
	 "            THEN format('ALTER DATABASE %I SET idempotency.default_ttl = ''%ss'';', current_database(),"
	 "                        extract(epoch FROM longer)::bigint)"
	 "            ELSE format('INSERT INTO idempotency.policies (operation, ttl) VALUES (%L, %L)"
	 " ON CONFLICT (operation) DO UPDATE SET ttl = excluded.ttl;', operation, longer) END"
	 "       || coalesce(' SELECT pg_stat_reset_single_table_counters(''' || to_regclass('idempotency._tally_late_retry')"
	 "                   || '''::regclass);', ' SELECT idempotency.stats_reset();')"
	 "  FROM idempotency.ttl_report, justify_hours(least(greatest(2 * ttl, '1 day'), '50 years')) longer"
	 " WHERE late_retries > 0",
	 "No retry was seen after its key had expired."},

	/* The records of a route with the policy "POST /path" have its ttl, but the operation POST. */
	{"policies",
	 "SELECT format('No stored key has used the policy %s. If it is misspelt, its keys get the default ttl: "
	 "give it the right name, or else delete it.', to_json(operation)),"
	 "       format('DELETE FROM idempotency.policies WHERE operation = %L;', operation)"
	 "  FROM idempotency.policies p"
	 " WHERE EXISTS (SELECT FROM idempotency.idempotency_keys) AND NOT EXISTS ("
	 "       SELECT FROM idempotency.idempotency_keys k WHERE k.operation = p.operation"
	 "           OR starts_with(p.operation, k.operation || ' /') AND (k.expires_at - k.lease_until = p.ttl) IS NOT FALSE)",
	 "No policy is unused.", true},
};

/* $1 is the levels that --role expects.  Of each level it tries an old call and the newest. */
static const Check roles = {
	"roles",
	"SELECT format('Role %s may not make the calls of the level %s.', role, level), NULL,"
	"       'install --grant', pg_get_userbyid(role) || '=' || level"
	"  FROM (SELECT grantee::regrole, attname::text FROM pg_attribute, aclexplode(attacl)"
	"         WHERE attrelid = 'idempotency._levels'::regclass AND grantee <> 0"
	"        UNION SELECT (value ->> 0)::regrole, value ->> 1 FROM json_array_elements($1)) r (role, level)"
	"  JOIN (VALUES ('application', '{claim,complete,http_begin,http_finish}'), ('monitor', '{metrics}'),"
	"               ('support', '{inspect,list_keys}'), ('reconciler', '{recover,complete,list_keys}'),"
	"               ('operator', '{erase,erase_scope}')) l (level, calls) USING (level)"
	" WHERE NOT (SELECT bool_and(has_function_privilege(role, ('idempotency.' || call)::regproc, 'EXECUTE'))"
	"              FROM unnest(calls::text[]) call)",
	"Each role has the calls of its levels."};

/* clang-format on */

static const char *
fix_in(const PGresult *rows, int row)
{
	const char *sql = value_in(rows, row, 1);
	const char *word = PQnfields(rows) > 3 ? value_in(rows, row, 3) : NULL;

	if (sql != NULL)
		return format("Fix, in SQL: %s", sql);
	return format("Fix: %s %s%s%s", own_command(), value_in(rows, row, 2),
				  word ? " " : "", word ? shell_word(word) : "");
}

static void
run(const Check *check, const char *const *arguments)
{
	PGresult *rows = try_query(check->sql, arguments);

	if (rows == NULL && failed_with("42501") && check->reads_keys)
		report(SKIPPED, check->name,
			   "Only the owner of the database may read the keys table.",
			   NULL);
	else if (rows == NULL && failed_with("42501"))
		report(UNKNOWN, check->name, last_error(),
			   "Connect as the owner, or as a role with the level operator.");
	else if (rows == NULL)
		report(failed_with("55000") ? SKIPPED : UNKNOWN, check->name,
			   last_error(), NULL);
	else if (PQntuples(rows) == 0)
		report(PASSED, check->name, check->all_well, NULL);

	for (int row = 0; row < PQntuples(rows); row++)
		report(FAILED, check->name, value_in(rows, row, 0), fix_in(rows, row));
	PQclear(rows);
}

/* What --role says, as JSON. */
static const char *
expected_levels(void)
{
	const char *pairs = "";

	for (const char *const *r = repeated_option(OPT_ROLE); *r != NULL; r++)
	{
		const char *role;
		const char *level;

		split_grant(*r, &role, &level);
		pairs = format("%s%s[%s, %s]", pairs, *pairs ? ", " : "",
					   json_string(find_role(role)), json_string(level));
	}
	return format("[%s]", pairs);
}

ExitStatus
run_doctor(char **operands)
{
	const char *expected = expected_levels();
	Installation found = find_installation();

	(void) operands;
	if (found.edition == NULL || found.age < 0)
	{
		report(FAILED, "release", describe_installation(found),
			   format("Fix: %s", install_command(found)));
		return end_report(NULL);
	}
	report(PASSED, "release", describe_installation(found), NULL);

	/* That is right for an application that connects as the owner. */
	if (option(OPT_ROLE) == NULL &&
		!query_is_true("SELECT true FROM pg_attribute, aclexplode(attacl)"
					   " WHERE attrelid = 'idempotency._levels'::regclass",
					   NULL))
		report(
			NOTED, "roles",
			"No role has a level, so only the owner can use the keys.",
			format(
				"To let your application in: %s install --grant ROLE=application",
				own_command()));
	else
		run(&roles, WITH(expected));

	for (size_t i = 0; i < LENGTH(checks); i++)
		run(&checks[i], NULL);
	return end_report("All is well.");
}
