/*
 * machine.h
 *	  The life of a key, as pure functions of a record, a request and the time.
 */
#ifndef IDEM_MACHINE_H
#define IDEM_MACHINE_H

#include "machine/record.h"

/* What a look at the table showed of one key */
typedef struct Sighting
{
	const KeyRecord *record; /* last committed or our own version, or NULL */
	bool ours;				 /* this transaction wrote that version */
	bool being_changed;		 /* another is updating or deleting it */
	bool being_acquired;	 /* another is becoming the key's owner */
} Sighting;

/* What a caller asks for.  A zero ttl or lease stands for the default. */
typedef struct Request
{
	text *scope;
	text *key;
	text *operation;
	bytea *fingerprint;
	text *subject;
	const pg_uuid_t *token;
	int64 ttl;
	int64 lease;
	bool takeover;
} Request;

typedef enum Outcome
{
	OUTCOME_ACQUIRED,
	OUTCOME_AVAILABLE,
	OUTCOME_REPLAY,
	OUTCOME_IN_PROGRESS,
	OUTCOME_MISMATCH,
	OUTCOME_IN_DOUBT,
	OUTCOME_ERASED
} Outcome;

/* How a key comes to be acquired */
typedef enum Acquisition
{
	ACQUIRE_NONE,
	ACQUIRE_NEW,	  /* it has no record */
	ACQUIRE_EXPIRED,  /* its record no longer counts */
	ACQUIRE_RELEASED, /* the last owner gave it up */
	ACQUIRE_RENEWED,  /* the owner itself asks again */
	ACQUIRE_TAKEOVER  /* the last owner's lease has lapsed */
} Acquisition;

typedef struct Decision
{
	Outcome outcome;
	Acquisition acquisition; /* for OUTCOME_ACQUIRED and OUTCOME_AVAILABLE */
	const KeyRecord *record; /* the live record behind the outcome, or NULL */
} Decision;

/* What a token is worth */
typedef enum Standing
{
	TOKEN_CURRENT,
	TOKEN_SPENT,
	TOKEN_STALE
} Standing;

extern bool record_is_expired(const KeyRecord *record, TimestampTz now);
extern bool record_is_in_doubt(const KeyRecord *record, TimestampTz now);
extern bool record_is_finished(const KeyRecord *record);
extern bool record_has_token(const KeyRecord *record, const pg_uuid_t *token);
extern int64 record_ttl(const KeyRecord *record);

extern Decision decide_claim(const Sighting *seen, const Request *request,
							 TimestampTz now);
extern Decision decide_verify(const Sighting *seen, const Request *request,
							  TimestampTz now);
extern Decision decide_recover(const Sighting *seen, TimestampTz now);
extern Standing decide_standing(const KeyRecord *record,
								const pg_uuid_t *token, TimestampTz now);
extern int32 next_attempt(const Decision *decision);

extern KeyRecord blank_record(const Request *request, TimestampTz now);
extern void apply_acquire(KeyRecord *record, const Decision *decision,
						  const Request *request, TimestampTz now);
extern void apply_deadline(KeyRecord *record, TimestampTz deadline);
extern void apply_checkpoint(KeyRecord *record, struct varlena *checkpoint);
extern void apply_end(KeyRecord *record, KeyState state,
					  const Response *response, TimestampTz now);

#endif /* IDEM_MACHINE_H */
