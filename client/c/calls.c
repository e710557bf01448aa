/*
 * calls.c
 *		The functions of the SQL API that an application calls.
 */
#include <string.h>

#include "internal.h"

#define FIRST_TIME_WAIT_MS 5000

/* The caller of pgidem_run_external() may go on using the token that it gave.
 */
static const char *
owners_token(const pgidem *db, const char *token)
{
	const TokenAlias *alias = &db->session->last_owner;

	return pgi_is_alias(alias, token) ? alias->token : token;
}

pgidem_error
pgidem_claim(pgidem *db, const pgidem_request *request, pgidem_result **result)
{
	Call call;

	/* Sent as it is, a token stands for itself again. */
	if (request != NULL &&
		pgi_is_alias(&db->session->last_owner, request->token))
		db->session->last_owner.token[0] = '\0';

	pgi_claim_call(&call, request);
	return pgi_fetch_result(db, &call, CLAIM_RESULT, result);
}

pgidem_error
pgidem_verify(pgidem *db, const pgidem_request *request,
			  pgidem_result **result)
{
	Call call;

	pgi_start_with_request(&call, STMT_VERIFY, pgi_request_or_empty(request));
	return pgi_fetch_result(db, &call, CLAIM_RESULT, result);
}

pgidem_error
pgidem_complete(pgidem *db, const char *scope, const char *key,
				const char *token, const pgidem_response *response)
{
	Call call;

	pgi_finish_call(&call, STMT_COMPLETE, scope, key, owners_token(db, token),
					response);
	return pgi_execute(db, &call, NULL);
}

pgidem_error
pgidem_fail(pgidem *db, const char *scope, const char *key, const char *token,
			const pgidem_response *response)
{
	Call call;

	pgi_finish_call(&call, STMT_FAIL, scope, key, owners_token(db, token),
					response);
	return pgi_execute(db, &call, NULL);
}

pgidem_error
pgidem_release(pgidem *db, const char *scope, const char *key,
			   const char *token)
{
	Call call;

	pgi_start_with_key(&call, STMT_RELEASE, scope, key);
	pgi_add_token(&call, owners_token(db, token));
	return pgi_execute(db, &call, NULL);
}

pgidem_error
pgidem_checkpoint(pgidem *db, const char *scope, const char *key,
				  const char *token, const char *json)
{
	Call call;

	pgi_start_with_key(&call, STMT_CHECKPOINT, scope, key);
	pgi_add_token(&call, owners_token(db, token));
	pgi_add_text(&call, json);
	return pgi_execute(db, &call, NULL);
}

pgidem_error
pgidem_extend(pgidem *db, const char *scope, const char *key,
			  const char *token, int64_t lease_ms, int64_t *deadline)
{
	Call call;
	char value[8];

	pgi_start_with_key(&call, STMT_EXTEND, scope, key);
	pgi_add_token(&call, owners_token(db, token));
	pgi_add_interval(&call, lease_ms);
	pgi_fetch_value(db, &call, value, sizeof(value));
	if (deadline != NULL)
		*deadline = db->error == PGIDEM_OK ? pgi_read_timestamp(value) : 0;
	return db->error;
}

static void
add_ttl_and_wait(Call *call, const pgidem_request *request)
{
	pgi_add_interval(call, request->ttl_ms);
	pgi_add_interval(call,
					 request->wait_ms ? request->wait_ms : FIRST_TIME_WAIT_MS);
}

pgidem_error
pgidem_first_time(pgidem *db, const pgidem_request *request, bool *first)
{
	Call call;

	request = pgi_request_or_empty(request);
	pgi_start_with_request(&call, STMT_FIRST_TIME, request);
	add_ttl_and_wait(&call, request);
	pgi_check_members(&call, request,
					  TAKES_PAYLOAD_AND_KEY | TAKES_TTL | TAKES_WAIT,
					  "first_time takes no lease, takeover, subject or token");
	return pgi_fetch_bool(db, &call, first);
}

