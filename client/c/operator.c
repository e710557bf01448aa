/*
 * operator.c
 *		The functions of the SQL API for support, reconcilers and operators.
 */
#include "internal.h"

pgidem_error
pgidem_inspect(pgidem *db, const char *scope, const char *key,
			   pgidem_result **record)
{
	PGresult *rows = NULL;
	pgidem_result *found = NULL;
	Call call;

	pgi_start_with_key(&call, STMT_INSPECT, scope, key);
	if (pgi_execute(db, &call, &rows) == PGIDEM_OK && PQntuples(rows) > 0)
		pgi_read_result(db, rows, 0, KEY_RECORD, &found);
	PQclear(rows);
	pgi_give_result(found, record);
	return db->error;
}

pgidem_error
pgidem_recover(pgidem *db, const char *scope, const char *key,
			   int64_t lease_ms, pgidem_result **result)
{
	Call call;

	pgi_start_with_key(&call, STMT_RECOVER, scope, key);
	pgi_add_interval(&call, lease_ms);
	return pgi_fetch_result(db, &call, result);
}

pgidem_error
pgidem_recover_next(pgidem *db, const char *operation, int max_keys,
					int64_t lease_ms, pgidem_result *results[], int *count)
{
	PGresult *rows = NULL;
	int taken = 0;
	Call call;

	for (int i = 0; i < max_keys; i++)
		results[i] = NULL;
	pgi_call_init(&call, STMT_RECOVER_NEXT);
	pgi_add_text(&call, operation);
	pgi_add_int4(&call, max_keys);
	pgi_add_interval(&call, lease_ms);
	if (pgi_execute(db, &call, &rows) == PGIDEM_OK &&
		PQntuples(rows) > max_keys)
		pgi_unexpected_answer(db);

	for (; db->error == PGIDEM_OK && taken < PQntuples(rows); taken++)
		if (pgi_read_result(db, rows, taken, RECOVERED_KEY, &results[taken]) ==
			PGIDEM_OK)
		{
			results[taken]->outcome = PGIDEM_ACQUIRED;
			results[taken]->state = PGIDEM_STATE_PROCESSING;
		}
	PQclear(rows);

	while (db->error != PGIDEM_OK && taken > 0)
	{
		pgidem_result_free(results[--taken]);
		results[taken] = NULL;
	}
	if (count != NULL)
		*count = taken;
	return db->error;
}

pgidem_error
pgidem_forget(pgidem *db, const char *scope, const char *key, bool *forgotten)
{
	Call call;

	pgi_start_with_key(&call, STMT_FORGET, scope, key);
	return pgi_fetch_bool(db, &call, forgotten);
}

pgidem_error
pgidem_retain(pgidem *db, const char *operation, int64_t ttl_ms,
			  const char *scope, int64_t *raised)
{
	Call call;

	pgi_call_init(&call, STMT_RETAIN);
	pgi_add_text(&call, operation);
	pgi_add_interval(&call, ttl_ms);
	pgi_add_text(&call, scope);
	return pgi_fetch_count(db, &call, raised);
}

static const char *
imported_state(pgidem_state state)
{
	if (state == PGIDEM_STATE_NONE)
		return "completed";
	return state == PGIDEM_STATE_PROCESSING ? "in_doubt"
											: pgidem_state_name(state);
}

pgidem_error
pgidem_import_key(pgidem *db, const pgidem_request *request,
				  const pgidem_import *record, bool *imported)
{
	static const pgidem_import no_record;
	Call call;

	if (record == NULL)
		record = &no_record;
	request = pgi_request_or_empty(request);
	pgi_start_with_request(&call, STMT_IMPORT_KEY, request);
	pgi_add_bool(&call, record->any_payload);
	pgi_add_text(&call, imported_state(record->state));
	pgi_add_response(&call, &record->response);
	pgi_add_timestamp(&call, record->finished_at);
	pgi_add_interval(&call, request->ttl_ms);
	pgi_add_text(&call, request->subject);
	pgi_check_members(&call, request,
					  TAKES_PAYLOAD_AND_KEY | TAKES_TTL | TAKES_SUBJECT,
					  "import_key takes no lease, wait, takeover or token");
	return pgi_fetch_bool(db, &call, imported);
}

pgidem_error
pgidem_erase(pgidem *db, const char *scope, const char *key,
			 const char *subject, int64_t *erased)
{
	Call call;

	pgi_start_with_key(&call, STMT_ERASE, scope, key);
	pgi_add_text(&call, subject);
	return pgi_fetch_count(db, &call, erased);
}

pgidem_error
pgidem_purge(pgidem *db, int max_rows, int64_t *purged)
{
	Call call;

	pgi_call_init(&call, STMT_PURGE);
	pgi_add_int4(&call, max_rows);
	return pgi_fetch_count(db, &call, purged);
}
