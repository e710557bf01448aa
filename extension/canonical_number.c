/*
 * canonical_number.c
 *	  The one spelling of a JSON number.
 *
 * The notation is ECMAScript's, as RFC 8785 asks, but the digits are those of
 * the exact value.  Rounding to a double would give one fingerprint to two
 * different amounts or account numbers.
 */
#include "postgres.h"

#include "libpq/pqformat.h"
#include "utils/fmgrprotos.h"

#include "canonical.h"
#include "compat.h"

/* Of numeric's binary send format */
#define WIRE_NEGATIVE 0x4000
#define WIRE_GROUP_DIGITS 4

/* Where the decimal point may be before an exponent is used */
#define MAX_PLAIN_POINT 21
#define MIN_PLAIN_POINT (-5)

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
append_decimal(StringInfo out, const char *digits, int count, int point)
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

/* Append a number; its text form is no help, being 100 kB long for 1e100000 */
void
canonical_append_number(StringInfo out, Numeric number)
{
	bytea *sent = DatumGetByteaP(
		DirectFunctionCall1(numeric_send, NumericGetDatum(number)));
	StringInfoData wire = {.data = VARDATA(sent),
						   .len = VARSIZE(sent) - VARHDRSZ};
	int end = (int) pq_getmsgint(&wire, 2) * WIRE_GROUP_DIGITS;
	int point = ((int16) pq_getmsgint(&wire, 2) + 1) * WIRE_GROUP_DIGITS;
	bool negative = pq_getmsgint(&wire, 2) == WIRE_NEGATIVE;
	char *digits = palloc(end);
	int start = 0;

	pq_getmsgint(&wire, 2); /* the display scale */
	for (int i = 0; i < end; i += WIRE_GROUP_DIGITS)
	{
		unsigned int group = pq_getmsgint(&wire, 2);

		for (int j = WIRE_GROUP_DIGITS - 1; j >= 0; j--, group /= 10)
			digits[i + j] = '0' + group % 10;
	}

	while (start < end && digits[start] == '0')
		start++;
	while (start < end && digits[end - 1] == '0')
		end--;

	if (start == end)
		appendStringInfoCharMacro(out, '0');
	else
	{
		if (negative)
			appendStringInfoCharMacro(out, '-');
		append_decimal(out, digits + start, end - start, point - start);
	}

	pfree(digits);
	pfree(sent);
}