/* The position, from 0, that a row of first_time_batch() names. */
static size_t
position_in(const PGresult *rows, int row)
{
	if (PQgetlength(rows, row, 0) != 4)
		return SIZE_MAX;
	return (size_t) (pgi_read_integer(PQgetvalue(rows, row, 0), 4) - 1);
}

pgidem_error
pgidem_first_time_batch(pgidem *db, const pgidem_request *request,
						size_t count, const char *const keys[],
						const unsigned char *const fingerprints[],
						bool first[])
{
	static const char *const no_keys[1];
	PGresult *rows = NULL;
	Call call;

	request = pgi_request_or_empty(request);
	pgi_call_init(&call, STMT_FIRST_TIME_BATCH);
	pgi_add_text(&call, request->scope);
	pgi_add_text_array(&call, count > 0 ? keys : no_keys, count);
	pgi_add_fingerprints(&call, fingerprints, count);
	pgi_add_text(&call, request->operation ? request->operation : "");
	add_ttl_and_wait(&call, request);
	pgi_check_members(
		&call, request, TAKES_TTL | TAKES_WAIT,
		"first_time_batch takes only a request's scope, operation, ttl and wait");
	pgi_execute(db, &call, &rows);

	for (int row = 0; row < PQntuples(rows); row++)
		if (position_in(rows, row) >= count)
			pgi_unexpected_answer(db);
	for (size_t i = 0; i < count; i++)
		first[i] = false;
	for (int row = 0; db->error == PGIDEM_OK && row < PQntuples(rows); row++)
		first[position_in(rows, row)] = true;
	PQclear(rows);
	return db->error;
}

pgidem_error
pgidem_fingerprint(pgidem *db, const char *json, const char *const *ignore,
				   unsigned char fingerprint[PGIDEM_FINGERPRINT_SIZE])
{
	Call call;

	pgi_call_init(&call, STMT_FINGERPRINT);
	pgi_add_text(&call, json);
	pgi_add_ignore(&call, ignore);
	return pgi_fetch_value(db, &call, fingerprint, PGIDEM_FINGERPRINT_SIZE);
}

pgidem_error
pgidem_fingerprint_request(pgidem *db, const void *body, size_t body_length,
						   const char *content_type, const char *target,
						   const char *const *ignore,
						   unsigned char fingerprint[PGIDEM_FINGERPRINT_SIZE])
{
	Call call;

	pgi_call_init(&call, STMT_FINGERPRINT_REQUEST);
	pgi_add_bytes(&call, body, body_length);
	pgi_add_text(&call, content_type);
	pgi_add_text(&call, target ? target : "");
	pgi_add_ignore(&call, ignore);
	return pgi_fetch_value(db, &call, fingerprint, PGIDEM_FINGERPRINT_SIZE);
}

pgidem_error
pgidem_derive_key(pgidem *db, const char *scope, const char *key,
				  const char *step, char uuid[PGIDEM_UUID_SIZE])
{
	Call call;
	unsigned char value[UUID_BYTES];

	pgi_start_with_key(&call, STMT_DERIVE_KEY, scope, key);
	pgi_add_text(&call, step ? step : "");
	if (pgi_fetch_value(db, &call, value, sizeof(value)) == PGIDEM_OK)
		pgi_format_uuid(value, uuid);
	else
		uuid[0] = '\0';
	return db->error;
}

pgidem_error
pgidem_api_version(pgidem *db, char version[PGIDEM_VERSION_SIZE])
{
	PGresult *rows = NULL;
	Call call;

	version[0] = '\0';
	pgi_call_init(&call, STMT_API_VERSION);
	if (pgi_execute(db, &call, &rows) != PGIDEM_OK)
		return db->error;
	if (PQntuples(rows) == 1 && PQgetlength(rows, 0, 0) < PGIDEM_VERSION_SIZE)
		memcpy(version, PQgetvalue(rows, 0, 0), PQgetlength(rows, 0, 0) + 1);
	else
		pgi_unexpected_answer(db);
	PQclear(rows);
	return db->error;
}
