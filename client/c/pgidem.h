/*
 * pgidem.h
 *		libpgidem, the C client of pg_idempotency.
 *
 * The library is thin: every decision is the server's.  It borrows your
 * PGconn, so calls join your transaction, or commit at once outside one.  It
 * never prints or exits, and has no global state.  A handle, like its
 * connection, is for one thread at a time.
 *
 * Most programs need only pgidem_new(), one of the pgidem_run calls, and
 * the accessors of a result.  Build with
 *
 *		cc app.c $(pkg-config --cflags --libs libpgidem)
 *
 * Strings are NUL-terminated, in the connection's client encoding.  Durations
 * are in milliseconds, and times in microseconds since 1970.  An output
 * pointer may be NULL if you don't want the value; output arrays may not.
 */
#ifndef PGIDEM_H
#define PGIDEM_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <libpq-fe.h>

#ifdef __cplusplus
#define PGIDEM_BEGIN_DECLS                                                    \
	extern "C"                                                                \
	{
#define PGIDEM_END_DECLS }
#else
#define PGIDEM_BEGIN_DECLS
#define PGIDEM_END_DECLS
#endif

PGIDEM_BEGIN_DECLS

#define PGIDEM_FINGERPRINT_SIZE 32 /* bytes */
#define PGIDEM_UUID_SIZE 37		   /* a UUID as text, with its NUL */
#define PGIDEM_KEY_SIZE 256		   /* the longest key, with its NUL */
#define PGIDEM_VERSION_SIZE 16	   /* a version, with its NUL */

/* The library's release, such as "1.2". */
const char *pgidem_version(void);

/* ---- Errors ---- */

typedef enum pgidem_error
{
	PGIDEM_OK = 0,
	/* A bad argument, such as an empty key or malformed JSON (22xxx). */
	PGIDEM_ERR_INVALID,
	/* An argument is over its limit (54xxx).  A token stays good. */
	PGIDEM_ERR_LIMIT,
	/*
	 * The connection is busy or in the wrong state for this call, or a
	 * callback ended the transaction of pgidem_run().
	 */
	PGIDEM_ERR_STATE,
	PGIDEM_ERR_NO_MEMORY,
	/* The connection is lost, and this call committed nothing. */
	PGIDEM_ERR_CONNECTION,
	/*
	 * The commit may or may not have happened or last: its reply was lost, or
	 * its wait for a synchronous standby was cancelled.  Don't report a
	 * failure.  Send the same request again, to learn the outcome.
	 */
	PGIDEM_ERR_COMMIT_UNKNOWN,
	/*
	 * Run the transaction again: a serialization failure (40001), a deadlock
	 * (40P01), or prepared statements that were discarded.
	 */
	PGIDEM_ERR_RETRY,
	/* ID001: the key has another owner now.  Roll back. */
	PGIDEM_ERR_STALE_TOKEN,
	/* ID002: the token was already used to finish in another way. */
	PGIDEM_ERR_SPENT_TOKEN,
	/* ID003: pgidem_first_time() or pgidem_forget() met an unfinished key. */
	PGIDEM_ERR_UNFINISHED,
	/* ID004: pgidem_first_time() found another payload or operation. */
	PGIDEM_ERR_MISMATCH,
	/* ID005: this very finish is recorded.  Roll back; it is a success. */
	PGIDEM_ERR_ALREADY_RECORDED,
	/* The callback returned PGIDEM_ABORT, or left its transaction failed. */
	PGIDEM_ERR_ABORTED,
	/* The callback returned PGIDEM_RELEASE, and the key is free again. */
	PGIDEM_ERR_RELEASED,
	/* Any other error from the server: see pgidem_sqlstate(). */
	PGIDEM_ERR_SERVER,
	/* The operating system gave no random bytes: see errno. */
	PGIDEM_ERR_SYSTEM,
	/* The server's pg_idempotency lacks this call: update it. */
	PGIDEM_ERR_SERVER_TOO_OLD
} pgidem_error;

/* "ok", "invalid", "commit_unknown" and so on. */
const char *pgidem_error_name(pgidem_error error);

/* ---- Handles ---- */

typedef struct pgidem pgidem;

/*
 * Statements are prepared unless the connection goes through a pooler, such as
 * PgBouncer.  These two overrule that.
 */
#define PGIDEM_NO_PREPARE 0x1u
#define PGIDEM_ALWAYS_PREPARE 0x8u
/*
 * The isolation level of a transaction that pgidem_run() or pgidem_run_sql()
 * begins; with neither, the session's.
 */
#define PGIDEM_REPEATABLE_READ 0x2u
#define PGIDEM_SERIALIZABLE 0x4u
/* Inside a transaction, pgidem_run() joins it instead of refusing. */
#define PGIDEM_JOIN 0x10u

/*
 * Makes a handle, without talking to the server.  Returns NULL if conn is
 * NULL, the flags make no sense or memory is short.  A connection may have
 * any number of handles.  They go on working after PQreset(), which is yours
 * to call whenever PQstatus() is CONNECTION_BAD.
 */
pgidem *pgidem_new(PGconn *conn, unsigned flags);

/* Leaves the connection alone, and may follow PQfinish().  Accepts NULL. */
void pgidem_free(pgidem *db);

PGconn *pgidem_conn(const pgidem *db);

/* The last call's SQLSTATE and message, or "".  Good until the next call. */
const char *pgidem_sqlstate(const pgidem *db);
const char *pgidem_message(const pgidem *db);

/* How often the run calls retry after PGIDEM_ERR_RETRY; at first, 5. */
void pgidem_set_retries(pgidem *db, unsigned retries);

/*
 * The server reports a cancelled wait for a synchronous standby as a mere
 * warning.  The library watches for it, except on a connection where you have
 * called PQsetNoticeReceiver(): pass each notice on from your receiver.
 */
void pgidem_notice(pgidem *db, const PGresult *notice);

/* ---- Requests and responses: zero them, then set what you need ---- */

typedef struct pgidem_request
{
	const char *scope;	   /* whose key it is: 1 to 255 bytes */
	const char *key;	   /* 1 to 255 bytes */
	const char *operation; /* the endpoint; NULL is "" */

	/* The payload, in at most one of three forms; none is "no payload". */
	const unsigned char *fingerprint; /* PGIDEM_FINGERPRINT_SIZE bytes */
	const char *json;				  /* for the server to fingerprint */
	const char *const *ignore; /* members of json to leave out; NULL ends it */
	const void *bytes;		   /* for the server to hash with SHA-256 */
	size_t bytes_length;

	int64_t ttl_ms;		 /* 0 is the operation's policy or the setting */
	int64_t lease_ms;	 /* likewise */
	int64_t wait_ms;	 /* how long to wait for a running duplicate */
	bool takeover;		 /* a retry may take the key if the lease lapses */
	const char *subject; /* whose data it is, for pgidem_erase() */
	const char *token;	 /* your own UUID, to be able to resend a claim */

	void *reserved[4];
} pgidem_request;

/* What is stored and replayed.  NULL, or a status of 0, stores nothing. */
typedef struct pgidem_response
{
	int status;
	const char *json;
	const void *body;
	size_t body_length;

	void *reserved[2];
} pgidem_response;

/* ---- Results ---- */

/* Do the work on PGIDEM_ACQUIRED, and on nothing else. */
typedef enum pgidem_outcome
{
	PGIDEM_UNKNOWN = 0, /* from a newer server, or the result is NULL */
	PGIDEM_ACQUIRED,	/* the key is yours */
	PGIDEM_REPLAY,		/* it is finished: answer with the stored response */
	PGIDEM_IN_PROGRESS, /* somebody is working on it */
	PGIDEM_IN_DOUBT,	/* its owner vanished: an operator must settle it */
	PGIDEM_MISMATCH,	/* it was used for another payload or operation */
	PGIDEM_ERASED,		/* its response was erased */
	PGIDEM_AVAILABLE,	/* a claim would acquire it */
	PGIDEM_BAD_KEY		/* HTTP only: the header is absent, or not a key */
} pgidem_outcome;

typedef enum pgidem_state
{
	PGIDEM_STATE_NONE = 0,
	PGIDEM_STATE_PROCESSING,
	PGIDEM_STATE_COMPLETED,
	PGIDEM_STATE_FAILED,
	PGIDEM_STATE_RELEASED
} pgidem_state;

/* The names that SQL uses: "acquired", "in_progress", "completed"... */
const char *pgidem_outcome_name(pgidem_outcome outcome);
const char *pgidem_state_name(pgidem_state state);

/*
 * The answer to a claim, or a key's record.  It owns its memory, and outlives
 * its handle.  Each of these accepts NULL, and gives NULL or 0 for what the
 * answer lacks.
 */
typedef struct pgidem_result pgidem_result;

void pgidem_result_free(pgidem_result *result);
pgidem_outcome pgidem_result_outcome(const pgidem_result *result);
pgidem_state pgidem_result_state(const pgidem_result *result);
int pgidem_result_attempt(const pgidem_result *result);
int64_t pgidem_result_created_at(const pgidem_result *result);
int64_t pgidem_result_expires_at(const pgidem_result *result);

/* For PGIDEM_ACQUIRED.  The checkpoint is an earlier attempt's, as JSON. */
const char *pgidem_result_token(const pgidem_result *result);
const char *pgidem_result_checkpoint(const pgidem_result *result);

/* For PGIDEM_IN_PROGRESS. */
int64_t pgidem_result_retry_after_ms(const pgidem_result *result);

/*
 * For PGIDEM_REPLAY, and after pgidem_respond().  A body comes back byte for
 * byte, with an uncounted NUL after it; replayed JSON is as jsonb prints it.
 */
int pgidem_result_status(const pgidem_result *result);
const char *pgidem_result_json(const pgidem_result *result);
const void *pgidem_result_body(const pgidem_result *result, size_t *length);

/* For PGIDEM_ACQUIRED over HTTP: the key to send downstream. */
const char *pgidem_result_derived_key(const pgidem_result *result);

/* For records and pgidem_recover_next().  An HTTP answer has the key. */
const char *pgidem_result_scope(const pgidem_result *result);
const char *pgidem_result_key(const pgidem_result *result);
const char *pgidem_result_operation(const pgidem_result *result);
const char *pgidem_result_subject(const pgidem_result *result);
bool pgidem_result_erased(const pgidem_result *result);

/* For records. */
bool pgidem_result_in_doubt(const pgidem_result *result);
int64_t pgidem_result_lease_until(const pgidem_result *result);

/* ---- The whole pattern in one call ---- */

typedef enum pgidem_verdict
{
	PGIDEM_ABORT = 0, /* something went wrong; its effect may be unknown */
	PGIDEM_COMPLETE,  /* store the response as a success */
	PGIDEM_FAIL,	  /* store it as a final error, to be replayed too */
	PGIDEM_RELEASE	  /* certainly nothing happened: let a retry run */
} pgidem_verdict;

/* Does the work for an acquired key, on pgidem_conn(db) or elsewhere. */
typedef pgidem_verdict (*pgidem_callback)(pgidem *db, pgidem_result *claim,
										  void *arg);

/*
 * In a callback: sets the response to store, and copies it.  If that fails,
 * the run fails with the same error, so you need not check.
 */
pgidem_error pgidem_respond(pgidem_result *claim,
							const pgidem_response *response);

/*
 * In a callback: checks the result of a query of your own, which stays yours
 * to clear.  If it is an error, return PGIDEM_ABORT: pgidem_run() then reports
 * that error, or retries if it is PGIDEM_ERR_RETRY.
 */
pgidem_error pgidem_check(pgidem *db, const PGresult *result);

/*
 * Does work in the database exactly once.  BEGIN and the claim share one round
 * trip.  If the key is acquired the callback runs, and then its response and
 * COMMIT share another.  PGIDEM_FAIL commits the callback's writes as well;
 * PGIDEM_ABORT, PGIDEM_RELEASE and any error roll everything back.  The
 * callback may run again after a rollback.  It may use savepoints, but if it
 * ends the transaction the run fails with PGIDEM_ERR_STATE.
 *
 * Call it outside a transaction.  On PGIDEM_OK, *result is yours to free, and
 * the outcome PGIDEM_ACQUIRED means that the work is committed.  On an error,
 * *result is NULL.
 *
 * With PGIDEM_JOIN it may be called inside one.  It then uses a savepoint and
 * never retries, and its answer holds once you commit.
 */
pgidem_error pgidem_run(pgidem *db, const pgidem_request *request,
						pgidem_callback callback, void *arg,
						pgidem_result **result);

/*
 * The same for work outside the database, such as a card charge.  The claim is
 * committed first, and the callback runs at most once.  It may BEGIN a
 * transaction and leave it open, to commit its writes with the response.
 *
 * Only PGIDEM_RELEASE frees the key.  After PGIDEM_ABORT (say, a timeout) or
 * an error the key stays claimed, and is in doubt when its lease lapses.
 *
 * Call it outside a transaction.  If the callback ran, *result is set even on
 * an error: it has the token and the response, so that you can reconnect and
 * call pgidem_complete().  Free it in every case.
 *
 * With request->token set, a claim whose reply was lost can be sent again on
 * the same PGconn, after PQreset().  Once the callback has run, the same
 * request is a mere duplicate.  To that end the key gets a token other than
 * yours.  On this PGconn the owner's calls still take yours; on any other, use
 * pgidem_result_token().
 */
pgidem_error pgidem_run_external(pgidem *db, const pgidem_request *request,
								 pgidem_callback callback, void *arg,
								 pgidem_result **result);

/*
 * The same in one round trip, where the work is the SQL function that work
 * names, (jsonb) RETURNS jsonb.  It is given request->json, and what it
 * returns is pgidem_result_json(), for PGIDEM_ACQUIRED and PGIDEM_REPLAY
 * alike.
 *
 * Inside a transaction it is one of your statements, and never retries.  The
 * request may not set fingerprint, bytes, ignore, lease, takeover or token.
 */
pgidem_error pgidem_run_sql(pgidem *db, const pgidem_request *request,
							const char *work, pgidem_result **result);

/* ---- HTTP, by the server's rules ---- */

/* A request as it arrived, and its route's options.  Zero it first. */
typedef struct pgidem_http_request
{
	const char *scope;		  /* from the caller's credentials */
	const char *key_header;	  /* repeats joined with commas; NULL if absent */
	const char *method;		  /* in upper case */
	const char *target;		  /* the path and the query, as they were sent */
	const char *content_type; /* NULL if absent */
	const void *body;		  /* inflated, if it came compressed */
	size_t body_length;

	const char *operation;	   /* NULL is the method */
	const char *const *ignore; /* JSON Pointers to leave out; NULL ends it */
	const char *documentation_url; /* the page that problems link to */

	/* As in pgidem_request. */
	int64_t ttl_ms;
	int64_t lease_ms;
	int64_t wait_ms;
	bool takeover;
	const char *subject;
	const char *token;

	void *reserved[4];
} pgidem_http_request;

/*
 * Serves a request whose work is in the database, as pgidem_run() does it.
 * On PGIDEM_OK, send the result's status, its JSON as the headers, and its
 * body.  They are the callback's response, a replay or a problem.  On an
 * error, send pgidem_error_problem().
 *
 * The callback responds with a status, a body, and its headers as json: an
 * object with a string or an array of strings for each name.  It returns
 *
 *	PGIDEM_COMPLETE	to let the status decide; from 400 up its writes are undone
 *	PGIDEM_FAIL		to store any 4xx, and keep its writes
 *	PGIDEM_RELEASE	to send the response, but undo the work and free the key
 *	PGIDEM_ABORT	to roll back, and fail or retry as pgidem_run() does
 *
 * The result's state is then PGIDEM_STATE_RELEASED unless the response was
 * stored.  Call it outside a transaction.
 */
pgidem_error pgidem_run_http(pgidem *db, const pgidem_http_request *request,
							 pgidem_callback callback, void *arg,
							 pgidem_result **result);

/* In that callback: the response holds a secret, so a retry is to get 410. */
void pgidem_withhold(pgidem_result *claim);

/*
 * The first half of it.  If the result has a token, do the work and call
 * pgidem_http_finish() with the result's key.  Otherwise send it, as above.
 */
pgidem_error pgidem_http_begin(pgidem *db, const pgidem_http_request *request,
							   pgidem_result **result);

/* Give one of these modes to pgidem_http_finish()... */
#define PGIDEM_HTTP_TRANSACTION 0x1u
#define PGIDEM_HTTP_EXTERNAL 0x2u
/* ...and whatever the handler said. */
#define PGIDEM_HTTP_KEEP 0x4u
#define PGIDEM_HTTP_WITHHOLD 0x8u
#define PGIDEM_HTTP_RELEASE 0x10u
#define PGIDEM_HTTP_NOT_STARTED 0x20u /* it made no outside call */

/*
 * The second half.  *state is what became of the key: completed or failed if
 * the response is stored, released if it is free, and processing if it is left
 * to fall in doubt.  In mode transaction, commit only a stored response.
 * From status 400 up, first roll back to a savepoint made after
 * pgidem_http_begin(), unless you give PGIDEM_HTTP_KEEP.
 */
pgidem_error pgidem_http_finish(pgidem *db, const char *scope, const char *key,
								const char *token,
								const pgidem_response *response,
								unsigned flags, pgidem_state *state);

/* ---- The SQL functions, one round trip each ---- */

/* *result is yours to free, and NULL on an error. */
pgidem_error pgidem_claim(pgidem *db, const pgidem_request *request,
						  pgidem_result **result);

/* What a claim would answer.  It never writes, and works on a standby. */
pgidem_error pgidem_verify(pgidem *db, const pgidem_request *request,
						   pgidem_result **result);

/* Store a success, or a final error.  The response may be NULL. */
pgidem_error pgidem_complete(pgidem *db, const char *scope, const char *key,
							 const char *token,
							 const pgidem_response *response);
pgidem_error pgidem_fail(pgidem *db, const char *scope, const char *key,
						 const char *token, const pgidem_response *response);

/* "Nothing happened, try again."  Never call it after a timeout. */
pgidem_error pgidem_release(pgidem *db, const char *scope, const char *key,
							const char *token);

/* Saves progress for the next attempt. */
pgidem_error pgidem_checkpoint(pgidem *db, const char *scope, const char *key,
							   const char *token, const char *json);

/* The heartbeat: the lease now ends in lease_ms (0 is the default). */
pgidem_error pgidem_extend(pgidem *db, const char *scope, const char *key,
						   const char *token, int64_t lease_ms,
						   int64_t *deadline);

/*
 * For consumers of messages: claims and completes in one write.  Call it in
 * the transaction that does the work, and do the work if *first is true.  A
 * wait_ms of 0 is 5 s here, as in SQL; lease, takeover, subject and token must
 * not be set.
 */
pgidem_error pgidem_first_time(pgidem *db, const pgidem_request *request,
							   bool *first);

/*
 * The same for count keys at once.  first[i] is true where keys[i] is new, and
 * not a repeat of an earlier one.  fingerprints may be NULL, and so may any of
 * them.  Of the request, set only scope, operation, ttl_ms and wait_ms.
 */
pgidem_error pgidem_first_time_batch(pgidem *db, const pgidem_request *request,
									 size_t count, const char *const keys[],
									 const unsigned char *const fingerprints[],
									 bool first[]);

/* The fingerprint of JSON, less the members in ignore, which may be NULL. */
pgidem_error
pgidem_fingerprint(pgidem *db, const char *json, const char *const *ignore,
				   unsigned char fingerprint[PGIDEM_FINGERPRINT_SIZE]);

/*
 * The fingerprint of an HTTP request, whatever its body.  target is the path
 * and the query, and ignore holds JSON Pointers.  Any of the four may be NULL.
 */
pgidem_error
pgidem_fingerprint_request(pgidem *db, const void *body, size_t body_length,
						   const char *content_type, const char *target,
						   const char *const *ignore,
						   unsigned char fingerprint[PGIDEM_FINGERPRINT_SIZE]);

/* A key to send downstream, the same on every attempt.  step may be NULL. */
pgidem_error pgidem_derive_key(pgidem *db, const char *scope, const char *key,
							   const char *step, char uuid[PGIDEM_UUID_SIZE]);

/* The release of the server's SQL. */
pgidem_error pgidem_api_version(pgidem *db, char version[PGIDEM_VERSION_SIZE]);

/* ---- The SQL functions for support, reconcilers and operators ---- */

/*
 * What happened to a key.  *record is yours to free, and NULL if the key is
 * absent or expired.  It has a state, but no outcome and no token.
 */
pgidem_error pgidem_inspect(pgidem *db, const char *scope, const char *key,
							pgidem_result **record);

/*
 * The records of a scope, or of one subject in it, in the order of their keys.
 * subject and after_key may be NULL.  Of the max_keys records, the first
 * *count are yours to free, and the rest are NULL.
 */
pgidem_error pgidem_list_keys(pgidem *db, const char *scope,
							  const char *subject, const char *after_key,
							  int max_keys, pgidem_result *records[],
							  int *count);

/* Likewise, the keys longest in doubt, of one operation or, with NULL, any. */
pgidem_error pgidem_list_in_doubt(pgidem *db, const char *operation,
								  int max_keys, pgidem_result *records[],
								  int *count);

/* Acquires a key that is in doubt, in order to settle it. */
pgidem_error pgidem_recover(pgidem *db, const char *scope, const char *key,
							int64_t lease_ms, pgidem_result **result);

/*
 * The same for the keys that have been in doubt longest, of one operation or,
 * with NULL, of any.  Of the max_keys results, the first *count are
 * PGIDEM_ACQUIRED and yours to free, and the rest are NULL.
 */
pgidem_error pgidem_recover_next(pgidem *db, const char *operation,
								 int max_keys, int64_t lease_ms,
								 pgidem_result *results[], int *count);

/* Deletes a finished or released record, so that its key runs again. */
pgidem_error pgidem_forget(pgidem *db, const char *scope, const char *key,
						   bool *forgotten);

/* Raises the ttl of an operation's live records, in one scope or NULL for all.
 */
pgidem_error pgidem_retain(pgidem *db, const char *operation, int64_t ttl_ms,
						   const char *scope, int64_t *raised);

/* What another store knew of a key.  Zero it, then set what you need. */
typedef struct pgidem_import
{
	pgidem_state state; /* 0 is completed; PROCESSING puts it in doubt */
	bool any_payload;	/* its request is unknown, so any will match */
	pgidem_response response;
	int64_t finished_at; /* 0 is now */

	void *reserved[4];
} pgidem_import;

/*
 * Carries a key over.  *imported is false, and nothing changes, if the key is
 * live here or the record has expired.  The request may not set lease, wait,
 * takeover or token, and the record may be NULL.
 */
pgidem_error pgidem_import_key(pgidem *db, const pgidem_request *request,
							   const pgidem_import *record, bool *imported);

/* Erases the payloads of one key, or else of one subject. */
pgidem_error pgidem_erase(pgidem *db, const char *scope, const char *key,
						  const char *subject, int64_t *erased);

/* Erases the payloads of a whole scope. */
pgidem_error pgidem_erase_scope(pgidem *db, const char *scope,
								int64_t *erased);

/* Whether the server leaves it to its clients to call pgidem_purge(). */
pgidem_error pgidem_needs_purging(pgidem *db, bool *needed);

/* Deletes up to max_rows expired records. */
pgidem_error pgidem_purge(pgidem *db, int max_rows, int64_t *purged);

/* ---- Keys and HTTP: these need no connection and allocate nothing ---- */

/* A random (version 4) UUID, to use as a key or a token. */
pgidem_error pgidem_uuid4(char uuid[PGIDEM_UUID_SIZE]);

/*
 * An ordered (version 7) UUID: the time, then 62 random bits.  As keys these
 * write much less WAL than random ones, but they tell when they were made.
 */
pgidem_error pgidem_uuid7(char uuid[PGIDEM_UUID_SIZE]);

typedef enum pgidem_key_status
{
	PGIDEM_KEY_OK = 0,
	PGIDEM_KEY_MISSING,
	PGIDEM_KEY_EMPTY,
	PGIDEM_KEY_TOO_LONG,
	PGIDEM_KEY_NOT_ASCII, /* a byte that is not printable ASCII */
	PGIDEM_KEY_MALFORMED, /* bad quoting, or bad parameters */
	PGIDEM_KEY_MULTIPLE	  /* a comma outside quotes: several keys? */
} pgidem_key_status;

/*
 * Parses the value of an Idempotency-Key header, or NULL if there was none.
 * A quoted Structured Field string (RFC 9651) and the same text bare give the
 * same key.  Whitespace around either is ignored, and so are parameters after
 * the closing quote.  On failure key is "".
 */
pgidem_key_status pgidem_parse_key(const char *value, size_t length,
								   char key[PGIDEM_KEY_SIZE]);

/* An HTTP error response.  It is constant, and holds nothing of a request. */
typedef struct pgidem_problem
{
	int status;
	const char *body; /* RFC 9457, with a member "code" that names the case */
} pgidem_problem;

#define PGIDEM_PROBLEM_CONTENT_TYPE "application/problem+json"

/* 400, or NULL for PGIDEM_KEY_OK. */
const pgidem_problem *pgidem_key_problem(pgidem_key_status status);

/*
 * 409 (in progress, in doubt), 410 (erased), 422 (mismatch) or 500 (unknown);
 * NULL for acquired, replay and available.
 */
const pgidem_problem *pgidem_outcome_problem(pgidem_outcome outcome);

/*
 * 503 where the caller should send the same request again, otherwise mostly
 * 500; NULL for PGIDEM_OK and PGIDEM_ERR_ALREADY_RECORDED.
 */
const pgidem_problem *pgidem_error_problem(pgidem_error error);

/* 413, for a request's body that is past your own limit. */
const pgidem_problem *pgidem_body_too_large_problem(void);

/* 500, for PGIDEM_ERR_LIMIT from a pgidem_run() whose callback responded. */
const pgidem_problem *pgidem_response_too_large_problem(void);

/*
 * Writes a problem's body with url, your page on keys, as its type; with NULL,
 * as it is.  Like snprintf(), it returns the length that the whole would have.
 * Send the header Link: <url>; rel="describedby" with it.
 */
size_t pgidem_format_problem(const pgidem_problem *problem, const char *url,
							 char *buffer, size_t size);

/* False for Set-Cookie, Authorization, Date, hop-by-hop headers and so on. */
bool pgidem_header_is_replayed(const char *name);

/* Seconds for a Retry-After header, from 1 to 5; 0 means "send none". */
int64_t pgidem_retry_after_seconds(const pgidem_result *result);

PGIDEM_END_DECLS

#endif /* PGIDEM_H */
