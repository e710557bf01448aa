/*
 * operator.c
 *		The functions of the SQL API for support, reconcilers and operators.
 */
#include "internal.h"

pgidem_error
pgidem_inspect(pgidem *db, const char *scope, const char *key,
			   pgidem_result **record)
{
	pgidem_result *found;
	Call call;

	pgi_start_with_key(&call, STMT_INSPECT, scope, key);
	pgi_fetch_results(db, &call, KEY_RECORD, 1, &found, NULL);
	pgi_give_result(found, record);
	return db->error;
}

pgidem_error
pgidem_list_keys(pgidem *db, const char *scope, const char *subject,
				 const char *after_key, int max_keys, pgidem_result *records[],
				 int *count)
{
	Call call;

	pgi_call_init(&call, STMT_LIST_KEYS);
	pgi_add_text(&call, scope);
	pgi_add_text(&call, subject);
	pgi_add_text(&call, after_key ? after_key : "");
	pgi_add_int4(&call, max_keys);
	return pgi_fetch_results(db, &call, KEY_RECORD, max_keys, records, count);
}

pgidem_error
pgidem_list_in_doubt(pgidem *db, const char *operation, int max_keys,
					 pgidem_result *records[], int *count)
{
	Call call;

	pgi_call_init(&call, STMT_LIST_IN_DOUBT);
	pgi_add_text(&call, operation);
	pgi_add_int4(&call, max_keys);
	return pgi_fetch_results(db, &call, KEY_IN_DOUBT, max_keys, records,
							 count);
}

pgidem_error
pgidem_recover(pgidem *db, const char *scope, const char *key,
			   int64_t lease_ms, pgidem_result **result)
{
	Call call;

	pgi_start_with_key(&call, STMT_RECOVER, scope, key);
	pgi_add_interval(&call, lease_ms);
	return pgi_fetch_result(db, &call, CLAIM_RESULT, result);
}

pgidem_error
pgidem_recover_next(pgidem *db, const char *operation, int max_keys,
					int64_t lease_ms, pgidem_result *results[], int *count)
{
	Call call;

	pgi_call_init(&call, STMT_RECOVER_NEXT);
	pgi_add_text(&call, operation);
	pgi_add_int4(&call, max_keys);
	pgi_add_interval(&call, lease_ms);
	return pgi_fetch_results(db, &call, RECOVERED_KEY, max_keys, results,
							 count);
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
pgidem_erase_scope(pgidem *db, const char *scope, int64_t *erased)
{
	Call call;

	pgi_call_init(&call, STMT_ERASE_SCOPE);
	pgi_add_text(&call, scope);
	return pgi_fetch_count(db, &call, erased);
}

pgidem_error
pgidem_needs_purging(pgidem *db, bool *needed)
{
	Call call;

	pgi_call_init(&call, STMT_NEEDS_PURGING);
	return pgi_fetch_bool(db, &call, needed);
}

pgidem_error
pgidem_purge(pgidem *db, int max_rows, int64_t *purged)
{
	Call call;

	pgi_call_init(&call, STMT_PURGE);
	pgi_add_int4(&call, max_rows);
	return pgi_fetch_count(db, &call, purged);
}
