/*
 * statements.c
 *		All the SQL that the library sends.
 *
 * Functions are called in the target list, and a claim_result comes back as
 * one composite value.  Calling them in FROM would cost the server a
 * tuplestore, and the description of eleven columns, on every call.
 */
#include "internal.h"

/* clang-format off */

#define CALL(function, arguments, writes, ...) \
	{"pgidem_" function, "SELECT idempotency." function arguments, writes, {__VA_ARGS__}}

/*
 * A call that starts with scope, key, payload and operation, in the three
 * forms that the payload can take.  $5 is the members to ignore in JSON.
 */
#define PAYLOAD_FORMS(function, ...) \
	FORM(function, "", "$3", BYTEAOID, __VA_ARGS__), \
	FORM(function, "_json", "idempotency.fingerprint($3, $5)", JSONBOID, __VA_ARGS__), \
	FORM(function, "_bytes", "pg_catalog.sha256($3)", BYTEAOID, __VA_ARGS__)
#define FORM(function, suffix, payload, type, rest, writes, ...) \
	{"pgidem_" function suffix, \
	 "SELECT idempotency." function "($1, $2, " payload ", $4" rest ")", \
	 writes, {TEXTOID, TEXTOID, type, TEXTOID, __VA_ARGS__}}

/* clang-format on */

const Statement pgi_statements[STMT_COUNT] = {
	[STMT_BEGIN] = {"pgidem_begin", "BEGIN", false, {0}},
	[STMT_BEGIN_REPEATABLE_READ] = {"pgidem_begin_repeatable_read",
									"BEGIN ISOLATION LEVEL REPEATABLE READ",
									false,
									{0}},
	[STMT_BEGIN_SERIALIZABLE] = {"pgidem_begin_serializable",
								 "BEGIN ISOLATION LEVEL SERIALIZABLE",
								 false,
								 {0}},
	[STMT_COMMIT] = {"pgidem_commit", "COMMIT", false, {0}},
	[STMT_CLAIM] = PAYLOAD_FORMS("_claim", "", true, TEXTARRAYOID),
	[STMT_CLAIM_OPTIONS] = PAYLOAD_FORMS(
		"claim", ", $6, $7, $8, $9, $10, $11", true, TEXTARRAYOID, INTERVALOID,
		INTERVALOID, INTERVALOID, BOOLOID, TEXTOID, UUIDOID),
	[STMT_VERIFY] = PAYLOAD_FORMS("verify", "", false, TEXTARRAYOID),
	[STMT_FIRST_TIME] = PAYLOAD_FORMS("first_time", ", $6, $7", true,
									  TEXTARRAYOID, INTERVALOID, INTERVALOID),
	[STMT_COMPLETE] =
		CALL("complete", "($1, $2, $3, $4, $5, $6)", true, TEXTOID, TEXTOID,
			 UUIDOID, JSONBOID, INT4OID, BYTEAOID),
	[STMT_FAIL] = CALL("fail", "($1, $2, $3, $4, $5, $6)", true, TEXTOID,
					   TEXTOID, UUIDOID, JSONBOID, INT4OID, BYTEAOID),
	[STMT_RELEASE] =
		CALL("release", "($1, $2, $3)", true, TEXTOID, TEXTOID, UUIDOID),
	[STMT_CHECKPOINT] = CALL("checkpoint", "($1, $2, $3, $4)", true, TEXTOID,
							 TEXTOID, UUIDOID, JSONBOID),
	[STMT_EXTEND] = CALL("extend", "($1, $2, $3, $4)", true, TEXTOID, TEXTOID,
						 UUIDOID, INTERVALOID),
	[STMT_FINGERPRINT] =
		CALL("fingerprint", "($1, $2)", false, JSONBOID, TEXTARRAYOID),
	[STMT_DERIVE_KEY] =
		CALL("derive_key", "($1, $2, $3)", false, TEXTOID, TEXTOID, TEXTOID),
	[STMT_RECOVER] =
		CALL("recover", "($1, $2, $3)", true, TEXTOID, TEXTOID, INTERVALOID),
	[STMT_ERASE] =
		CALL("erase", "($1, $2, $3)", true, TEXTOID, TEXTOID, TEXTOID),
	[STMT_PURGE] = CALL("purge", "($1)", true, INT4OID),
};
