/*
 * answer.c
 *		Making a result from one of the server's row types, in binary.
 */
#include <arpa/inet.h>
#include <stdlib.h>
#include <string.h>

#include "internal.h"

#define MS_PER_DAY INT64_C(86400000)

/* Every column that any of the types has. */
typedef enum Column
{
	END,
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
	SCOPE,
	KEY,
	OPERATION,
	SUBJECT,
	IN_DOUBT,
	ERASED,
	LEASE_UNTIL,
	DERIVED_KEY,
	COLUMNS
} Column;

/* A newer server may add columns after these. */
static const Column layouts[][COLUMNS] = {
	[CLAIM_RESULT] = {OUTCOME, TOKEN, ATTEMPT, STATE, RESULT, STATUS, BODY,
					  CHECKPOINT, RETRY_AFTER, CREATED_AT, EXPIRES_AT},
	[KEY_RECORD] = {SCOPE, KEY, OPERATION, STATE, IN_DOUBT, ERASED, ATTEMPT,
					SUBJECT, STATUS, RESULT, BODY, CHECKPOINT, CREATED_AT,
					LEASE_UNTIL, EXPIRES_AT},
	[RECOVERED_KEY] = {SCOPE, KEY, OPERATION, TOKEN, ATTEMPT, SUBJECT,
					   CHECKPOINT, ERASED, CREATED_AT},
	[KEY_IN_DOUBT] = {SCOPE, KEY, OPERATION, ATTEMPT, SUBJECT, CHECKPOINT,
					  ERASED, CREATED_AT, LEASE_UNTIL},
	[HTTP_ANSWER] = {OUTCOME, KEY, TOKEN, ATTEMPT, CHECKPOINT, DERIVED_KEY,
					 STATUS, RESULT, BODY},
};

static const size_t fixed_length[COLUMNS] = {
	[TOKEN] = UUID_BYTES, [ATTEMPT] = 4,
	[STATUS] = 4,		  [RETRY_AFTER] = 16,
	[CREATED_AT] = 8,	  [EXPIRES_AT] = 8,
	[IN_DOUBT] = 1,		  [ERASED] = 1,
	[LEASE_UNTIL] = 8,	  [DERIVED_KEY] = UUID_BYTES,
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
split_record(const char *in, size_t left, const Column *layout, Field *fields)
{
	if (left < 4)
		return false;
	in += 4;
	left -= 4;

	for (; *layout != END; layout++)
	{
		size_t fixed = fixed_length[*layout];
		int64_t length;

		if (left < 8)
			return false;
		length = pgi_read_integer(in + 4, 4);
		in += 8;
		left -= 8;

		if (length < 0)
			continue;
		if ((size_t) length > left || (fixed != 0 && (size_t) length != fixed))
			return false;
		fields[*layout] = (Field){in, (size_t) length};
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

static bool
bool_in(Field field)
{
	return field.bytes != NULL && field.bytes[0] != 0;
}

static int
int_in(Field field)
{
	return field.bytes ? (int) pgi_read_integer(field.bytes, 4) : 0;
}

static int64_t
time_in(Field field)
{
	return field.bytes ? pgi_read_timestamp(field.bytes) : 0;
}

static const char *
keep_bytes(char **out, Field field)
{
	return pgi_keep(out, field.bytes, field.length);
}

/* Binary jsonb is a version byte, then the text. */
static const char *
keep_json(char **out, Field field)
{
	return field.length > 0 ? pgi_keep(out, field.bytes + 1, field.length - 1)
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
	if (fields[DERIVED_KEY].bytes != NULL)
		pgi_format_uuid((const unsigned char *) fields[DERIVED_KEY].bytes,
						result->derived_key);
	if (fields[RETRY_AFTER].bytes != NULL)
		result->retry_after_ms = read_interval_ms(fields[RETRY_AFTER].bytes);
	result->attempt = int_in(fields[ATTEMPT]);
	result->in_doubt = bool_in(fields[IN_DOUBT]);
	result->erased = bool_in(fields[ERASED]);
	result->created_at = time_in(fields[CREATED_AT]);
	result->lease_until = time_in(fields[LEASE_UNTIL]);
	result->expires_at = time_in(fields[EXPIRES_AT]);

	result->scope = keep_bytes(&out, fields[SCOPE]);
	result->key = keep_bytes(&out, fields[KEY]);
	result->operation = keep_bytes(&out, fields[OPERATION]);
	result->subject = keep_bytes(&out, fields[SUBJECT]);
	result->checkpoint = keep_json(&out, fields[CHECKPOINT]);
	result->response.status = int_in(fields[STATUS]);
	result->response.json = keep_json(&out, fields[RESULT]);
	result->response.body = keep_bytes(&out, fields[BODY]);
	result->response.body_length = fields[BODY].length;
}

/* Sets what goes without saying in a type, which therefore has no column. */
static void
fill_implied(pgidem_result *result, RowType type)
{
	if (type == RECOVERED_KEY)
		result->outcome = PGIDEM_ACQUIRED;
	if (type == KEY_IN_DOUBT)
		result->in_doubt = true;
	if (type == HTTP_ANSWER && result->key == NULL)
		result->outcome = PGIDEM_BAD_KEY;
	if (type == KEY_IN_DOUBT ||
		(type != CLAIM_RESULT && result->outcome == PGIDEM_ACQUIRED))
		result->state = PGIDEM_STATE_PROCESSING;
}

/* Makes a result, in one allocation, from the only value in a row. */
pgidem_error
pgi_read_result(pgidem *db, const PGresult *rows, int row, RowType type,
				pgidem_result **result)
{
	Field fields[COLUMNS] = {{NULL, 0}};
	size_t length = row < PQntuples(rows) ? PQgetlength(rows, row, 0) : 0;

	if (length == 0 ||
		!split_record(PQgetvalue(rows, row, 0), length, layouts[type], fields))
		return pgi_unexpected_answer(db);

	/* Each value's NUL takes less room than its header did. */
	*result = malloc(sizeof(pgidem_result) + length);
	if (*result == NULL && db->committed)
		return pgi_error(db, PGIDEM_ERR_COMMIT_UNKNOWN,
						 "committed, but out of memory for the answer");
	if (*result == NULL)
		return pgi_error(db, PGIDEM_ERR_NO_MEMORY, "out of memory");
	memset(*result, 0, sizeof(pgidem_result));
	fill_result(*result, fields);
	fill_implied(*result, type);
	return PGIDEM_OK;
}
