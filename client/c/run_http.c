/*
 * run_http.c
 *		HTTP requests, through http_begin() and http_finish().
 *
 * The server reads the key, words the problems, filters the headers and judges
 * the status.  What is left for a client is the transaction.
 */
#include <string.h>

#include "internal.h"

#define HANDLER_FLAGS                                                         \
	(PGIDEM_HTTP_KEEP | PGIDEM_HTTP_WITHHOLD | PGIDEM_HTTP_RELEASE |          \
	 PGIDEM_HTTP_NOT_STARTED)

static void
begin_call(Call *call, const pgidem_http_request *request)
{
	static const pgidem_http_request empty; /* the server will refuse it */

	if (request == NULL)
		request = &empty;
	pgi_call_init(call, STMT_HTTP_BEGIN);
	pgi_add_text(call, request->scope);
	pgi_add_header(call, request->key_header);
	pgi_add_text(call, request->method);
	pgi_add_target(call, request->target);
	pgi_add_header(call, request->content_type);
	pgi_add_bytes(call, request->body, request->body_length);
	pgi_add_text(call, request->operation);
	pgi_add_ignore(call, request->ignore);
	pgi_add_interval(call, request->ttl_ms);
	pgi_add_interval(call, request->lease_ms);
	pgi_add_interval(call, request->wait_ms);
	pgi_add_bool(call, request->takeover);
	pgi_add_text(call, request->subject);
	pgi_add_token(call, request->token);
	pgi_add_text(call, request->documentation_url);
}

pgidem_error
pgidem_http_begin(pgidem *db, const pgidem_http_request *request,
				  pgidem_result **result)
{
	Call call;

	begin_call(&call, request);
	return pgi_fetch_result(db, &call, HTTP_ANSWER, result);
}

static const char *
override_in(unsigned flags)
{
	if (flags & PGIDEM_HTTP_RELEASE)
		return "release";
	if (flags & PGIDEM_HTTP_WITHHOLD)
		return flags & PGIDEM_HTTP_KEEP ? "keep+withhold" : "withhold";
	return flags & PGIDEM_HTTP_KEEP ? "keep" : NULL;
}

/* The call to http_finish().  It allocates nothing. */
static void
finish_call(Call *call, const char *scope, const char *key, const char *token,
			const pgidem_response *response, unsigned flags)
{
	unsigned mode = flags & ~HANDLER_FLAGS;

	pgi_start_with_key(call, STMT_HTTP_FINISH, scope, key);
	pgi_add_token(call, token);
	pgi_add_text(call,
				 mode == PGIDEM_HTTP_EXTERNAL ? "external" : "transaction");
	pgi_add_response(call, response);
	pgi_add_text(call, override_in(flags));
	pgi_add_bool(call, !(flags & PGIDEM_HTTP_NOT_STARTED));
	if (mode != PGIDEM_HTTP_TRANSACTION && mode != PGIDEM_HTTP_EXTERNAL)
		pgi_call_reject(
			call, PGIDEM_ERR_INVALID,
			"flags must have one of PGIDEM_HTTP_TRANSACTION and PGIDEM_HTTP_EXTERNAL");
}

/* Sends that call between begin and end, and gives the state of the key. */
static pgidem_state
finish(pgidem *db, StatementId begin, const Call *call, StatementId end,
	   int status)
{
	pgidem_state state = PGIDEM_STATE_NONE;
	PGresult *rows = NULL;
	const char *fate;

	if (pgi_exchange(db, begin, call, end, &rows) != PGIDEM_OK)
		return state;
	fate = PQntuples(rows) == 1 ? PQgetvalue(rows, 0, 0) : "";
	if (strcmp(fate, "stored") == 0)
		state = status < 400 ? PGIDEM_STATE_COMPLETED : PGIDEM_STATE_FAILED;
	else if (strcmp(fate, "free") == 0)
		state = PGIDEM_STATE_RELEASED;
	else if (strcmp(fate, "in_doubt") == 0)
		state = PGIDEM_STATE_PROCESSING;
	else
		pgi_unexpected_answer(db);
	PQclear(rows);
	return state;
}

