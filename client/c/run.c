/*
 * run.c
 *		Claim, work and finish in one call, for work in the database.
 */
#include "internal.h"

StatementId
pgi_begin_statement(const pgidem *db)
{
	if (db->flags & PGIDEM_SERIALIZABLE)
		return STMT_BEGIN_SERIALIZABLE;
	return db->flags & PGIDEM_REPEATABLE_READ ? STMT_BEGIN_REPEATABLE_READ
											  : STMT_BEGIN;
}

/*
 * Undoes a run.  If its savepoint is gone this fails, and rightly leaves the
 * caller a transaction that cannot commit.
 */
static void
undo(pgidem *db, bool joined)
{
	if (!joined)
		pgi_rollback(db->conn);
	else if (PQtransactionStatus(db->conn) != PQTRANS_IDLE)
		PQclear(
			PQexec(db->conn, "ROLLBACK TO " SAVEPOINT "; RELEASE " SAVEPOINT));
}

/* Checked first, so that we never roll back a transaction of the caller's. */
pgidem_error
pgi_check_start(pgidem *db, pgidem_callback callback, bool may_join,
				pgidem_result **result)
{
	PGTransactionStatusType status = PQtransactionStatus(db->conn);

	if (result != NULL)
		*result = NULL;
	if (callback == NULL)
		return pgi_error(db, PGIDEM_ERR_INVALID, "callback must not be NULL");
	if (status == PQTRANS_UNKNOWN)
		return pgi_error(db, PGIDEM_ERR_CONNECTION,
						 "no connection to the server");
	if (status != PQTRANS_IDLE && !(may_join && status == PQTRANS_INTRANS))
		return pgi_error(db, PGIDEM_ERR_STATE,
						 "cannot start a run inside a transaction or a query");
	return PGIDEM_OK;
}

/* Why the callback gave up: its last error, if it told us of one. */
static pgidem_error
report_abort(pgidem *db, const char *message)
{
	/* To callers this one means success, which an abort is not. */
	if (db->error == PGIDEM_ERR_ALREADY_RECORDED)
		db->error = PGIDEM_ERR_ABORTED;
	if (db->error != PGIDEM_OK)
		return db->error;
	if (PQstatus(db->conn) != CONNECTION_OK)
		return pgi_libpq_error(db, NULL);
	return pgi_error(db, PGIDEM_ERR_ABORTED, message);
}

/* Whether a callback has left a response that can be stored. */
pgidem_error
pgi_check_response(pgidem *db, const pgidem_result *claim,
				   pgidem_verdict verdict, bool needs_writes)
{
	if (verdict != PGIDEM_COMPLETE && verdict != PGIDEM_FAIL)
		return report_abort(db, "the callback aborted");
	if (needs_writes && PQtransactionStatus(db->conn) == PQTRANS_INERROR)
		return report_abort(
			db,
			"a query of the callback's failed, and aborted its transaction");

	if (claim->respond_error == PGIDEM_ERR_INVALID)
		return pgi_error(db, PGIDEM_ERR_INVALID,
						 "response has a body_length, but no body");
	if (claim->respond_error == PGIDEM_ERR_LIMIT)
		return pgi_error(db, PGIDEM_ERR_LIMIT,
						 "response is larger than 1023 MB");
	if (claim->respond_error != PGIDEM_OK)
		return pgi_error(db, claim->respond_error, "out of memory");
	return PGIDEM_OK;
}

/* Stores the callback's response, and sends end in the same round trip. */
pgidem_error
pgi_finish(pgidem *db, const pgidem_request *request, pgidem_result *claim,
		   pgidem_verdict verdict, StatementId end)
{
	Call call;

	if (pgi_check_response(db, claim, verdict, true) != PGIDEM_OK)
		return db->error;
	pgi_finish_call(
		&call, verdict == PGIDEM_COMPLETE ? STMT_COMPLETE : STMT_FAIL,
		request->scope, request->key, claim->token, &claim->response);
	return pgi_exchange(db, STMT_NONE, &call, end, NULL);
}

void
pgi_mark_finished(pgidem_result *claim, pgidem_verdict verdict)
{
	claim->state = verdict == PGIDEM_COMPLETE ? PGIDEM_STATE_COMPLETED
											  : PGIDEM_STATE_FAILED;
	claim->expires_at = 0; /* it moved, and we were not told where to */
}

pgidem_error
pgi_report_release(pgidem *db)
{
	return pgi_error(db, PGIDEM_ERR_RELEASED, "the callback released the key");
}

pgidem_error
pgi_report_own_finish(pgidem *db)
{
	return pgi_error(
		db, PGIDEM_ERR_STATE,
		"the callback must leave finishing the key to the library");
}

/*
 * Ends a run whose claim did not acquire the key.  Nothing was written, so the
 * answer stands however this ends.  A ROLLBACK for each replay would look like
 * trouble in the statistics.
 */
void
pgi_end_without_work(pgidem *db, const pgidem_result *answer, bool joined)
{
	Call call;

	pgi_call_init(&call, joined ? STMT_RELEASE_SAVEPOINT : STMT_COMMIT);
	if (answer->outcome == PGIDEM_UNKNOWN ||
		pgi_exchange(db, STMT_NONE, &call, STMT_NONE, NULL) != PGIDEM_OK)
		undo(db, joined);
	pgi_clear_error(db);
}

