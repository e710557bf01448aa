/*
 * http_key.c
 *		The Idempotency-Key header.
 *
 * The IETF draft makes it a Structured Field string, in quotes; most clients
 * send it bare.  A bare value is refused where it might have been meant as
 * something else, since two spellings of one request would then both run.
 */
#include "internal.h"

static bool
is_space(char c)
{
	return c == ' ' || c == '\t' || c == '\r' || c == '\n';
}

static pgidem_key_status
append(char *key, size_t *length, char c)
{
	if ((unsigned char) c < 0x20 || (unsigned char) c > 0x7e)
		return PGIDEM_KEY_NOT_ASCII;
	if (*length == PGIDEM_KEY_SIZE - 1)
		return PGIDEM_KEY_TOO_LONG;
	key[(*length)++] = c;
	return PGIDEM_KEY_OK;
}

/* RFC 9651, 4.2.5, and any parameters.  in is just past the opening quote. */
static pgidem_key_status
parse_quoted(const char *in, const char *end, char *key, size_t *length)
{
	while (in < end && *in != '"')
	{
		pgidem_key_status status;

		if (*in == '\\' && (++in == end || (*in != '"' && *in != '\\')))
			return PGIDEM_KEY_MALFORMED;
		status = append(key, length, *in++);
		if (status != PGIDEM_KEY_OK)
			return status;
	}
	if (in == end)
		return PGIDEM_KEY_MALFORMED;

	for (in++; in != NULL && in < end && *in == ';';)
		in = pgi_skip_parameter(in + 1, end);
	if (in == NULL)
		return PGIDEM_KEY_MALFORMED;

	while (in < end && is_space(*in))
		in++;
	if (in == end)
		return PGIDEM_KEY_OK;
	return *in == ',' ? PGIDEM_KEY_MULTIPLE : PGIDEM_KEY_MALFORMED;
}

static pgidem_key_status
parse_bare(const char *in, const char *end, char *key, size_t *length)
{
	pgidem_key_status status = PGIDEM_KEY_OK;

	if (in < end && *in == '\'')
		return PGIDEM_KEY_MALFORMED;

	for (; in < end && status == PGIDEM_KEY_OK; in++)
	{
		/* A proxy joins repeated headers with commas. */
		if (*in == ',')
			return PGIDEM_KEY_MULTIPLE;
		if (*in == '"')
			return PGIDEM_KEY_MALFORMED;
		status = append(key, length, *in);
	}
	return status;
}

pgidem_key_status
pgidem_parse_key(const char *value, size_t length, char key[PGIDEM_KEY_SIZE])
{
	const char *end;
	size_t key_length = 0;
	pgidem_key_status status;

	key[0] = '\0';
	if (value == NULL)
		return PGIDEM_KEY_MISSING;

	end = value + length;
	while (value < end && is_space(*value))
		value++;
	while (value < end && is_space(end[-1]))
		end--;

	if (value < end && *value == '"')
		status = parse_quoted(value + 1, end, key, &key_length);
	else
		status = parse_bare(value, end, key, &key_length);
	if (status == PGIDEM_KEY_OK && key_length == 0)
		status = PGIDEM_KEY_EMPTY;

	key[status == PGIDEM_KEY_OK ? key_length : 0] = '\0';
	return status;
}
