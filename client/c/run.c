/*
 * run.c
 *		Claim, work and finish in one call.
 */
#include "internal.h"

static const Call commit = {.statement = STMT_COMMIT};

static const Call *
begin_call(const pgidem *db)
{
	static const Call plain = {.statement = STMT_BEGIN};
	static const Call repeatable_read = {.statement =
											 STMT_BEGIN_REPEATABLE_READ};
	static const Call serializable = {.statement = STMT_BEGIN_SERIALIZABLE};

	if (db->flags & PGIDEM_SERIALIZABLE)
		return &serializable;
	return db->flags & PGIDEM_REPEATABLE_READ ? &repeatable_read : &plain;
}

/* Checked first, so that we never roll back a transaction of the caller's. */
static pgidem_error
check_start(pgidem *db, pgidem_callback callback, pgidem_result **result)
{
	PGTransactionStatusType status = PQtransactionStatus(db->conn);

	if (result != NULL)
		*result = NULL;
	if (callback == NULL)
		return pgi_error(db, PGIDEM_ERR_INVALID, "callback must not be NULL");
	if (status == PQTRANS_UNKNOWN)
		return pgi_error(db, PGIDEM_ERR_CONNECTION,
						 "no connection to the server");
	if (status != PQTRANS_IDLE)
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

/* Stores the callback's response, and commits its transaction if one is open.
 */
static pgidem_error
finish(pgidem *db, const pgidem_request *request, pgidem_result *claim,
	   pgidem_verdict verdict)
{
	PGTransactionStatusType status = PQtransactionStatus(db->conn);
	Call call;

	if (verdict != PGIDEM_COMPLETE && verdict != PGIDEM_FAIL)
		return report_abort(db, "the callback aborted");
	if (status == PQTRANS_INERROR)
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

	pgi_finish_call(
		&call, verdict == PGIDEM_COMPLETE ? STMT_COMPLETE : STMT_FAIL,
		request->scope, request->key, claim->token, &claim->response);
	return pgi_exchange(db, &call, status == PQTRANS_IDLE ? NULL : &commit,
						NULL);
}

static void
mark_finished(pgidem_result *claim, pgidem_verdict verdict)
{
	claim->state = verdict == PGIDEM_COMPLETE ? PGIDEM_STATE_COMPLETED
											  : PGIDEM_STATE_FAILED;
	claim->expires_at = 0; /* it moved, and we were not told where to */
}

static pgidem_error
report_release(pgidem *db)
{
	return pgi_error(db, PGIDEM_ERR_RELEASED, "the callback released the key");
}

static pgidem_error
report_own_finish(pgidem *db)
{
	return pgi_error(
		db, PGIDEM_ERR_STATE,
		"the callback must leave finishing the key to the library");
}

/* One transaction of pgidem_run(), which the caller rolls back on an error. */
static pgidem_error
run_transaction(pgidem *db, const pgidem_request *request,
				const Call *claim_call, pgidem_callback callback, void *arg,
				pgidem_result **claim)
{
	PGresult *row = NULL;
	pgidem_verdict verdict;

	if (pgi_exchange(db, begin_call(db), claim_call, &row) == PGIDEM_OK)
		pgi_read_result(db, row, claim);
	PQclear(row);
	if (*claim == NULL)
		return db->error;

	if ((*claim)->outcome != PGIDEM_ACQUIRED)
	{
		/*
		 * Nothing was written, so the answer stands however this ends.  A
		 * ROLLBACK for each replay would look like trouble in the statistics.
		 */
		if ((*claim)->outcome == PGIDEM_UNKNOWN ||
			pgi_exchange(db, &commit, NULL, NULL) != PGIDEM_OK)
			pgi_rollback(db);
		pgi_clear_error(db);
		return PGIDEM_OK;
	}

	verdict = callback(db, *claim, arg);

	if (PQtransactionStatus(db->conn) == PQTRANS_IDLE)
		return pgi_error(db, PGIDEM_ERR_STATE,
						 "the callback must not end the transaction");
	if (verdict == PGIDEM_RELEASE)
		return report_release(db);

	/* We hold the key, so only this very transaction can have recorded it. */
	if (finish(db, request, *claim, verdict) == PGIDEM_ERR_ALREADY_RECORDED)
		return report_own_finish(db);
	if (db->error == PGIDEM_OK)
		mark_finished(*claim, verdict);
	return db->error;
}

pgidem_error
pgidem_run(pgidem *db, const pgidem_request *request, pgidem_callback callback,
		   void *arg, pgidem_result **result)
{
	unsigned retries = db->retries;
	Call claim_call;

	if (check_start(db, callback, result) != PGIDEM_OK)
		return db->error;

	pgi_claim_call(&claim_call, request);
	do
	{
		pgidem_result *claim = NULL;

		if (run_transaction(db, request, &claim_call, callback, arg, &claim) ==
			PGIDEM_OK)
			pgi_give_result(claim, result);
		else
		{
			pgi_rollback(db);
			pgidem_result_free(claim);
		}
	} while (db->error == PGIDEM_ERR_RETRY && retries-- > 0);

	pgi_call_end(&claim_call);
	return db->error;
}

/*
 * After ID005 in the callback's transaction: is the record still there now
 * that we have rolled back, or did the callback write it in that transaction?
 */
static pgidem_error
confirm_recorded(pgidem *db, const pgidem_request *request)
{
	pgidem_result *now = NULL;

	if (pgidem_verify(db, request, &now) == PGIDEM_OK &&
		pgidem_result_state(now) != PGIDEM_STATE_COMPLETED &&
		pgidem_result_state(now) != PGIDEM_STATE_FAILED)
		report_own_finish(db);
	pgidem_result_free(now);
	return db->error;
}

/* Records the callback's verdict on a claim that is already committed. */
static void
settle(pgidem *db, const pgidem_request *request, pgidem_result *claim,
	   pgidem_verdict verdict)
{
	unsigned retries = db->retries;
	bool in_transaction;

	if (verdict == PGIDEM_RELEASE)
	{
		pgi_rollback(db);
		do
			pgidem_release(db, request->scope, request->key, claim->token);
		while (db->error == PGIDEM_ERR_RETRY && retries-- > 0);

		if (db->error == PGIDEM_OK || db->error == PGIDEM_ERR_ALREADY_RECORDED)
		{
			claim->state = PGIDEM_STATE_RELEASED;
			report_release(db);
		}
		return;
	}

	/* A retry would commit the response without the callback's writes. */
	in_transaction = PQtransactionStatus(db->conn) != PQTRANS_IDLE;
	if (in_transaction || verdict == PGIDEM_ABORT)
		retries = 0;

	while (finish(db, request, claim, verdict) == PGIDEM_ERR_RETRY &&
		   retries > 0)
		retries--;
	pgi_rollback(db);

	if (db->error == PGIDEM_ERR_ALREADY_RECORDED && in_transaction)
		confirm_recorded(db, request);
	else if (db->error == PGIDEM_ERR_ALREADY_RECORDED)
		pgi_clear_error(db);
	if (db->error == PGIDEM_OK)
		mark_finished(claim, verdict);
}

pgidem_error
pgidem_run_external(pgidem *db, const pgidem_request *request,
					pgidem_callback callback, void *arg,
					pgidem_result **result)
{
	unsigned retries = db->retries;
	pgidem_result *claim = NULL;

	if (check_start(db, callback, result) != PGIDEM_OK)
		return db->error;

	while (pgidem_claim(db, request, &claim) == PGIDEM_ERR_RETRY &&
		   retries > 0)
		retries--;

	if (claim != NULL && claim->outcome == PGIDEM_ACQUIRED)
		settle(db, request, claim, callback(db, claim, arg));

	pgi_give_result(claim, result);
	return db->error;
}
