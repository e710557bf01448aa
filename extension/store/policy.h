/*
 * policy.h
 *	  The ttl and lease of a call that gives none.
 */
#ifndef IDEM_POLICY_H
#define IDEM_POLICY_H

/* In microseconds */
typedef struct Policy
{
	int64 ttl;
	int64 message_ttl; /* the ttl for first_time() */
	int64 lease;
} Policy;

extern Policy policy_for(const text *operation);

#endif /* IDEM_POLICY_H */
