/*
 * record.h
 *	  A row of idempotency_keys, as C sees it.
 */
#ifndef IDEM_RECORD_H
#define IDEM_RECORD_H

#include "datatype/timestamp.h"
#include "executor/tuptable.h"
#include "utils/uuid.h"

/* The table's columns, from zero, in the order of sql/common/10_tables.sql */
typedef enum KeyColumn
{
	COL_CREATED_AT,
	COL_PURGE_AFTER,
	COL_TOKEN,
	COL_ATTEMPT,
	COL_TAKEOVER,
	COL_ERASED,
	COL_SCOPE,
	COL_KEY,
	COL_OPERATION,
	COL_FINGERPRINT,
	COL_SUBJECT,
	COL_LEASE_UNTIL,
	COL_EXPIRES_AT,
	COL_STATUS,
	COL_STATE,
	COL_CHECKPOINT,
	COL_RESULT,
	COL_BODY,
	NUM_KEY_COLUMNS
} KeyColumn;

typedef enum KeyState
{
	STATE_PROCESSING,
	STATE_COMPLETED,
	STATE_FAILED,
	STATE_RELEASED,
	NUM_KEY_STATES
} KeyState;

/* What is replayed.  The pointers may be NULL, or toasted. */
typedef struct Response
{
	NullableDatum status;
	struct varlena *result;
	struct varlena *body;
} Response;

/* A NULL pointer is a null column */
typedef struct KeyRecord
{
	text *scope;
	text *key;
	text *operation;
	bytea *fingerprint;
	KeyState state;
	pg_uuid_t token;
	int32 attempt;
	bool takeover;
	bool erased;
	TimestampTz created_at;
	TimestampTz purge_after;
	TimestampTz lease_until;	/* once the attempt has ended, when it did */
	TimestampTz expires_at;		/* always lease_until plus the ttl */
	struct varlena *subject;	/* may be toasted */
	struct varlena *checkpoint; /* may be toasted */
	Response response;
} KeyRecord;

extern void record_from_slot(KeyRecord *record, TupleTableSlot *slot);
extern void record_to_values(const KeyRecord *record, Datum *values,
							 bool *nulls);
extern Datum state_to_text(KeyState state);
extern bool same_bytes(const struct varlena *a, const struct varlena *b);

#endif /* IDEM_RECORD_H */
