/*
 * statements.c
 *		All the SQL that the library sends.
 *
 * Functions are called in the target list, and a claim_result comes back as
 * one composite value.  Calling them in FROM would cost the server a
 * tuplestore, and the description of eleven columns, on every call.
 *
 * Names carry the release, so that two releases can share a connection.
 */
#include "internal.h"

/* clang-format off */

#define NAME(name) "pgidem_" PGIDEM_VERSION "_" name

/*
 * A cancelled wait for a synchronous standby is only a warning, so a session
 * that has turned warnings off gets them back until its transaction ends.
 * That adds to the cost of every replay, so it is left out for a
 * session that began with warnings on and no such standby, and has SET nothing.
 */
#define WARNINGS_ARE_ON "pg_catalog.textne(pg_catalog.current_setting('client_min_messages'), 'error')"
#define WITH_WARNINGS \
	" AND (" WARNINGS_ARE_ON " OR pg_catalog.set_config('client_min_messages', 'warning', true) IS NOT NULL)"
#define WATCH_IS_NEEDLESS \
	WARNINGS_ARE_ON " AND pg_catalog.texteq(pg_catalog.current_setting('synchronous_standby_names'), '')"

/* A caching proxy, such as Hyperdrive, passes on a SELECT that reads the time. */
#define UNCACHED " WHERE pg_catalog.now() IS NOT NULL"

#define READS(name, sql) {{NAME(name), sql UNCACHED}}, false
#define WRITES(name, sql) {{NAME(name), sql UNCACHED}, {NAME(name "_watched"), sql UNCACHED WITH_WARNINGS}}, true

/* JSON is sent as bytea: the server's log would quote what a cast refuses. */
#define JSON(parameter) "idempotency._parse_json(" parameter ")"

/*
 * A database that lacks that function must refuse the claim, and not the
 * result of work that has been done.  The planner drops the sub-SELECT.
 */
#define CLAIMS(name, sql) WRITES(name, sql " FROM (SELECT " JSON("NULL") ") needed")

#define COMMAND(name, sql) {{{NAME(name), sql}}, false, {0}}

#define CALL(access, function, arguments, ...) \
	{access(function, "SELECT idempotency." function arguments), {__VA_ARGS__}}

/*
 * A call that starts with scope, key, payload and operation, in the three
 * forms that the payload can take.  $5 is the members to ignore in JSON.
 */
#define PAYLOAD_FORMS(...) \
	FORM("", "$3", BYTEAOID, __VA_ARGS__), \
	FORM("_json", "idempotency.fingerprint(" JSON("$3") ", $5)", BYTEAOID, __VA_ARGS__), \
	FORM("_bytes", "pg_catalog.sha256($3)", BYTEAOID, __VA_ARGS__)
#define FORM(suffix, payload, type, access, function, rest, ...) \
	{access(function suffix, "SELECT idempotency." function "($1, $2, " payload ", $4" rest ")"), \
	 {TEXTOID, TEXTOID, type, TEXTOID, __VA_ARGS__}}

