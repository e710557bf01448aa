/*
 * request.c
 *		Requests and responses, as the arguments of a call.
 */
#include "internal.h"

/* A NULL request is an empty one, which the server will refuse. */
const pgidem_request *
pgi_request_or_empty(const pgidem_request *request)
{
	static const pgidem_request empty;

	return request ? request : &empty;
}

static bool
has_bytes(const pgidem_request *request)
{
	return request->bytes != NULL || request->bytes_length > 0;
}

static unsigned
members_of(const pgidem_request *r)
{
	return (r->key ? TAKES_KEY : 0) | (r->json ? TAKES_JSON : 0) |
		   (r->fingerprint || r->ignore || has_bytes(r) ? TAKES_ANY_PAYLOAD
														: 0) |
		   (r->ttl_ms ? TAKES_TTL : 0) | (r->wait_ms ? TAKES_WAIT : 0) |
		   (r->subject ? TAKES_SUBJECT : 0) |
		   (r->lease_ms || r->takeover || r->token ? TAKES_LEASE : 0);
}

/* Refuses a request that sets a member which the call would not honour. */
void
pgi_check_members(Call *call, const pgidem_request *request, unsigned taken,
				  const char *complaint)
{
	if (members_of(request) & ~taken)
		pgi_call_reject(call, PGIDEM_ERR_INVALID, complaint);
}

void
pgi_start_with_key(Call *call, StatementId statement, const char *scope,
				   const char *key)
{
	pgi_call_init(call, statement);
	pgi_add_text(call, scope);
	pgi_add_text(call, key);
}

/* Picks the statement's form for the payload, and adds $1 to $5. */
void
pgi_start_with_request(Call *call, StatementId statement,
					   const pgidem_request *request)
{
	pgi_start_with_key(call, statement, request->scope, request->key);

	if ((request->fingerprint != NULL) + (request->json != NULL) +
			has_bytes(request) >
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
		pgi_add_text(call, request->json);
	}
	else if (has_bytes(request))
	{
		call->statement += STMT_CLAIM_BYTES - STMT_CLAIM;
		pgi_add_bytes(call, request->bytes, request->bytes_length);
	}
	else
		pgi_add_bytes(call, request->fingerprint,
					  request->fingerprint ? PGIDEM_FINGERPRINT_SIZE : 0);

	pgi_add_text(call, request->operation ? request->operation : "");
	pgi_add_ignore(call, request->ignore);
}

/* Adds result, status and body.  It allocates nothing. */
void
pgi_add_response(Call *call, const pgidem_response *response)
{
	static const pgidem_response no_response;

	if (response == NULL)
		response = &no_response;
	pgi_add_text(call, response->json);
	if (response->status != 0)
		pgi_add_int4(call, response->status);
	else
		pgi_add_bytes(call, NULL, 0);
	pgi_add_bytes(call, response->body, response->body_length);
}

/* Most claims set no option, and the server has a cheaper call for those. */
void
pgi_claim_call(Call *call, const pgidem_request *request)
{
	request = pgi_request_or_empty(request);
	if ((members_of(request) & ~TAKES_PAYLOAD_AND_KEY) == 0)
	{
		pgi_start_with_request(call, STMT_CLAIM, request);
		return;
	}

	pgi_start_with_request(call, STMT_CLAIM_OPTIONS, request);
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
	pgi_start_with_key(call, statement, scope, key);
	pgi_add_token(call, token);
	pgi_add_response(call, response);
}
