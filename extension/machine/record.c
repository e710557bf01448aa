/*
 * record.c
 *	  Converting between a KeyRecord and the table's columns.
 */
#include "postgres.h"

#include "utils/builtins.h"
#include "utils/timestamp.h"

#include "base/compat.h"
#include "machine/record.h"

static const char *const state_names[NUM_KEY_STATES] = {
	[STATE_PROCESSING] = "processing",
	[STATE_COMPLETED] = "completed",
	[STATE_FAILED] = "failed",
	[STATE_RELEASED] = "released",
};

/* Whether two detoasted values are equal; NULL equals only NULL */
bool
same_bytes(const struct varlena *a, const struct varlena *b)
{
	if (a == NULL || b == NULL)
		return a == b;
	return VARSIZE_ANY_EXHDR(a) == VARSIZE_ANY_EXHDR(b) &&
		   memcmp(VARDATA_ANY(a), VARDATA_ANY(b), VARSIZE_ANY_EXHDR(a)) == 0;
}

/* The name of a state */
Datum
state_to_text(KeyState state)
{
	return CStringGetTextDatum(state_names[state]);
}

/* The state of that name */
static KeyState
state_from_text(const text *name)
{
	Size length = VARSIZE_ANY_EXHDR(name);

	for (int state = 0; state < NUM_KEY_STATES; state++)
		if (strlen(state_names[state]) == length &&
			memcmp(state_names[state], VARDATA_ANY(name), length) == 0)
			return state;

	ereport(ERROR, errcode(ERRCODE_DATA_CORRUPTED),
			errmsg("idempotency record has an unknown state"),
			errhidestmt(true));
}

/* A variable-length column as it is stored, or NULL */
static inline struct varlena *
stored(const TupleTableSlot *slot, KeyColumn column)
{
	if (slot->tts_isnull[column])
		return NULL;
	return (struct varlena *) DatumGetPointer(slot->tts_values[column]);
}

/* A variable-length column detoasted, or NULL */
static inline struct varlena *
detoasted(const TupleTableSlot *slot, KeyColumn column)
{
	if (slot->tts_isnull[column])
		return NULL;
	return PG_DETOAST_DATUM_PACKED(slot->tts_values[column]);
}

/*
 * Read the row in a slot; the record points into it.
 *
 * The row must be committed or our own: if another transaction's were rolled
 * back, its toasted values could vanish as we read them.
 */
void
record_from_slot(KeyRecord *record, TupleTableSlot *slot)
{
	const Datum *values = slot->tts_values;

	slot_getsomeattrs(slot, NUM_KEY_COLUMNS);

	record->created_at = DatumGetTimestampTz(values[COL_CREATED_AT]);
	record->purge_after = DatumGetTimestampTz(values[COL_PURGE_AFTER]);
	record->lease_until = DatumGetTimestampTz(values[COL_LEASE_UNTIL]);
	record->expires_at = DatumGetTimestampTz(values[COL_EXPIRES_AT]);
	record->token = *DatumGetUUIDP(values[COL_TOKEN]);
	record->attempt = DatumGetInt32(values[COL_ATTEMPT]);
	record->takeover = DatumGetBool(values[COL_TAKEOVER]);
	record->erased = DatumGetBool(values[COL_ERASED]);
	record->scope = PG_DETOAST_DATUM_PACKED(values[COL_SCOPE]);
	record->key = PG_DETOAST_DATUM_PACKED(values[COL_KEY]);
	record->state = state_from_text(DatumGetTextPP(values[COL_STATE]));
	record->operation = PG_DETOAST_DATUM_PACKED(values[COL_OPERATION]);
	record->fingerprint = detoasted(slot, COL_FINGERPRINT);
	record->subject = stored(slot, COL_SUBJECT);
	record->checkpoint = stored(slot, COL_CHECKPOINT);
	record->response.status.value = values[COL_STATUS];
	record->response.status.isnull = slot->tts_isnull[COL_STATUS];
	record->response.result = stored(slot, COL_RESULT);
	record->response.body = stored(slot, COL_BODY);
}

/* Fill in the first NUM_KEY_COLUMNS of a row; the values point into record */
void
record_to_values(const KeyRecord *record, Datum *values, bool *nulls)
{
	values[COL_CREATED_AT] = TimestampTzGetDatum(record->created_at);
	values[COL_PURGE_AFTER] = TimestampTzGetDatum(record->purge_after);
	values[COL_LEASE_UNTIL] = TimestampTzGetDatum(record->lease_until);
	values[COL_EXPIRES_AT] = TimestampTzGetDatum(record->expires_at);
	values[COL_TOKEN] = UUIDPGetDatum(&record->token);
	values[COL_ATTEMPT] = Int32GetDatum(record->attempt);
	values[COL_STATUS] = record->response.status.value;
	values[COL_TAKEOVER] = BoolGetDatum(record->takeover);
	values[COL_ERASED] = BoolGetDatum(record->erased);
	values[COL_SCOPE] = PointerGetDatum(record->scope);
	values[COL_KEY] = PointerGetDatum(record->key);
	values[COL_STATE] = state_to_text(record->state);
	values[COL_OPERATION] = PointerGetDatum(record->operation);
	values[COL_FINGERPRINT] = PointerGetDatum(record->fingerprint);
	values[COL_SUBJECT] = PointerGetDatum(record->subject);
	values[COL_CHECKPOINT] = PointerGetDatum(record->checkpoint);
	values[COL_RESULT] = PointerGetDatum(record->response.result);
	values[COL_BODY] = PointerGetDatum(record->response.body);

	memset(nulls, false, NUM_KEY_COLUMNS);
	nulls[COL_STATUS] = record->response.status.isnull;
	nulls[COL_FINGERPRINT] = record->fingerprint == NULL;
	nulls[COL_SUBJECT] = record->subject == NULL;
	nulls[COL_CHECKPOINT] = record->checkpoint == NULL;
	nulls[COL_RESULT] = record->response.result == NULL;
	nulls[COL_BODY] = record->response.body == NULL;
}
