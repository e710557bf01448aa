/*
 * canonical_request.h
 *	  The one spelling of an HTTP request, as docs/fingerprints.md defines it.
 */
#ifndef IDEM_CANONICAL_REQUEST_H
#define IDEM_CANONICAL_REQUEST_H

#include "canonical.h"

/* How a body was read.  These letters are hashed. */
typedef enum BodyKind
{
	BODY_BYTES = 'b',
	BODY_FORM = 'f',
	BODY_JSON = 'j',
	BODY_MULTIPART = 'm'
} BodyKind;

/* JSON Pointers, merged into a tree of their steps */
typedef struct Ignore
{
	Bytes name;
	bool whole; /* a pointer ends here */
	struct Ignore *children;
	struct Ignore *next;
} Ignore;

/* canonical_pointer.c */
extern bool ignore_add(Ignore *root, Bytes pointer);
extern Ignore *ignore_find(const Ignore *parent, Bytes name);

/* canonical_text.c */
extern bool canonical_append_text(StringInfo out, Bytes json,
								  const Ignore *ignore);

/* canonical_request.c */
extern void canonical_append_counted(StringInfo out, Bytes value);
extern void canonical_append_target(StringInfo out, Bytes target);
extern BodyKind canonical_append_body(StringInfo out, Bytes body,
									  Bytes content_type,
									  const Ignore *ignore);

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

#endif /* IDEM_CANONICAL_REQUEST_H */
