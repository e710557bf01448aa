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
	" WHERE " WARNINGS_ARE_ON " OR pg_catalog.set_config('client_min_messages', 'warning', true) IS NOT NULL"
#define WATCH_IS_NEEDLESS \
	WARNINGS_ARE_ON " AND pg_catalog.texteq(pg_catalog.current_setting('synchronous_standby_names'), '')"

#define READS(name, sql) {{NAME(name), sql}}, false
#define WRITES(name, sql) {{NAME(name), sql}, {NAME(name "_watched"), sql WITH_WARNINGS}}, true

#define SINCE_1_0(function) NULL
#define SINCE_1_1(function) \
	"the server lacks idempotency." function "(): update pg_idempotency to 1.1 or later. " \
	"Run ALTER EXTENSION pg_idempotency UPDATE, or the newer portable.sql."

#define COMMAND(name, sql) {NULL, READS(name, sql), {0}}

#define CALL(since, access, function, arguments, ...) \
	{since(function), access(function, "SELECT idempotency." function arguments), {__VA_ARGS__}}

/*
 * A call that starts with scope, key, payload and operation, in the three
 * forms that the payload can take.  $5 is the members to ignore in JSON.
 */
#define PAYLOAD_FORMS(...) \
	FORM("", "$3", BYTEAOID, __VA_ARGS__), \
	FORM("_json", "idempotency.fingerprint($3, $5)", JSONBOID, __VA_ARGS__), \
	FORM("_bytes", "pg_catalog.sha256($3)", BYTEAOID, __VA_ARGS__)
#define FORM(suffix, payload, type, since, access, function, rest, ...) \
	{since(function), \
	 access(function suffix, "SELECT idempotency." function "($1, $2, " payload ", $4" rest ")"), \
	 {TEXTOID, TEXTOID, type, TEXTOID, __VA_ARGS__}}

const Statement pgi_statements[STMT_COUNT] = {
	[STMT_PROBE] = COMMAND("probe", "SELECT pg_catalog.pg_backend_pid(), " WATCH_IS_NEEDLESS),
	[STMT_BEGIN] = COMMAND("begin", "BEGIN"),
	[STMT_BEGIN_REPEATABLE_READ] = COMMAND("begin_repeatable_read", "BEGIN ISOLATION LEVEL REPEATABLE READ"),
	[STMT_BEGIN_SERIALIZABLE] = COMMAND("begin_serializable", "BEGIN ISOLATION LEVEL SERIALIZABLE"),
	[STMT_COMMIT] = COMMAND("commit", "COMMIT"),
	[STMT_SAVEPOINT] = COMMAND("savepoint", SAVEPOINT),
	[STMT_RELEASE_SAVEPOINT] = COMMAND("release_savepoint", "RELEASE " SAVEPOINT),

	[STMT_CLAIM] = PAYLOAD_FORMS(SINCE_1_0, WRITES, "_claim", "",
		TEXTARRAYOID),
	[STMT_CLAIM_OPTIONS] = PAYLOAD_FORMS(SINCE_1_0, WRITES, "claim", ", $6, $7, $8, $9, $10, $11",
		TEXTARRAYOID, INTERVALOID, INTERVALOID, INTERVALOID, BOOLOID, TEXTOID, UUIDOID),
	[STMT_VERIFY] = PAYLOAD_FORMS(SINCE_1_0, READS, "verify", "",
		TEXTARRAYOID),
	[STMT_FIRST_TIME] = PAYLOAD_FORMS(SINCE_1_0, WRITES, "first_time", ", $6, $7",
		TEXTARRAYOID, INTERVALOID, INTERVALOID),
	[STMT_COMPLETE] = CALL(SINCE_1_0, WRITES, "complete", "($1, $2, $3, $4, $5, $6)",
		TEXTOID, TEXTOID, UUIDOID, JSONBOID, INT4OID, BYTEAOID),
	[STMT_FAIL] = CALL(SINCE_1_0, WRITES, "fail", "($1, $2, $3, $4, $5, $6)",
		TEXTOID, TEXTOID, UUIDOID, JSONBOID, INT4OID, BYTEAOID),
	[STMT_RELEASE] = CALL(SINCE_1_0, WRITES, "release", "($1, $2, $3)",
		TEXTOID, TEXTOID, UUIDOID),
	[STMT_CHECKPOINT] = CALL(SINCE_1_0, WRITES, "checkpoint", "($1, $2, $3, $4)",
		TEXTOID, TEXTOID, UUIDOID, JSONBOID),
	[STMT_EXTEND] = CALL(SINCE_1_0, WRITES, "extend", "($1, $2, $3, $4)",
		TEXTOID, TEXTOID, UUIDOID, INTERVALOID),
	[STMT_FINGERPRINT] = CALL(SINCE_1_0, READS, "fingerprint", "($1, $2)",
		JSONBOID, TEXTARRAYOID),
	[STMT_DERIVE_KEY] = CALL(SINCE_1_0, READS, "derive_key", "($1, $2, $3)",
		TEXTOID, TEXTOID, TEXTOID),
	[STMT_RECOVER] = CALL(SINCE_1_0, WRITES, "recover", "($1, $2, $3)",
		TEXTOID, TEXTOID, INTERVALOID),
	[STMT_ERASE] = CALL(SINCE_1_0, WRITES, "erase", "($1, $2, $3)",
		TEXTOID, TEXTOID, TEXTOID),
	[STMT_PURGE] = CALL(SINCE_1_0, WRITES, "purge", "($1)",
		INT4OID),

	[STMT_API_VERSION] = CALL(SINCE_1_1, READS, "api_version", "()",
		0),
	[STMT_FINGERPRINT_REQUEST] = CALL(SINCE_1_1, READS, "fingerprint_request", "($1, $2, $3, COALESCE($4, '{}'))",
		BYTEAOID, TEXTOID, TEXTOID, TEXTARRAYOID),
	[STMT_FIRST_TIME_BATCH] = {
		SINCE_1_1("first_time_batch"),
		WRITES("first_time_batch", "SELECT ordinal FROM idempotency.first_time_batch($1, $2, $3, $4, $5, $6)"),
		{TEXTOID, TEXTARRAYOID, BYTEAARRAYOID, TEXTOID, INTERVALOID, INTERVALOID}},
	[STMT_RUN] = CALL(SINCE_1_1, WRITES, "run", "($1, $2, $3, $4, $5, $6, $7, $8)",
		TEXTOID, TEXTOID, JSONBOID, TEXTOID, TEXTOID, INTERVALOID, INTERVALOID, TEXTOID),
	[STMT_INSPECT] = CALL(SINCE_1_1, READS, "inspect", "($1, $2)",
		TEXTOID, TEXTOID),
	[STMT_RECOVER_NEXT] = CALL(SINCE_1_1, WRITES, "recover_next", "($1, $2, $3)",
		TEXTOID, INT4OID, INTERVALOID),
	[STMT_FORGET] = CALL(SINCE_1_1, WRITES, "forget", "($1, $2)",
		TEXTOID, TEXTOID),
	[STMT_RETAIN] = CALL(SINCE_1_1, WRITES, "retain", "($1, $2, $3)",
		TEXTOID, INTERVALOID, TEXTOID),
	[STMT_IMPORT_KEY] = PAYLOAD_FORMS(SINCE_1_1, WRITES, "import_key", ", $6, $7, $8, $9, $10, $11, $12, $13",
		TEXTARRAYOID, BOOLOID, TEXTOID, JSONBOID, INT4OID, BYTEAOID, TIMESTAMPTZOID, INTERVALOID, TEXTOID),
};

/* clang-format on */
