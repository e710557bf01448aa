/*
 * result.c
 *		A result's accessors, and the response that a callback puts in it.
 */
#include <stdlib.h>
#include <string.h>

#include "internal.h"

/* Copies bytes and a NUL to *out, and advances it.  NULL stays NULL. */
const char *
pgi_keep(char **out, const void *bytes, size_t length)
{
	char *copy = *out;

	if (bytes == NULL)
		return NULL;
	memcpy(copy, bytes, length);
	copy[length] = '\0';
	*out += length + 1;
	return copy;
}

/* Hands a result to the caller, or frees it if the caller wants none. */
void
pgi_give_result(pgidem_result *result, pgidem_result **destination)
{
	if (destination != NULL)
		*destination = result;
	else
		pgidem_result_free(result);
}

static pgidem_error
copy_response(pgidem_result *claim, pgidem_response response)
{
	size_t json_length = response.json ? strlen(response.json) : 0;
	char *copy = NULL;

	if (response.body == NULL && response.body_length > 0)
		return PGIDEM_ERR_INVALID;
	if (json_length > MAX_PARAM_BYTES ||
		response.body_length > MAX_PARAM_BYTES)
		return PGIDEM_ERR_LIMIT;

	if (response.json != NULL || response.body != NULL)
	{
		char *out = copy = malloc(json_length + response.body_length + 2);

		if (copy == NULL)
			return PGIDEM_ERR_NO_MEMORY;
		response.json = pgi_keep(&out, response.json, json_length);
		response.body = pgi_keep(&out, response.body, response.body_length);
	}

	/* Only now: the new response may have pointed into the old one. */
	free(claim->respond_copy);
	claim->respond_copy = copy;
	claim->response = response;
	return PGIDEM_OK;
}

pgidem_error
pgidem_respond(pgidem_result *claim, const pgidem_response *response)
{
	if (pgidem_result_outcome(claim) != PGIDEM_ACQUIRED)
		return PGIDEM_ERR_STATE;
	claim->respond_error =
		copy_response(claim, response ? *response : (pgidem_response){0});
	return claim->respond_error;
}

void
pgidem_result_free(pgidem_result *result)
{
	if (result != NULL)
		free(result->respond_copy);
	free(result);
}

pgidem_outcome
pgidem_result_outcome(const pgidem_result *result)
{
	return result ? result->outcome : PGIDEM_UNKNOWN;
}

pgidem_state
pgidem_result_state(const pgidem_result *result)
{
	return result ? result->state : PGIDEM_STATE_NONE;
}

int
pgidem_result_attempt(const pgidem_result *result)
{
	return result ? result->attempt : 0;
}

int64_t
pgidem_result_created_at(const pgidem_result *result)
{
	return result ? result->created_at : 0;
}

int64_t
pgidem_result_expires_at(const pgidem_result *result)
{
	return result ? result->expires_at : 0;
}

const char *
pgidem_result_checkpoint(const pgidem_result *result)
{
	return result ? result->checkpoint : NULL;
}

int64_t
pgidem_result_retry_after_ms(const pgidem_result *result)
{
	return result ? result->retry_after_ms : 0;
}

int
pgidem_result_status(const pgidem_result *result)
{
	return result ? result->response.status : 0;
}

const char *
pgidem_result_json(const pgidem_result *result)
{
	return result ? result->response.json : NULL;
}

const char *
pgidem_result_token(const pgidem_result *result)
{
	return result && result->token[0] != '\0' ? result->token : NULL;
}

const char *
pgidem_result_derived_key(const pgidem_result *result)
{
	return result && result->derived_key[0] != '\0' ? result->derived_key
													: NULL;
}

const void *
pgidem_result_body(const pgidem_result *result, size_t *length)
{
	if (length != NULL)
		*length = result ? result->response.body_length : 0;
	return result ? result->response.body : NULL;
}

const char *
pgidem_result_scope(const pgidem_result *result)
{
	return result ? result->scope : NULL;
}

const char *
pgidem_result_key(const pgidem_result *result)
{
	return result ? result->key : NULL;
}

const char *
pgidem_result_operation(const pgidem_result *result)
{
	return result ? result->operation : NULL;
}

const char *
pgidem_result_subject(const pgidem_result *result)
{
	return result ? result->subject : NULL;
}

int64_t
pgidem_result_lease_until(const pgidem_result *result)
{
	return result ? result->lease_until : 0;
}

bool
pgidem_result_in_doubt(const pgidem_result *result)
{
	return result ? result->in_doubt : false;
}

bool
pgidem_result_erased(const pgidem_result *result)
{
	return result ? result->erased : false;
}
