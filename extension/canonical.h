/*
 * canonical.h
 *	  The one spelling of a JSON value.
 */
#ifndef IDEM_CANONICAL_H
#define IDEM_CANONICAL_H

#include "lib/stringinfo.h"
#include "utils/array.h"
#include "utils/jsonb.h"

/* Bytes of UTF-8, not terminated */
typedef struct Utf8
{
	const char *bytes;
	int length;
} Utf8;

extern Utf8 to_utf8(const char *bytes, int length);
extern void canonical_append(StringInfo out, Jsonb *json, ArrayType *ignore);
extern void canonical_append_number(StringInfo out, Numeric number);

#endif /* IDEM_CANONICAL_H */
