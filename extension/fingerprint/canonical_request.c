/*
 * canonical_request.c
 *	  The one spelling of an HTTP request's target and body.
 *
 * All of it works on bytes, so that no encoding or locale has a say, and none
 * of it refuses anything: what cannot be read counts as the bytes it is.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "port/pg_bswap.h"

#include "fingerprint/canonical_request.h"
#include "fingerprint/canonical_text.h"

/*
 * A longer body counts as bytes.  The limits are part of the format, and keep
 * the portable edition within what jsonb and text can hold.
 */
#define MAX_PARSED_BYTES (32 * 1024 * 1024)
#define MAX_MULTIPART_BYTES (128 * 1024 * 1024)
#define MAX_BOUNDARY_BYTES 255

#define LITERAL(string) ((Bytes){string, sizeof(string) - 1})

/* A decoded name and value; the value's bytes follow the name's */
typedef struct Pair
{
	Bytes name;
	int value_length;
} Pair;

/* All but the first count bytes */
static Bytes
skip(Bytes from, int count)
{
	return (Bytes){from.data + count, from.length - count};
}

/* Take what stands before the first separator, or all, and drop that byte */
static Bytes
take_until(Bytes *rest, char separator)
{
	const char *found = memchr(rest->data, separator, rest->length);
	Bytes taken = {rest->data, found ? found - rest->data : rest->length};

	*rest = skip(*rest, taken.length + (found != NULL));
	return taken;
}

/* Drop the given characters from both ends */
static Bytes
trim(Bytes value, const char *characters)
{
	while (value.length > 0 && strchr(characters, value.data[0]))
		value = skip(value, 1);
	while (value.length > 0 &&
		   strchr(characters, value.data[value.length - 1]))
		value.length--;
	return value;
}

/* Does value begin with this lower-case text, in any ASCII case? */
static bool
begins_with(Bytes value, Bytes lower)
{
	if (value.length < lower.length)
		return false;
	for (int i = 0; i < lower.length; i++)
		if ((char) pg_ascii_tolower(value.data[i]) != lower.data[i])
			return false;
	return true;
}

/* Is it that text and no more? */
static bool
is_word(Bytes value, Bytes lower)
{
	return value.length == lower.length && begins_with(value, lower);
}

/* Does it end with that text? */
static bool
ends_with(Bytes value, Bytes lower)
{
	return value.length >= lower.length &&
		   begins_with(skip(value, value.length - lower.length), lower);
}

/* Append bytes behind their length, so that no two lists read alike */
void
canonical_append_counted(StringInfo out, Bytes value)
{
	uint32 length = pg_hton32(value.length);

	appendBinaryStringInfo(out, (const char *) &length, sizeof(length));
	appendBinaryStringInfo(out, value.data, value.length);
}

/* Undo a form's escapes, keeping a % that begins none; returns the length */
static int
url_decode(char *out, Bytes in)
{
	int length = 0;

	for (int i = 0; i < in.length; i++)
	{
		int byte = in.data[i] == '%' && i + 2 < in.length
					   ? hex_number(in.data + i + 1, 2)
					   : -1;

		if (byte >= 0)
			i += 2;
		else
			byte = in.data[i] == '+' ? ' ' : (unsigned char) in.data[i];
		out[length++] = (char) byte;
	}
	return length;
}

/* Order pairs by the bytes of their names, then as they were sent */
static int
compare_pairs(const void *left, const void *right)
{
	Bytes a = ((const Pair *) left)->name;
	Bytes b = ((const Pair *) right)->name;
	int order = memcmp(a.data, b.data, Min(a.length, b.length));

	CHECK_FOR_INTERRUPTS();
	if (order != 0)
		return order;
	return a.length != b.length ? a.length - b.length
								: (int) (a.data - b.data);
}

