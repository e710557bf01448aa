/*
 * canonical_request.h
 *	  The one spelling of an HTTP request, as docs/fingerprints.md defines it.
 */
#ifndef IDEM_CANONICAL_REQUEST_H
#define IDEM_CANONICAL_REQUEST_H

#include "fingerprint/canonical_pointer.h"

/* How a body was read.  These letters are hashed. */
typedef enum BodyKind
{
	BODY_BYTES = 'b',
	BODY_FORM = 'f',
	BODY_JSON = 'j',
	BODY_MULTIPART = 'm'
} BodyKind;

extern void canonical_append_counted(StringInfo out, Bytes value);
extern void canonical_append_target(StringInfo out, Bytes target);
extern BodyKind canonical_append_body(StringInfo out, Bytes body,
									  Bytes content_type,
									  const Ignore *ignore);

#endif /* IDEM_CANONICAL_REQUEST_H */