pgidem_error
pgidem_http_finish(pgidem *db, const char *scope, const char *key,
				   const char *token, const pgidem_response *response,
				   unsigned flags, pgidem_state *state)
{
	pgidem_state became;
	Call call;

	finish_call(&call, scope, key, token, response, flags);
	became = finish(db, STMT_NONE, &call, STMT_NONE,
					response ? response->status : 0);
	if (state != NULL)
		*state = became;
	return db->error;
}

void
pgidem_withhold(pgidem_result *claim)
{
	if (claim != NULL)
		claim->withheld = true;
}

/* Stores the callback's response and commits, or else rolls back. */
static pgidem_error
conclude(pgidem *db, const char *scope, pgidem_result *claim,
		 pgidem_verdict verdict)
{
	int status = claim->response.status;
	bool released = verdict == PGIDEM_RELEASE;
	bool undoes = released || (status >= 400 && verdict != PGIDEM_FAIL);
	/* This is always stored, so its COMMIT need not wait for the answer. */
	bool succeeded = !released && status < 400;
	Call call;

	if (pgi_check_response(db, claim, released ? PGIDEM_COMPLETE : verdict,
						   !undoes) != PGIDEM_OK)
		return db->error;
	if (released && status == 0)
		return pgi_report_release(db);

	finish_call(&call, scope, claim->key, claim->token, &claim->response,
				PGIDEM_HTTP_TRANSACTION |
					(released ? PGIDEM_HTTP_RELEASE : 0) |
					(verdict == PGIDEM_FAIL ? PGIDEM_HTTP_KEEP : 0) |
					(claim->withheld ? PGIDEM_HTTP_WITHHOLD : 0));
	claim->state = finish(db, undoes ? STMT_UNDO_WORK : STMT_NONE, &call,
						  succeeded ? STMT_COMMIT : STMT_NONE, status);

	/* We hold the key, so only this very transaction can have recorded it. */
	if (db->error == PGIDEM_ERR_ALREADY_RECORDED)
		return pgi_report_own_finish(db);
	if (claim->state != PGIDEM_STATE_FAILED)
		return db->error;

	/* As the end of an exchange, a COMMIT is watched for an unknown outcome.
	 */
	pgi_call_init(&call, STMT_NOTHING);
	return pgi_exchange(db, STMT_NONE, &call, STMT_COMMIT, NULL);
}

/* One attempt.  The caller rolls back whatever it has not committed. */
static pgidem_error
attempt(pgidem *db, const char *scope, const Call *call,
		pgidem_callback callback, void *arg, pgidem_result **answer)
{
	PGresult *rows = NULL;
	pgidem_verdict verdict;

	if (pgi_exchange(db, pgi_begin_statement(db), call, STMT_SAVEPOINT,
					 &rows) == PGIDEM_OK)
		pgi_read_result(db, rows, 0, HTTP_ANSWER, answer);
	PQclear(rows);
	if (*answer == NULL)
		return db->error;

	if ((*answer)->outcome != PGIDEM_ACQUIRED)
		pgi_end_without_work(db, *answer, false);
	else if (pgi_call_back(db, callback, *answer, arg, &verdict) == PGIDEM_OK)
		conclude(db, scope, *answer, verdict);
	return db->error;
}

pgidem_error
pgidem_run_http(pgidem *db, const pgidem_http_request *request,
				pgidem_callback callback, void *arg, pgidem_result **result)
{
	unsigned retries = db->retries;
	Call call;

	if (pgi_check_start(db, callback, false, result) != PGIDEM_OK)
		return db->error;

	begin_call(&call, request);
	do
	{
		pgidem_result *answer = NULL;

		attempt(db, request ? request->scope : NULL, &call, callback, arg,
				&answer);
		pgi_rollback(db->conn);
		pgi_give_result(answer, db->error == PGIDEM_OK ? result : NULL);
	} while (db->error == PGIDEM_ERR_RETRY && retries-- > 0);

	pgi_call_end(&call);
	return db->error;
}
