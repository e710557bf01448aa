/*
 * machine.c
 *	  The life of a key, as pure functions of a record, a request and the time.
 *
 * The decide_ functions say what a call answers, and the apply_ functions
 * what it writes.  Nothing here reads a clock, takes a lock or fails.
 */
#include "postgres.h"

#include "base/compat.h"
#include "machine/machine.h"

/* Whether only an operator may give the key to someone else */
static bool
is_held(const KeyRecord *record)
{
	return record->state == STATE_PROCESSING && !record->takeover;
}

/* Whether the record counts as absent; one that is held never does */
bool
record_is_expired(const KeyRecord *record, TimestampTz now)
{
	return record->expires_at <= now && !is_held(record);
}

/* Whether the owner went silent, with work that must not be repeated */
bool
record_is_in_doubt(const KeyRecord *record, TimestampTz now)
{
	return record->lease_until <= now && is_held(record);
}

/* Whether the key has its one result */
bool
record_is_finished(const KeyRecord *record)
{
	return record->state == STATE_COMPLETED || record->state == STATE_FAILED;
}

/* Whether token, which may be NULL, is that of the latest attempt */
bool
record_has_token(const KeyRecord *record, const pg_uuid_t *token)
{
	return token != NULL && memcmp(&record->token, token, UUID_LEN) == 0;
}

/* The ttl that the first claim set */
int64
record_ttl(const KeyRecord *record)
{
	return record->expires_at - record->lease_until;
}

/* Whether the key was imported without knowing its request */
static bool
takes_any_payload(const KeyRecord *record)
{
	return record->fingerprint != NULL &&
		   VARSIZE_ANY_EXHDR(record->fingerprint) == 0;
}

/* Whether a request is the one that the key was used for */
static bool
is_same_request(const KeyRecord *record, const Request *request)
{
	return same_bytes(record->operation, request->operation) &&
		   (same_bytes(record->fingerprint, request->fingerprint) ||
			takes_any_payload(record));
}

/* A decision that writes nothing */
static Decision
answer(Outcome outcome, const KeyRecord *record)
{
	return (Decision){outcome, ACQUIRE_NONE, record};
}

/* A decision to acquire, unless an uncommitted change may yet overturn it */
static Decision
acquire(const Sighting *seen, Acquisition how, const KeyRecord *record)
{
	if (seen->being_changed)
		return answer(OUTCOME_IN_PROGRESS, record);
	return (Decision){OUTCOME_ACQUIRED, how, record};
}

/* The outcome table of docs/sql-reference.md, line by line */
Decision
decide_claim(const Sighting *seen, const Request *request, TimestampTz now)
{
	const KeyRecord *record = seen->record;

	if (seen->being_acquired)
		return answer(OUTCOME_IN_PROGRESS, NULL);
	if (record == NULL)
		return acquire(seen, ACQUIRE_NEW, NULL);
	if (record_is_expired(record, now))
		return acquire(seen, ACQUIRE_EXPIRED, NULL);
	if (record->erased)
		return answer(OUTCOME_ERASED, record);
	if (!is_same_request(record, request))
		return answer(OUTCOME_MISMATCH, record);
	if (record_is_finished(record))
		return answer(OUTCOME_REPLAY, record);
	if (record->state == STATE_RELEASED)
		return acquire(seen, ACQUIRE_RELEASED, record);
	if (record_has_token(record, request->token))
		return acquire(seen, ACQUIRE_RENEWED, record);
	if (record->lease_until > now || seen->ours || seen->being_changed)
		return answer(OUTCOME_IN_PROGRESS, record);
	if (record->takeover)
		return acquire(seen, ACQUIRE_TAKEOVER, record);
	return answer(OUTCOME_IN_DOUBT, record);
}

/* What a claim would answer, for a caller that acquires nothing */
Decision
decide_verify(const Sighting *seen, const Request *request, TimestampTz now)
{
	Decision decision = decide_claim(seen, request, now);

	if (decision.outcome == OUTCOME_ACQUIRED)
		decision.outcome = OUTCOME_AVAILABLE;
	return decision;
}

/*
 * Acquire the key if it is in doubt, and this transaction has not written it.
 * Otherwise change nothing, and answer as verify would if it were given the
 * record's own operation and fingerprint.
 */
Decision
decide_recover(const Sighting *seen, TimestampTz now)
{
	const KeyRecord *record = seen->record;
	Request original = {0};

	if (record != NULL)
	{
		if (!seen->being_acquired && !seen->ours &&
			record_is_in_doubt(record, now))
			return acquire(seen, ACQUIRE_TAKEOVER, record);
		original.operation = record->operation;
		original.fingerprint = record->fingerprint;
	}
	return decide_verify(seen, &original, now);
}

/*
 * A token is current while its attempt is processing, spent once that has
 * ended, and stale if the record is gone or has another token.  A lapsed lease
 * changes none of this: the owner may finish until someone else acquires.
 */
Standing
decide_standing(const KeyRecord *record, const pg_uuid_t *token,
				TimestampTz now)
{
	if (record == NULL || record_is_expired(record, now) ||
		!record_has_token(record, token))
		return TOKEN_STALE;
	return record->state == STATE_PROCESSING ? TOKEN_CURRENT : TOKEN_SPENT;
}

/* The number of the attempt that an acquisition begins or continues */
int32
next_attempt(const Decision *decision)
{
	if (decision->record == NULL)
		return 1;
	if (decision->acquisition == ACQUIRE_RENEWED)
		return decision->record->attempt;
	return decision->record->attempt + 1;
}

/* A record as it is before its first attempt */
KeyRecord
blank_record(const Request *request, TimestampTz now)
{
	TimestampTz earliest_expiry = now + request->ttl;

	/* Whole seconds let the purge's index store each value only once. */
	return (KeyRecord){
		.scope = request->scope,
		.key = request->key,
		.operation = request->operation,
		.fingerprint = request->fingerprint,
		.subject = request->subject,
		.created_at = now,
		.purge_after = earliest_expiry - earliest_expiry % USECS_PER_SEC,
		.lease_until = now,
		.expires_at = earliest_expiry,
		.response.status.isnull = true,
	};
}

/* Make the new owner's record; the request's defaults must be filled in */
void
apply_acquire(KeyRecord *record, const Decision *decision,
			  const Request *request, TimestampTz now)
{
	*record =
		decision->record ? *decision->record : blank_record(request, now);

	/* A claim says what an imported key's request is; recover has none. */
	if (takes_any_payload(record) && request->operation != NULL)
		record->fingerprint = request->fingerprint;

	record->state = STATE_PROCESSING;
	record->attempt = next_attempt(decision);
	record->token = *request->token;
	record->takeover = request->takeover;
	apply_deadline(record, now + request->lease);
}

/* Move the lease deadline, and the expiry with it */
void
apply_deadline(KeyRecord *record, TimestampTz deadline)
{
	record->expires_at = deadline + record_ttl(record);
	record->lease_until = deadline;
}

/* Save progress, unless the record must hold no more payload */
void
apply_checkpoint(KeyRecord *record, struct varlena *checkpoint)
{
	record->checkpoint = record->erased ? NULL : checkpoint;
}

/* End the attempt: completed or failed, with a response, or released */
void
apply_end(KeyRecord *record, KeyState state, const Response *response,
		  TimestampTz now)
{
	record->state = state;
	apply_deadline(record, now);
	if (state == STATE_RELEASED)
		return;

	record->checkpoint = NULL;
	if (record->erased)
		record->response.status = response->status;
	else
		record->response = *response;
}
