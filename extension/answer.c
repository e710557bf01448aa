/*
 * answer.c
 *	  Turning a decision into a claim_result.
 */
#include "postgres.h"

#include "funcapi.h"
#include "libpq/pqformat.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/timestamp.h"
#include "utils/typcache.h"

#include "answer.h"
#include "compat.h"
#include "duration.h"
#include "refuse.h"

/* The fields of claim_result, in the order of sql/common/10_tables.sql */
typedef enum AnswerField
{
	FIELD_OUTCOME,
	FIELD_TOKEN,
	FIELD_ATTEMPT,
	FIELD_STATE,
	FIELD_RESULT,
	FIELD_STATUS,
	FIELD_BODY,
	FIELD_CHECKPOINT,
	FIELD_RETRY_AFTER,
	FIELD_CREATED_AT,
	FIELD_EXPIRES_AT,
	NUM_FIELDS
} AnswerField;

/* Each field's type, and that type's binary output function */
static const struct
{
	Oid type;
	PGFunction send;
} fields[NUM_FIELDS] = {
	[FIELD_OUTCOME] = {TEXTOID, textsend},
	[FIELD_TOKEN] = {UUIDOID, uuid_send},
	[FIELD_ATTEMPT] = {INT4OID, int4send},
	[FIELD_STATE] = {TEXTOID, textsend},
	[FIELD_RESULT] = {JSONBOID, jsonb_send},
	[FIELD_STATUS] = {INT4OID, int4send},
	[FIELD_BODY] = {BYTEAOID, byteasend},
	[FIELD_CHECKPOINT] = {JSONBOID, jsonb_send},
	[FIELD_RETRY_AFTER] = {INTERVALOID, interval_send},
	[FIELD_CREATED_AT] = {TIMESTAMPTZOID, timestamptz_send},
	[FIELD_EXPIRES_AT] = {TIMESTAMPTZOID, timestamptz_send},
};

static const char *const outcome_names[] = {
	[OUTCOME_ACQUIRED] = "acquired", [OUTCOME_AVAILABLE] = "available",
	[OUTCOME_REPLAY] = "replay",	 [OUTCOME_IN_PROGRESS] = "in_progress",
	[OUTCOME_MISMATCH] = "mismatch", [OUTCOME_IN_DOUBT] = "in_doubt",
	[OUTCOME_ERASED] = "erased",
};

typedef struct Answer
{
	Datum values[NUM_FIELDS];
	bool nulls[NUM_FIELDS];
} Answer;

/* Give a field a value */
static inline void
put(Answer *answer, AnswerField field, Datum value)
{
	answer->values[field] = value;
	answer->nulls[field] = false;
}

/* The same for a variable-length value, which may be NULL */
static inline void
put_pointer(Answer *answer, AnswerField field, const struct varlena *value)
{
	if (value != NULL)
		put(answer, field, PointerGetDatum(value));
}

/* Fill in the fields that come from a live record */
static void
describe_record(Answer *answer, Outcome outcome, const KeyRecord *record,
				TimestampTz now)
{
	put(answer, FIELD_ATTEMPT, Int32GetDatum(record->attempt));
	put(answer, FIELD_STATE, state_to_text(record->state));
	put(answer, FIELD_CREATED_AT, TimestampTzGetDatum(record->created_at));
	if (!record_is_in_doubt(record, now))
		put(answer, FIELD_EXPIRES_AT, TimestampTzGetDatum(record->expires_at));

	if (outcome == OUTCOME_ACQUIRED)
	{
		put(answer, FIELD_TOKEN, UUIDPGetDatum(&record->token));
		put_pointer(answer, FIELD_CHECKPOINT, record->checkpoint);
	}
	else if (outcome == OUTCOME_REPLAY)
	{
		put_pointer(answer, FIELD_RESULT, record->response.result);
		put_pointer(answer, FIELD_BODY, record->response.body);
		if (!record->response.status.isnull)
			put(answer, FIELD_STATUS, record->response.status.value);
	}
}

/* What is left of a running lease, or else a guess */
static int64
retry_after(const KeyRecord *record, TimestampTz now)
{
	if (record != NULL && record->state == STATE_PROCESSING &&
		record->lease_until > now)
		return record->lease_until - now;
	return USECS_PER_SEC;
}

/* Fill in every field; for OUTCOME_ACQUIRED, the record is the one written */
static void
describe(Answer *answer, const Decision *decision, TimestampTz now)
{
	memset(answer->values, 0, sizeof(answer->values));
	memset(answer->nulls, true, sizeof(answer->nulls));
	put(answer, FIELD_OUTCOME,
		CStringGetTextDatum(outcome_names[decision->outcome]));

	if (decision->record != NULL)
		describe_record(answer, decision->outcome, decision->record, now);
	if (decision->outcome == OUTCOME_AVAILABLE)
		put(answer, FIELD_ATTEMPT, Int32GetDatum(next_attempt(decision)));
	else if (decision->outcome == OUTCOME_IN_PROGRESS)
		put(answer, FIELD_RETRY_AFTER,
			duration_to_interval(retry_after(decision->record, now)));
}

/* The function's result type, pinned, provided that it is as we know it */
static TupleDesc
result_descriptor(FunctionCallInfo fcinfo)
{
	TupleDesc descriptor =
		lookup_rowtype_tupdesc(get_func_rettype(fcinfo->flinfo->fn_oid), -1);
	bool known = descriptor->natts == NUM_FIELDS;

	for (int i = 0; known && i < NUM_FIELDS; i++)
		known = TupleDescAttr(descriptor, i)->atttypid == fields[i].type;
	if (!known)
		refuse(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
			   errmsg("type \"idempotency.claim_result\" is no longer the one "
					  "that pg_idempotency installed"));
	return descriptor;
}

/*
 * Form the result.  It is a whole copy, toasted values included, so it
 * outlives the row.
 *
 * Functions that are declared SETOF need none of the SRF macros: to the
 * executor, a plain return is a set of one row.
 */
Datum
answer_form(FunctionCallInfo fcinfo, const Decision *decision, TimestampTz now)
{
	TupleDesc descriptor = result_descriptor(fcinfo);
	Answer answer;
	Datum result;

	describe(&answer, decision, now);
	result = HeapTupleGetDatum(
		heap_form_tuple(descriptor, answer.values, answer.nulls));
	ReleaseTupleDesc(descriptor);
	return result;
}

/*
 * Give the bytes that record_send() would make of answer_form()'s result,
 * without forming a tuple or looking any type up.
 */
bytea *
answer_send(const Decision *decision, TimestampTz now)
{
	Answer answer;
	StringInfoData out;

	describe(&answer, decision, now);
	pq_begintypsend(&out);
	pq_sendint32(&out, NUM_FIELDS);

	for (int i = 0; i < NUM_FIELDS; i++)
	{
		pq_sendint32(&out, fields[i].type);
		if (answer.nulls[i])
			pq_sendint32(&out, -1);
		else
		{
			bytea *value = DatumGetByteaP(
				DirectFunctionCall1(fields[i].send, answer.values[i]));

			pq_sendint32(&out, VARSIZE(value) - VARHDRSZ);
			pq_sendbytes(&out, VARDATA(value), VARSIZE(value) - VARHDRSZ);
			pfree(value);
		}
	}
	return pq_endtypsend(&out);
}
