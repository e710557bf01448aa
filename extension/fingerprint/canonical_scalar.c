/*
 * canonical_scalar.c
 *	  The one spelling of a JSON string or number, and the order of names.
 *
 * Fingerprints of this text are stored, so it must never change.  That is why
 * strings are escaped here and not by escape_json().
 *
 * A number's notation is ECMAScript's, as RFC 8785 asks, but its digits are
 * those of the exact value.  Rounding to a double would give one fingerprint
 * to two different amounts or account numbers.
 */
#include "postgres.h"

#include "fingerprint/canonical.h"

/* Where the decimal point may be before an exponent is used */
#define MAX_PLAIN_POINT 21
#define MIN_PLAIN_POINT (-5)

/*
 * A byte's place in UTF-16 order.  That differs from UTF-8 order only in that
 * U+E000 to U+FFFF, which begin with 0xEE or 0xEF, follow the surrogate pairs.
 */
static inline int
utf16_rank(unsigned char byte)
{
	return byte == 0xEE || byte == 0xEF ? byte + 0x10 : byte;
}

/* Order two names by their UTF-16 code units */
int
canonical_compare_names(const void *left, const void *right)
{
	const Bytes *a = left;
	const Bytes *b = right;

	for (int i = 0; i < Min(a->length, b->length); i++)
		if (a->data[i] != b->data[i])
			return utf16_rank(a->data[i]) - utf16_rank(b->data[i]);
	return a->length - b->length;
}

/* Append a string, with no escapes but those that JSON demands */
void
canonical_append_string(StringInfo out, Bytes string)
{
	static const char special[] = "\"\\\b\f\n\r\t";
	static const char letters[] = "\"\\bfnrt";
	int done = 0;

	appendStringInfoCharMacro(out, '"');
	for (int i = 0; i < string.length; i++)
	{
		unsigned char byte = string.data[i];
		const char *found;

		if (byte >= ' ' && byte != '"' && byte != '\\')
			continue;

		appendBinaryStringInfo(out, string.data + done, i - done);
		done = i + 1;
		found = memchr(special, byte, sizeof(special) - 1);
		if (found != NULL)
			appendStringInfo(out, "\\%c", letters[found - special]);
		else
			appendStringInfo(out, "\\u%04x", byte);
	}
	appendBinaryStringInfo(out, string.data + done, string.length - done);
	appendStringInfoCharMacro(out, '"');
}

/* Append that many zeroes */
static void
append_zeroes(StringInfo out, int count)
{
	for (int i = 0; i < count; i++)
		appendStringInfoCharMacro(out, '0');
}

/* Append digits, with a decimal point if some of them are not whole */
static void
append_digits(StringInfo out, const char *digits, int count, int whole)
{
	appendBinaryStringInfo(out, digits, Min(count, whole));
	if (count > whole)
	{
		appendStringInfoCharMacro(out, '.');
		appendBinaryStringInfo(out, digits + whole, count - whole);
	}
}

/* Append 0.DIGITS times ten to the power of point; no zero is at either end */
static void
append_significant(StringInfo out, const char *digits, int count, int point)
{
	if (point < MIN_PLAIN_POINT || point > MAX_PLAIN_POINT)
	{
		append_digits(out, digits, count, 1);
		appendStringInfo(out, "e%+d", point - 1);
	}
	else if (point > 0)
	{
		append_digits(out, digits, count, point);
		append_zeroes(out, point - count);
	}
	else
	{
		appendStringInfoString(out, "0.");
		append_zeroes(out, -point);
		appendBinaryStringInfo(out, digits, count);
	}
}

/* Append 0.DIGITS times ten to the power of point */
void
canonical_append_decimal(StringInfo out, bool negative, const char *digits,
						 int count, int point)
{
	int start = 0;

	while (start < count && digits[start] == '0')
		start++;
	while (start < count && digits[count - 1] == '0')
		count--;

	if (start == count)
		appendStringInfoCharMacro(out, '0');
	else
	{
		if (negative)
			appendStringInfoCharMacro(out, '-');
		append_significant(out, digits + start, count - start, point - start);
	}
}
