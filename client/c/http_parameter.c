/*
 * http_parameter.c
 *		The parameters of a Structured Field (RFC 9651, section 4.2.3.2).
 *
 * None has a meaning on an Idempotency-Key, so they are only checked.  Each
 * function returns where its part ends, or NULL if that part is malformed.
 */
#include <string.h>

#include "internal.h"

#define DIGITS "0123456789"
#define LOWER "abcdefghijklmnopqrstuvwxyz"
#define ALPHA LOWER "ABCDEFGHIJKLMNOPQRSTUVWXYZ"

static bool
is_at(const char *in, const char *end, const char *set)
{
	return in < end && *in != '\0' && strchr(set, *in) != NULL;
}

static const char *
skip_any(const char *in, const char *end, const char *set)
{
	while (is_at(in, end, set))
		in++;
	return in;
}

static const char *
skip_one(const char *in, const char *end, const char *set)
{
	return in != NULL && is_at(in, end, set) ? in + 1 : NULL;
}

static const char *
skip_digits(const char *in, const char *end, int most)
{
	const char *after = skip_any(in, end, DIGITS);

	return after > in && after - in <= most ? after : NULL;
}

static const char *
skip_number(const char *in, const char *end, bool may_have_fraction)
{
	const char *point;

	if (is_at(in, end, "-"))
		in++;
	point = skip_digits(in, end, 12);
	if (may_have_fraction && skip_one(point, end, ".") != NULL)
		return skip_digits(point + 1, end, 3);
	return skip_digits(in, end, 15);
}

/* A string escapes with a backslash, and a display string with %xx. */
static const char *
skip_string(const char *in, const char *end, char escape)
{
	in = skip_one(in, end, "\"");
	while (in != NULL && in < end && *in != '"')
	{
		char c = *in++;

		if (c < 0x20 || c > 0x7e)
			return NULL;
		if (c == escape && c == '\\')
			in = skip_one(in, end, "\"\\");
		else if (c == escape)
			in = skip_one(skip_one(in, end, DIGITS "abcdef"), end,
						  DIGITS "abcdef");
	}
	return skip_one(in, end, "\"");
}

static const char *
skip_value(const char *in, const char *end)
{
	if (is_at(in, end, ALPHA "*"))
		return skip_any(in, end, ALPHA DIGITS "!#$%&'*+-.^_`|~:/");
	if (is_at(in, end, "\""))
		return skip_string(in, end, '\\');
	if (is_at(in, end, "%"))
		return skip_string(in + 1, end, '%');
	if (is_at(in, end, ":"))
		return skip_one(skip_any(in + 1, end, ALPHA DIGITS "+/="), end, ":");
	if (is_at(in, end, "?"))
		return skip_one(in + 1, end, "01");
	if (is_at(in, end, "@"))
		return skip_number(in + 1, end, false);
	return skip_number(in, end, true);
}

/* in is just past the semicolon. */
const char *
pgi_skip_parameter(const char *in, const char *end)
{
	in = skip_any(in, end, " ");
	if (!is_at(in, end, LOWER "*"))
		return NULL;
	in = skip_any(in, end, LOWER DIGITS "_-.*");
	return is_at(in, end, "=") ? skip_value(in + 1, end) : in;
}