const Statement pgi_statements[STMT_COUNT] = {
	[STMT_PROBE] = {READS("probe", "SELECT pg_catalog.pg_backend_pid(), " WATCH_IS_NEEDLESS), {0}},
	[STMT_BEGIN] = COMMAND("begin", "BEGIN"),
	[STMT_BEGIN_REPEATABLE_READ] = COMMAND("begin_repeatable_read", "BEGIN ISOLATION LEVEL REPEATABLE READ"),
	[STMT_BEGIN_SERIALIZABLE] = COMMAND("begin_serializable", "BEGIN ISOLATION LEVEL SERIALIZABLE"),
	[STMT_COMMIT] = COMMAND("commit", "COMMIT"),
	[STMT_SAVEPOINT] = COMMAND("savepoint", SAVEPOINT),
	[STMT_RELEASE_SAVEPOINT] = COMMAND("release_savepoint", "RELEASE " SAVEPOINT),
	[STMT_UNDO_WORK] = COMMAND("undo_work", "ROLLBACK TO " SAVEPOINT),
	[STMT_NOTHING] = {WRITES("nothing", "SELECT"), {0}},

	[STMT_CLAIM] = PAYLOAD_FORMS(CLAIMS, "_claim", "",
		TEXTARRAYOID),
	[STMT_CLAIM_OPTIONS] = PAYLOAD_FORMS(CLAIMS, "claim", ", $6, $7, $8, $9, $10, $11",
		TEXTARRAYOID, INTERVALOID, INTERVALOID, INTERVALOID, BOOLOID, TEXTOID, UUIDOID),
	[STMT_VERIFY] = PAYLOAD_FORMS(READS, "verify", "",
		TEXTARRAYOID),
	[STMT_FIRST_TIME] = PAYLOAD_FORMS(WRITES, "first_time", ", $6, $7",
		TEXTARRAYOID, INTERVALOID, INTERVALOID),
	[STMT_COMPLETE] = CALL(WRITES, "complete", "($1, $2, $3, " JSON("$4") ", $5, $6)",
		TEXTOID, TEXTOID, UUIDOID, BYTEAOID, INT4OID, BYTEAOID),
	[STMT_FAIL] = CALL(WRITES, "fail", "($1, $2, $3, " JSON("$4") ", $5, $6)",
		TEXTOID, TEXTOID, UUIDOID, BYTEAOID, INT4OID, BYTEAOID),
	[STMT_RELEASE] = CALL(WRITES, "release", "($1, $2, $3)",
		TEXTOID, TEXTOID, UUIDOID),
	[STMT_CHECKPOINT] = CALL(WRITES, "checkpoint", "($1, $2, $3, " JSON("$4") ")",
		TEXTOID, TEXTOID, UUIDOID, BYTEAOID),
	[STMT_EXTEND] = CALL(WRITES, "extend", "($1, $2, $3, $4)",
		TEXTOID, TEXTOID, UUIDOID, INTERVALOID),
	[STMT_FINGERPRINT] = CALL(READS, "fingerprint", "(" JSON("$1") ", $2)",
		BYTEAOID, TEXTARRAYOID),
	[STMT_DERIVE_KEY] = CALL(READS, "derive_key", "($1, $2, $3)",
		TEXTOID, TEXTOID, TEXTOID),
	[STMT_RECOVER] = CALL(WRITES, "recover", "($1, $2, $3)",
		TEXTOID, TEXTOID, INTERVALOID),
	[STMT_ERASE] = CALL(WRITES, "erase", "($1, $2, $3)",
		TEXTOID, TEXTOID, TEXTOID),
	[STMT_PURGE] = CALL(WRITES, "purge", "($1)",
		INT4OID),
	[STMT_API_VERSION] = CALL(READS, "api_version", "()",
		0),
	[STMT_FINGERPRINT_REQUEST] = CALL(READS, "fingerprint_request", "($1, $2, $3, COALESCE($4, '{}'))",
		BYTEAOID, TEXTOID, TEXTOID, TEXTARRAYOID),
	[STMT_FIRST_TIME_BATCH] = {
		WRITES("first_time_batch", "SELECT ordinal FROM idempotency.first_time_batch($1, $2, $3, $4, $5, $6)"),
		{TEXTOID, TEXTARRAYOID, BYTEAARRAYOID, TEXTOID, INTERVALOID, INTERVALOID}},
	[STMT_RUN] = CALL(WRITES, "run", "($1, $2, " JSON("$3") ", $4, $5, $6, $7, $8)",
		TEXTOID, TEXTOID, BYTEAOID, TEXTOID, TEXTOID, INTERVALOID, INTERVALOID, TEXTOID),
	[STMT_INSPECT] = CALL(READS, "inspect", "($1, $2)",
		TEXTOID, TEXTOID),
	[STMT_RECOVER_NEXT] = CALL(WRITES, "recover_next", "($1, $2, $3)",
		TEXTOID, INT4OID, INTERVALOID),
	[STMT_FORGET] = CALL(WRITES, "forget", "($1, $2)",
		TEXTOID, TEXTOID),
	[STMT_RETAIN] = CALL(WRITES, "retain", "($1, $2, $3)",
		TEXTOID, INTERVALOID, TEXTOID),
	[STMT_IMPORT_KEY] = PAYLOAD_FORMS(WRITES, "import_key", ", $6, $7, " JSON("$8") ", $9, $10, $11, $12, $13",
		TEXTARRAYOID, BOOLOID, TEXTOID, BYTEAOID, INT4OID, BYTEAOID, TIMESTAMPTZOID, INTERVALOID, TEXTOID),
	[STMT_HTTP_BEGIN] = CALL(WRITES, "http_begin",
		"($1, $2, $3, $4, $5, $6, $7, COALESCE($8, '{}'), $9, $10, $11, $12, $13, $14, $15)",
		TEXTOID, TEXTOID, TEXTOID, TEXTOID, TEXTOID, BYTEAOID, TEXTOID, TEXTARRAYOID,
		INTERVALOID, INTERVALOID, INTERVALOID, BOOLOID, TEXTOID, UUIDOID, TEXTOID),
	[STMT_HTTP_FINISH] = CALL(WRITES, "http_finish", "($1, $2, $3, $4, $6, COALESCE(" JSON("$5") ", '{}'), $7, $8, $9)",
		TEXTOID, TEXTOID, UUIDOID, TEXTOID, BYTEAOID, INT4OID, BYTEAOID, TEXTOID, BOOLOID),
	[STMT_LIST_KEYS] = CALL(READS, "list_keys", "($1, $2, $3, $4)",
		TEXTOID, TEXTOID, TEXTOID, INT4OID),
	[STMT_LIST_IN_DOUBT] = {
		READS("list_in_doubt",
			"SELECT d FROM (SELECT * FROM idempotency.in_doubt WHERE $1 IS NULL OR pg_catalog.texteq(operation, $1)"
			" ORDER BY lease_until, scope, key LIMIT $2) d"),
		{TEXTOID, INT4OID}},
	[STMT_ERASE_SCOPE] = CALL(WRITES, "erase_scope", "($1)",
		TEXTOID),
	[STMT_NEEDS_PURGING] = CALL(READS, "needs_purging", "()",
		0),
};

/* clang-format on */
