/*
 * claim.h
 *	  Asking for a key: the steps that the entry points share.
 */
#ifndef IDEM_CLAIM_H
#define IDEM_CLAIM_H

#include "store/store.h"

typedef enum ClaimKind
{
	CLAIM_ORDINARY,
	CLAIM_FOR_HTTP, /* a mismatch is not reported: the caller claims again */
	CLAIM_AND_COMPLETE, /* in one write, with no response */
	CLAIM_FOR_WORK, /* leaves a new key reserved, for the caller to insert */
	CLAIM_IN_DOUBT	/* needs only the request's scope, key and lease */
} ClaimKind;

/* One request for a key.  The caller sets the first three fields. */
typedef struct Claim
{
	ClaimKind kind;
	Request request;
	int64 wait; /* microseconds that are left for waiting */

	KeyStore store;
	TimestampTz now;
	Sighting seen;
	Decision decision; /* its record is good until the store is next used */
	KeyRecord written; /* the decision's record, for OUTCOME_ACQUIRED */
} Claim;

extern void claim_key(Claim *claim);

#endif /* IDEM_CLAIM_H */
