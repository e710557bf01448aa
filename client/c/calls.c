/*
 * calls.c
 *		A function for each function of the SQL API.
 */
#include <string.h>

#include "internal.h"

#define FIRST_TIME_WAIT_MS 5000

/* A NULL request is an empty one, which the server will refuse. */
static const pgidem_request no_request;

static void
start_with_key(Call *call, StatementId statement, const char *scope,
			   const char *key)
{
	pgi_call_init(call, statement);
	pgi_add_text(call, scope);
	pgi_add_text(call, key);
}

/* Picks the statement's form for the payload, and adds $1 to $5. */
static void
start_with_request(Call *call, StatementId statement,
				   const pgidem_request *request)
{
	bool has_bytes = request->bytes != NULL || request->bytes_length > 0;

	start_with_key(call, statement, request->scope, request->key);

	if ((request->fingerprint != NULL) + (request->json != NULL) + has_bytes >
		1)
		pgi_call_reject(
			call, PGIDEM_ERR_INVALID,
			"request has more than one of fingerprint, json and bytes");
	if (request->ignore != NULL && request->json == NULL)
		pgi_call_reject(call, PGIDEM_ERR_INVALID,
						"request has ignore, but no json");

	if (request->json != NULL)
	{
		call->statement += STMT_CLAIM_JSON - STMT_CLAIM;
		pgi_add_json(call, request->json);
	}
	else if (has_bytes)
	{
		call->statement += STMT_CLAIM_BYTES - STMT_CLAIM;
		pgi_add_bytes(call, request->bytes, request->bytes_length);
	}
	else
		pgi_add_bytes(call, request->fingerprint,
					  request->fingerprint ? PGIDEM_FINGERPRINT_SIZE : 0);

	pgi_add_text(call, request->operation ? request->operation : "");
	pgi_add_text_array(call, request->ignore);
}

static bool
has_options(const pgidem_request *request)
{
	return request->ttl_ms != 0 || request->lease_ms != 0 ||
		   request->wait_ms != 0 || request->takeover ||
		   request->subject != NULL || request->token != NULL;
}

/* Most claims set no option, and the server has a cheaper call for those. */
void
pgi_claim_call(Call *call, const pgidem_request *request)
{
	if (request == NULL)
		request = &no_request;
	if (!has_options(request))
	{
		start_with_request(call, STMT_CLAIM, request);
		return;
	}

	start_with_request(call, STMT_CLAIM_OPTIONS, request);
	pgi_add_interval(call, request->ttl_ms);
	pgi_add_interval(call, request->lease_ms);
	pgi_add_interval(call, request->wait_ms);
	pgi_add_bool(call, request->takeover);
	pgi_add_text(call, request->subject);
	pgi_add_token(call, request->token);
}

/* The call to complete() or fail().  It allocates nothing. */
void
pgi_finish_call(Call *call, StatementId statement, const char *scope,
				const char *key, const char *token,
				const pgidem_response *response)
{
	static const pgidem_response no_response;

	if (response == NULL)
		response = &no_response;
	start_with_key(call, statement, scope, key);
	pgi_add_token(call, token);
	pgi_add_json(call, response->json);
	if (response->status != 0)
		pgi_add_int4(call, response->status);
	else
		pgi_add_bytes(call, NULL, 0);
	pgi_add_bytes(call, response->body, response->body_length);
}

static pgidem_error
execute(pgidem *db, Call *call, PGresult **row)
{
	pgi_exchange(db, call, NULL, row);
	pgi_call_end(call);
	return db->error;
}

/* Executes a call whose value has a fixed length.  It is zeros on an error. */
static pgidem_error
fetch_value(pgidem *db, Call *call, void *value, int length)
{
	PGresult *row = NULL;

	memset(value, 0, length);
	if (execute(db, call, &row) != PGIDEM_OK)
		return db->error;
	if (PQgetlength(row, 0, 0) == length)
		memcpy(value, PQgetvalue(row, 0, 0), length);
	else
		pgi_error(db, PGIDEM_ERR_SERVER, "unexpected answer from the server");
	PQclear(row);
	return db->error;
}

static pgidem_error
fetch_count(pgidem *db, Call *call, int64_t *count)
{
	char value[8];

	fetch_value(db, call, value, sizeof(value));
	if (count != NULL)
		*count = pgi_read_integer(value, sizeof(value));
	return db->error;
}

static pgidem_error
fetch_result(pgidem *db, Call *call, pgidem_result **destination)
{
	PGresult *row = NULL;
	pgidem_result *result = NULL;

	if (execute(db, call, &row) == PGIDEM_OK)
		pgi_read_result(db, row, &result);
	PQclear(row);
	pgi_give_result(result, destination);
	return db->error;
}

