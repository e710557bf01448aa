/*
 * params.c
 *		Arguments, in the server's binary formats.
 *
 * Only what cannot be sent is refused here.  The rules and limits of the API
 * are the server's, and so are their messages.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "internal.h"

#define BINARY_FORMAT 1

void
pgi_call_init(Call *call, StatementId statement)
{
	call->statement = statement;
	call->count = 0;
	call->allocated = 0;
	call->total_bytes = 0;
	call->error = PGIDEM_OK;
	call->complaint = NULL;
}

void
pgi_call_end(Call *call)
{
	while (call->allocated > 0)
		free(call->allocations[--call->allocated]);
}

void
pgi_call_reject(Call *call, pgidem_error error, const char *complaint)
{
	if (call->error != PGIDEM_OK)
		return;
	call->error = error;
	call->complaint = complaint;
}

static void
reject_size(Call *call)
{
	pgi_call_reject(call, PGIDEM_ERR_LIMIT,
					"arguments are larger than 1023 MB together");
}

/* Memory that lasts as long as the call; NULL if the call is now rejected. */
static void *
allocate(Call *call, size_t size)
{
	void *memory = NULL;

	if (size > MAX_PARAM_BYTES)
		reject_size(call);
	else if ((memory = malloc(size)) == NULL)
		pgi_call_reject(call, PGIDEM_ERR_NO_MEMORY, "out of memory");
	else
		call->allocations[call->allocated++] = memory;
	return memory;
}

/* The bytes are not copied.  NULL is SQL's NULL. */
void
pgi_add_bytes(Call *call, const void *bytes, size_t length)
{
	if (bytes == NULL && length > 0)
		pgi_call_reject(call, PGIDEM_ERR_INVALID,
						"a length was given for a NULL pointer");
	else if (length > MAX_PARAM_BYTES - call->total_bytes)
		reject_size(call);
	else
		call->total_bytes += length;

	call->values[call->count] = bytes;
	call->lengths[call->count] = (int) length;
	call->formats[call->count] = BINARY_FORMAT;
	call->count++;
}

void
pgi_add_text(Call *call, const char *text)
{
	pgi_add_bytes(call, text, text ? strlen(text) : 0);
}

/*
 * A caller on the web may send bytes that are not text in the connection's
 * encoding.  Each one from DEL up is written with the format for printf().
 */
static void
add_ascii(Call *call, const char *text, const char *format)
{
	char *copy = text ? allocate(call, 3 * strlen(text) + 1) : NULL;
	size_t length = 0;

	for (; copy != NULL && *text != '\0'; text++)
		if ((unsigned char) *text < 0x7f)
			copy[length++] = *text;
		else
			length +=
				snprintf(copy + length, 4, format, (unsigned char) *text);
	pgi_add_bytes(call, copy, length);
}

/* DEL is no more part of a key, or of a media type, than what it replaces. */
void
pgi_add_header(Call *call, const char *value)
{
	add_ascii(call, value, "\x7f");
}

void
pgi_add_target(Call *call, const char *target)
{
	add_ascii(call, target, "%%%02X");
}

/* An array's element, which is NULL for SQL's NULL, and its length. */
typedef const void *(*ItemReader)(const void *items, size_t i, size_t *length);

static const void *
text_item(const void *items, size_t i, size_t *length)
{
	const char *text = ((const char *const *) items)[i];

	*length = text ? strlen(text) : 0;
	return text;
}

static const void *
fingerprint_item(const void *items, size_t i, size_t *length)
{
	const unsigned char *bytes = ((const unsigned char *const *) items)[i];

	*length = bytes ? PGIDEM_FINGERPRINT_SIZE : 0;
	return bytes;
}

static void
add_array(Call *call, Oid type, const void *items, size_t count,
		  ItemReader item)
{
	size_t size = 5 * sizeof(int32_t);
	size_t length;
	unsigned char *out;

	if (items == NULL)
	{
		pgi_add_bytes(call, NULL, 0);
		return;
	}
	for (size_t i = 0; i < count && size <= MAX_PARAM_BYTES; i++)
	{
		item(items, i, &length);
		size += sizeof(int32_t) + length;
	}
	out = allocate(call, size);
	pgi_add_bytes(call, out, size);
	if (out == NULL)
		return;

	out = pgi_put_integer(out, 1, 4); /* dimensions */
	out = pgi_put_integer(out, 0, 4); /* flags, which the server ignores */
	out = pgi_put_integer(out, type, 4);
	out = pgi_put_integer(out, count, 4);
	out = pgi_put_integer(out, 1, 4); /* lower bound */
	for (size_t i = 0; i < count; i++)
	{
		const void *bytes = item(items, i, &length);

		out = pgi_put_integer(out, bytes ? length : UINT32_MAX, 4);
		if (bytes != NULL)
			memcpy(out, bytes, length);
		out += length;
	}
}

void
pgi_add_text_array(Call *call, const char *const *items, size_t count)
{
	add_array(call, TEXTOID, items, count, text_item);
}

void
pgi_add_fingerprints(Call *call, const unsigned char *const *items,
					 size_t count)
{
	add_array(call, BYTEAOID, items, count, fingerprint_item);
}

/* A NULL item ends the list.  An empty one is sent as NULL. */
void
pgi_add_ignore(Call *call, const char *const *ignore)
{
	size_t count = 0;

	while (ignore != NULL && ignore[count] != NULL)
		count++;
	pgi_add_text_array(call, count > 0 ? ignore : NULL, count);
}

void
pgi_add_bool(Call *call, bool value)
{
	pgi_add_bytes(call, value ? "\1" : "\0", 1);
}

void
pgi_add_int4(Call *call, int32_t value)
{
	unsigned char *encoded = call->encoded[call->count];

	pgi_put_integer(encoded, (uint32_t) value, 4);
	pgi_add_bytes(call, encoded, 4);
}

/* Zero is sent as NULL, which asks for the default. */
void
pgi_add_interval(Call *call, int64_t milliseconds)
{
	const int64_t most = INT64_MAX / 1000;
	unsigned char *encoded = call->encoded[call->count];

	if (milliseconds == 0)
	{
		pgi_add_bytes(call, NULL, 0);
		return;
	}

	/* Clamped, it is still out of range, and the server will say so. */
	if (milliseconds > most)
		milliseconds = most;
	else if (milliseconds < -most)
		milliseconds = -most;

	pgi_put_integer(encoded, (uint64_t) (milliseconds * 1000), 8);
	pgi_put_integer(encoded + 8, 0, 8); /* days and months */
	pgi_add_bytes(call, encoded, 16);
}

/* Zero is sent as NULL, which means now. */
void
pgi_add_timestamp(Call *call, int64_t microseconds)
{
	unsigned char *encoded = call->encoded[call->count];

	if (microseconds < 0)
		pgi_call_reject(call, PGIDEM_ERR_INVALID, "a time is before 1970");
	pgi_put_integer(encoded, (uint64_t) microseconds - SERVER_EPOCH_US, 8);
	pgi_add_bytes(call, microseconds ? encoded : NULL, microseconds ? 8 : 0);
}

void
pgi_add_token(Call *call, const char *token)
{
	unsigned char *encoded = call->encoded[call->count];

	if (token != NULL && !pgi_parse_uuid(token, encoded))
		pgi_call_reject(call, PGIDEM_ERR_INVALID, "token is not a UUID");
	pgi_add_bytes(call, token ? encoded : NULL, token ? UUID_BYTES : 0);
}
