/*
 * run_external.c
 *		Claim, work and finish in one call, for work outside the database.
 */
#include "internal.h"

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
		pgi_report_own_finish(db);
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
		pgi_rollback(db->conn);
		do
			pgidem_release(db, request->scope, request->key, claim->token);
		while (db->error == PGIDEM_ERR_RETRY && retries-- > 0);

		if (db->error == PGIDEM_OK || db->error == PGIDEM_ERR_ALREADY_RECORDED)
		{
			claim->state = PGIDEM_STATE_RELEASED;
			pgi_report_release(db);
		}
		return;
	}

	/* A retry would commit the response without the callback's writes. */
	in_transaction = PQtransactionStatus(db->conn) != PQTRANS_IDLE;
	if (in_transaction || verdict == PGIDEM_ABORT)
		retries = 0;

	while (pgi_finish(db, request, claim, verdict,
					  in_transaction ? STMT_COMMIT : STMT_NONE) ==
			   PGIDEM_ERR_RETRY &&
		   retries > 0)
		retries--;
	pgi_rollback(db->conn);

	if (db->error == PGIDEM_ERR_ALREADY_RECORDED && in_transaction)
		confirm_recorded(db, request);
	else if (db->error == PGIDEM_ERR_ALREADY_RECORDED)
		pgi_clear_error(db);
	if (db->error == PGIDEM_OK)
		pgi_mark_finished(claim, verdict);
}

/*
 * A token that is sent again acquires its key again, and the server cannot
 * know whether a callback ran in between.  So the caller's token only names a
 * secret one, which the connection sends in no claim once a callback has run.
 */
static pgidem_error
replace_token(pgidem *db, pgidem_request *request)
{
	TokenAlias *alias = &db->session->unused_claim;

	if (!pgi_is_alias(alias, request->token))
	{
		alias->token[0] = '\0';
		if (!pgi_parse_uuid(request->token, alias->callers_token))
			return pgi_error(db, PGIDEM_ERR_INVALID, "token is not a UUID");
		if (pgidem_uuid4(alias->token) != PGIDEM_OK)
			return pgi_error(db, PGIDEM_ERR_SYSTEM,
							 "could not generate a random token");
	}
	request->token = alias->token;
	return PGIDEM_OK;
}

pgidem_error
pgidem_run_external(pgidem *db, const pgidem_request *request,
					pgidem_callback callback, void *arg,
					pgidem_result **result)
{
	pgidem_request sent = *pgi_request_or_empty(request);
	unsigned retries = db->retries;
	pgidem_result *claim = NULL;

	if (pgi_check_start(db, callback, false, result) != PGIDEM_OK ||
		(sent.token != NULL && replace_token(db, &sent) != PGIDEM_OK))
		return db->error;

	while (pgidem_claim(db, &sent, &claim) == PGIDEM_ERR_RETRY && retries > 0)
		retries--;

	if (claim != NULL && claim->outcome == PGIDEM_ACQUIRED)
	{
		if (sent.token != NULL)
		{
			db->session->last_owner = db->session->unused_claim;
			db->session->unused_claim.token[0] = '\0';
		}
		settle(db, &sent, claim, callback(db, claim, arg));
	}

	pgi_give_result(claim, result);
	return db->error;
}