/*
 * Runs the callback in the claim's transaction, which it must not end.  That
 * comes before its verdict: a retry, or "released", could mean a second
 * effect.
 */
pgidem_error
pgi_call_back(pgidem *db, pgidem_callback callback, pgidem_result *claim,
			  void *arg, pgidem_verdict *verdict)
{
	Session *session = db->session;
	unsigned ended_before = session->transactions_ended;

	session->rolled_back = false;
	*verdict = callback(db, claim, arg);
	if (session->transactions_ended != ended_before ||
		PQtransactionStatus(db->conn) == PQTRANS_IDLE)
		return pgi_error(
			db, PGIDEM_ERR_STATE,
			"the callback ended the transaction, so its writes may have been committed without the key");
	return PGIDEM_OK;
}

/* One attempt of pgidem_run(), which the caller undoes on an error. */
static pgidem_error
attempt(pgidem *db, const pgidem_request *request, const Call *claim_call,
		bool joined, pgidem_callback callback, void *arg,
		pgidem_result **claim)
{
	StatementId begin = joined ? STMT_SAVEPOINT : pgi_begin_statement(db);
	StatementId end = joined ? STMT_RELEASE_SAVEPOINT : STMT_COMMIT;
	PGresult *rows = NULL;
	pgidem_verdict verdict;

	if (pgi_exchange(db, begin, claim_call, STMT_NONE, &rows) == PGIDEM_OK)
		pgi_read_result(db, rows, 0, CLAIM_RESULT, claim);
	PQclear(rows);
	if (*claim == NULL)
		return db->error;

	if ((*claim)->outcome != PGIDEM_ACQUIRED)
	{
		pgi_end_without_work(db, *claim, joined);
		return PGIDEM_OK;
	}

	if (pgi_call_back(db, callback, *claim, arg, &verdict) != PGIDEM_OK)
		return db->error;
	if (verdict == PGIDEM_RELEASE)
		return pgi_report_release(db);

	/* We hold the key, so only this very transaction can have recorded it. */
	if (pgi_finish(db, request, *claim, verdict, end) ==
		PGIDEM_ERR_ALREADY_RECORDED)
		return pgi_report_own_finish(db);
	if (db->error == PGIDEM_OK)
		pgi_mark_finished(*claim, verdict);
	return db->error;
}

pgidem_error
pgidem_run(pgidem *db, const pgidem_request *request, pgidem_callback callback,
		   void *arg, pgidem_result **result)
{
	bool joined = PQtransactionStatus(db->conn) != PQTRANS_IDLE;
	unsigned retries = joined ? 0 : db->retries;
	Call claim_call;

	if (pgi_check_start(db, callback, db->flags & PGIDEM_JOIN, result) !=
		PGIDEM_OK)
		return db->error;

	pgi_claim_call(&claim_call, request);
	do
	{
		pgidem_result *claim = NULL;

		if (attempt(db, request, &claim_call, joined, callback, arg, &claim) ==
			PGIDEM_OK)
			pgi_give_result(claim, result);
		else if (claim_call.error == PGIDEM_OK) /* or nothing was sent */
		{
			undo(db, joined);
			pgidem_result_free(claim);
		}
	} while (db->error == PGIDEM_ERR_RETRY && retries-- > 0);

	pgi_call_end(&claim_call);
	return db->error;
}

pgidem_error
pgidem_run_sql(pgidem *db, const pgidem_request *request, const char *work,
			   pgidem_result **result)
{
	bool idle = PQtransactionStatus(db->conn) == PQTRANS_IDLE;
	bool begins = idle && (db->flags & ISOLATION_FLAGS);
	unsigned retries = idle ? db->retries : 0;
	pgidem_result *answer = NULL;
	PGresult *rows = NULL;
	Call call;

	request = pgi_request_or_empty(request);
	pgi_start_with_key(&call, STMT_RUN, request->scope, request->key);
	pgi_add_text(&call, request->json);
	pgi_add_text(&call, work);
	pgi_add_text(&call, request->operation ? request->operation : "");
	pgi_add_interval(&call, request->ttl_ms);
	pgi_add_interval(&call, request->wait_ms);
	pgi_add_text(&call, request->subject);
	pgi_check_members(
		&call, request,
		TAKES_KEY | TAKES_JSON | TAKES_TTL | TAKES_WAIT | TAKES_SUBJECT,
		"run takes no fingerprint, bytes, ignore, lease, takeover or token");

	do
	{
		if (pgi_exchange(db, begins ? pgi_begin_statement(db) : STMT_NONE,
						 &call, begins ? STMT_COMMIT : STMT_NONE,
						 &rows) == PGIDEM_OK)
			pgi_read_result(db, rows, 0, CLAIM_RESULT, &answer);
		else if (begins)
			pgi_rollback(db->conn);
	} while (db->error == PGIDEM_ERR_RETRY && retries-- > 0);

	PQclear(rows);
	pgi_call_end(&call);
	pgi_give_result(answer, result);
	return db->error;
}
