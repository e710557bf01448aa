/*
 * canonical.h
 *	  The one spelling of a JSON value.
 */
#ifndef IDEM_CANONICAL_H
#define IDEM_CANONICAL_H

#include "lib/stringinfo.h"
#include "utils/array.h"
#include "utils/jsonb.h"

#define CANONICAL_MAX_DEPTH 1000

/* Bytes, not terminated; where they are text, it is UTF-8 */
typedef struct Bytes
{
	const char *data;
	int length;
} Bytes;

/* canonical.c */
extern Bytes text_to_utf8(const text *value);
extern void canonical_append(StringInfo out, Jsonb *json, ArrayType *ignore);

/* canonical_scalar.c */
extern int canonical_compare_names(const void *left, const void *right);
extern void canonical_append_string(StringInfo out, Bytes string);
extern void canonical_append_decimal(StringInfo out, bool negative,
									 const char *digits, int count, int point);

/* The number that count hexadecimal digits spell, or -1 if one is none */
static inline int
hex_number(const char *digits, int count)
{
	int number = 0;

	for (int i = 0; i < count; i++)
	{
		int letter = digits[i] | 0x20;

		if (digits[i] >= '0' && digits[i] <= '9')
			number = number * 16 + (digits[i] - '0');
		else if (letter >= 'a' && letter <= 'f')
			number = number * 16 + (letter - 'a' + 10);
		else
			return -1;
	}
	return number;
}

#endif /* IDEM_CANONICAL_H */
