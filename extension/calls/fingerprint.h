/*
 * fingerprint.h
 *	  The fingerprint of a JSON value, for calls that take one themselves.
 */
#ifndef IDEM_FINGERPRINT_H
#define IDEM_FINGERPRINT_H

#include "utils/array.h"
#include "utils/jsonb.h"

extern bytea *fingerprint_of(Jsonb *payload, ArrayType *ignore);

#endif /* IDEM_FINGERPRINT_H */