/* Append the pairs of a query or a form */
static void
append_pairs(StringInfo out, Bytes form, const Ignore *ignore)
{
	char *decoded = palloc(form.length);
	int room = 16;
	Pair *pairs = palloc(room * sizeof(Pair));
	int count = 0;

	while (form.length > 0)
	{
		/* Decoding shrinks, so each pair can keep its place: that is its rank
		 */
		Bytes value = take_until(&form, '&');
		int sent = value.length;
		Pair pair = {.name.data = decoded};
		const Ignore *ignored;

		CHECK_FOR_INTERRUPTS();
		if (sent == 0)
			continue;
		pair.name.length = url_decode(decoded, take_until(&value, '='));
		pair.value_length = url_decode(decoded + pair.name.length, value);
		decoded += sent;

		ignored = ignore_find(ignore, pair.name);
		if (ignored != NULL && ignored->whole)
			continue;
		if (count == room)
		{
			room *= 2;
			pairs = repalloc(pairs, room * sizeof(Pair));
		}
		pairs[count++] = pair;
	}

	qsort(pairs, count, sizeof(Pair), compare_pairs);
	for (int i = 0; i < count; i++)
	{
		Bytes name = pairs[i].name;

		canonical_append_counted(out, name);
		canonical_append_counted(
			out, (Bytes){name.data + name.length, pairs[i].value_length});
	}
	pfree(pairs);
}

/* Append the path as it was sent, then the pairs of the query */
void
canonical_append_target(StringInfo out, Bytes target)
{
	canonical_append_counted(out, take_until(&target, '?'));
	if (target.length > 0)
		append_pairs(out, target, NULL);
}

/* The first boundary among a media type's parameters; empty if none */
static Bytes
find_boundary(Bytes parameters)
{
	while (parameters.length > 0)
	{
		Bytes value = take_until(&parameters, ';');

		if (is_word(trim(take_until(&value, '='), " \t"), LITERAL("boundary")))
			return trim(value, " \t\"");
	}
	return parameters;
}

/* Does this line begin with two hyphens and the boundary? */
static bool
is_delimiter(Bytes line, Bytes boundary)
{
	return line.length >= 2 + boundary.length && line.data[0] == '-' &&
		   line.data[1] == '-' &&
		   memcmp(line.data + 2, boundary.data, boundary.length) == 0;
}

/* Append what lies before, between and after the delimiters */
static void
append_pieces(StringInfo out, Bytes body, Bytes boundary)
{
	const char *piece = body.data;

	while (body.length > 0)
	{
		Bytes line = take_until(&body, '\n');

		CHECK_FOR_INTERRUPTS();
		if (is_delimiter(line, boundary))
		{
			canonical_append_counted(out, (Bytes){piece, line.data - piece});
			piece = line.data + 2 + boundary.length;
		}
	}
	canonical_append_counted(out, (Bytes){piece, body.data - piece});
}

/*
 * Append a body in the way that its media type calls for.  For BODY_BYTES
 * nothing is appended: the body stands for itself.
 */
BodyKind
canonical_append_body(StringInfo out, Bytes body, Bytes content_type,
					  const Ignore *ignore)
{
	Bytes type = trim(take_until(&content_type, ';'), " \t");

	if (body.length == 0)
		return BODY_BYTES;

	if (begins_with(type, LITERAL("multipart/")))
	{
		Bytes boundary = find_boundary(content_type);

		if (body.length > MAX_MULTIPART_BYTES || boundary.length == 0 ||
			boundary.length > MAX_BOUNDARY_BYTES ||
			memchr(boundary.data, '\n', boundary.length))
			return BODY_BYTES;
		append_pieces(out, body, boundary);
		return BODY_MULTIPART;
	}

	if (body.length > MAX_PARSED_BYTES)
		return BODY_BYTES;

	if (is_word(type, LITERAL("application/json")) ||
		ends_with(type, LITERAL("+json")))
	{
		if (body.length >= 3 && memcmp(body.data, "\xEF\xBB\xBF", 3) == 0)
			body = skip(body, 3);
		return canonical_append_text(out, body, ignore) ? BODY_JSON
														: BODY_BYTES;
	}

	if (is_word(type, LITERAL("application/x-www-form-urlencoded")))
	{
		append_pairs(out, body, ignore);
		return BODY_FORM;
	}
	return BODY_BYTES;
}
