/*
 * canonical_text.h
 *	  The one spelling of JSON that arrives as text.
 */
#ifndef IDEM_CANONICAL_TEXT_H
#define IDEM_CANONICAL_TEXT_H

#include "fingerprint/canonical_pointer.h"

extern bool canonical_append_text(StringInfo out, Bytes json,
								  const Ignore *ignore);

#endif /* IDEM_CANONICAL_TEXT_H */
