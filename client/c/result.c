/*
 * result.c
 *		The answer to a claim, read from a binary claim_result.
 */
#include <arpa/inet.h>
#include <stdlib.h>
#include <string.h>

#include "internal.h"

#define MS_PER_DAY INT64_C(86400000)

/* The server counts time from the year 2000. */
#define SERVER_EPOCH_US INT64_C(946684800000000)

/* A newer server may add columns after these. */
enum
{
	OUTCOME,
	TOKEN,
	ATTEMPT,
	STATE,
	RESULT,
	STATUS,
	BODY,
	CHECKPOINT,
	RETRY_AFTER,
	CREATED_AT,
	EXPIRES_AT,
	COLUMNS
};

typedef struct Field
{
	const char *bytes; /* NULL for SQL's NULL */
	size_t length;
} Field;

/* Reads a big-endian integer of 4 or 8 bytes. */
int64_t
pgi_read_integer(const void *bytes, size_t length)
{
	uint32_t words[2];

	memcpy(words, bytes, length);
	if (length == 4)
		return (int32_t) ntohl(words[0]);
	return (int64_t) ((uint64_t) ntohl(words[0]) << 32 | ntohl(words[1]));
}

int64_t
pgi_read_timestamp(const void *bytes)
{
	return (int64_t) ((uint64_t) pgi_read_integer(bytes, 8) + SERVER_EPOCH_US);
}

/* Rounds up, so that a wait that is nearly over does not read as none. */
static int64_t
read_interval_ms(const char *bytes)
{
	int64_t microseconds = pgi_read_integer(bytes, 8);
	int64_t days =
		pgi_read_integer(bytes + 8, 4) + 30 * pgi_read_integer(bytes + 12, 4);

	return days * MS_PER_DAY + microseconds / 1000 + (microseconds % 1000 > 0);
}

/* A record is a count, then a type, a length and the bytes of each column. */
static bool
split_record(const char *in, size_t left, Field *fields)
{
	static const size_t fixed_length[COLUMNS] = {
		[TOKEN] = UUID_BYTES, [ATTEMPT] = 4,	[STATUS] = 4,
		[RETRY_AFTER] = 16,	  [CREATED_AT] = 8, [EXPIRES_AT] = 8,
	};

	if (left < 4 || pgi_read_integer(in, 4) < COLUMNS)
		return false;
	in += 4;
	left -= 4;

	for (int i = 0; i < COLUMNS; i++)
	{
		int64_t length;

		if (left < 8)
			return false;
		length = pgi_read_integer(in + 4, 4);
		in += 8;
		left -= 8;

		fields[i] = (Field){NULL, 0};
		if (length < 0)
			continue;
		if ((size_t) length > left ||
			(fixed_length[i] != 0 && (size_t) length != fixed_length[i]))
			return false;
		fields[i] = (Field){in, (size_t) length};
		in += length;
		left -= length;
	}
	return true;
}

static bool
field_is(Field field, const char *name)
{
	return field.length > 0 && field.bytes[0] == name[0] &&
		   field.length == strlen(name) &&
		   memcmp(field.bytes, name, field.length) == 0;
}

/* Copies bytes and a NUL to *out, and advances it.  NULL stays NULL. */
static const char *
keep(char **out, const void *bytes, size_t length)
{
	char *copy = *out;

	if (bytes == NULL)
		return NULL;
	memcpy(copy, bytes, length);
	copy[length] = '\0';
	*out += length + 1;
	return copy;
}

/* Binary jsonb is a version byte, then the text. */
static const char *
keep_json(char **out, Field field)
{
	return field.length > 0 ? keep(out, field.bytes + 1, field.length - 1)
							: NULL;
}

static void
fill_result(pgidem_result *result, const Field *fields)
{
	char *out = result->data;

	for (pgidem_outcome o = PGIDEM_ACQUIRED; o <= PGIDEM_AVAILABLE; o++)
		if (field_is(fields[OUTCOME], pgidem_outcome_name(o)))
			result->outcome = o;
	for (pgidem_state s = PGIDEM_STATE_PROCESSING; s <= PGIDEM_STATE_RELEASED;
		 s++)
		if (field_is(fields[STATE], pgidem_state_name(s)))
			result->state = s;

	if (fields[TOKEN].bytes != NULL)
		pgi_format_uuid((const unsigned char *) fields[TOKEN].bytes,
						result->token);
	if (fields[ATTEMPT].bytes != NULL)
		result->attempt = (int) pgi_read_integer(fields[ATTEMPT].bytes, 4);
	if (fields[STATUS].bytes != NULL)
		result->response.status =
			(int) pgi_read_integer(fields[STATUS].bytes, 4);
	if (fields[RETRY_AFTER].bytes != NULL)
		result->retry_after_ms = read_interval_ms(fields[RETRY_AFTER].bytes);
	if (fields[CREATED_AT].bytes != NULL)
		result->created_at = pgi_read_timestamp(fields[CREATED_AT].bytes);
	if (fields[EXPIRES_AT].bytes != NULL)
		result->expires_at = pgi_read_timestamp(fields[EXPIRES_AT].bytes);

	result->checkpoint = keep_json(&out, fields[CHECKPOINT]);
	result->response.json = keep_json(&out, fields[RESULT]);
	result->response.body =
		keep(&out, fields[BODY].bytes, fields[BODY].length);
	result->response.body_length = fields[BODY].length;
}

/* Makes a result, in one allocation, from the only value in row. */
pgidem_error
pgi_read_result(pgidem *db, const PGresult *row, pgidem_result **result)
{
	Field fields[COLUMNS];

	if (!split_record(PQgetvalue(row, 0, 0), PQgetlength(row, 0, 0), fields))
		return pgi_error(db, PGIDEM_ERR_SERVER,
						 "unexpected answer from the server");

	/* The JSON values' NULs take the place of their version bytes. */
	*result = malloc(sizeof(pgidem_result) + fields[CHECKPOINT].length +
					 fields[RESULT].length + fields[BODY].length + 1);
	if (*result == NULL)
		return pgi_error(db, PGIDEM_ERR_NO_MEMORY, "out of memory");
	memset(*result, 0, sizeof(pgidem_result));
	fill_result(*result, fields);
	return PGIDEM_OK;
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
		response.json = keep(&out, response.json, json_length);
		response.body = keep(&out, response.body, response.body_length);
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

const void *
pgidem_result_body(const pgidem_result *result, size_t *length)
{
	if (length != NULL)
		*length = result ? result->response.body_length : 0;
	return result ? result->response.body : NULL;
}