pgidem_error
pgidem_claim(pgidem *db, const pgidem_request *request, pgidem_result **result)
{
	Call call;

	pgi_claim_call(&call, request);
	return fetch_result(db, &call, result);
}

pgidem_error
pgidem_verify(pgidem *db, const pgidem_request *request,
			  pgidem_result **result)
{
	Call call;

	start_with_request(&call, STMT_VERIFY, request ? request : &no_request);
	return fetch_result(db, &call, result);
}

pgidem_error
pgidem_complete(pgidem *db, const char *scope, const char *key,
				const char *token, const pgidem_response *response)
{
	Call call;

	pgi_finish_call(&call, STMT_COMPLETE, scope, key, token, response);
	return execute(db, &call, NULL);
}

pgidem_error
pgidem_fail(pgidem *db, const char *scope, const char *key, const char *token,
			const pgidem_response *response)
{
	Call call;

	pgi_finish_call(&call, STMT_FAIL, scope, key, token, response);
	return execute(db, &call, NULL);
}

pgidem_error
pgidem_release(pgidem *db, const char *scope, const char *key,
			   const char *token)
{
	Call call;

	start_with_key(&call, STMT_RELEASE, scope, key);
	pgi_add_token(&call, token);
	return execute(db, &call, NULL);
}

pgidem_error
pgidem_checkpoint(pgidem *db, const char *scope, const char *key,
				  const char *token, const char *json)
{
	Call call;

	start_with_key(&call, STMT_CHECKPOINT, scope, key);
	pgi_add_token(&call, token);
	pgi_add_json(&call, json);
	return execute(db, &call, NULL);
}

pgidem_error
pgidem_extend(pgidem *db, const char *scope, const char *key,
			  const char *token, int64_t lease_ms, int64_t *deadline)
{
	Call call;
	char value[8];

	start_with_key(&call, STMT_EXTEND, scope, key);
	pgi_add_token(&call, token);
	pgi_add_interval(&call, lease_ms);
	fetch_value(db, &call, value, sizeof(value));
	if (deadline != NULL)
		*deadline = db->error == PGIDEM_OK ? pgi_read_timestamp(value) : 0;
	return db->error;
}

pgidem_error
pgidem_first_time(pgidem *db, const pgidem_request *request, bool *first)
{
	Call call;
	char value;

	if (request == NULL)
		request = &no_request;
	start_with_request(&call, STMT_FIRST_TIME, request);
	pgi_add_interval(&call, request->ttl_ms);
	pgi_add_interval(&call,
					 request->wait_ms ? request->wait_ms : FIRST_TIME_WAIT_MS);
	if (request->lease_ms != 0 || request->takeover ||
		request->subject != NULL || request->token != NULL)
		pgi_call_reject(
			&call, PGIDEM_ERR_INVALID,
			"first_time takes no lease, takeover, subject or token");

	fetch_value(db, &call, &value, 1);
	if (first != NULL)
		*first = value != 0;
	return db->error;
}

pgidem_error
pgidem_fingerprint(pgidem *db, const char *json, const char *const *ignore,
				   unsigned char fingerprint[PGIDEM_FINGERPRINT_SIZE])
{
	Call call;

	pgi_call_init(&call, STMT_FINGERPRINT);
	pgi_add_json(&call, json);
	pgi_add_text_array(&call, ignore);
	return fetch_value(db, &call, fingerprint, PGIDEM_FINGERPRINT_SIZE);
}

pgidem_error
pgidem_derive_key(pgidem *db, const char *scope, const char *key,
				  const char *step, char uuid[PGIDEM_UUID_SIZE])
{
	Call call;
	unsigned char value[UUID_BYTES];

	start_with_key(&call, STMT_DERIVE_KEY, scope, key);
	pgi_add_text(&call, step ? step : "");
	if (fetch_value(db, &call, value, sizeof(value)) == PGIDEM_OK)
		pgi_format_uuid(value, uuid);
	else
		uuid[0] = '\0';
	return db->error;
}

pgidem_error
pgidem_recover(pgidem *db, const char *scope, const char *key,
			   int64_t lease_ms, pgidem_result **result)
{
	Call call;

	start_with_key(&call, STMT_RECOVER, scope, key);
	pgi_add_interval(&call, lease_ms);
	return fetch_result(db, &call, result);
}

pgidem_error
pgidem_erase(pgidem *db, const char *scope, const char *key,
			 const char *subject, int64_t *erased)
{
	Call call;

	start_with_key(&call, STMT_ERASE, scope, key);
	pgi_add_text(&call, subject);
	return fetch_count(db, &call, erased);
}

pgidem_error
pgidem_purge(pgidem *db, int max_rows, int64_t *purged)
{
	Call call;

	pgi_call_init(&call, STMT_PURGE);
	pgi_add_int4(&call, max_rows);
	return fetch_count(db, &call, purged);
}
