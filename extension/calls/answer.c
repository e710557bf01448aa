/*
 * answer.c
 *	  Turning a decision into a claim_result.
 */
#include "postgres.h"

#include "access/detoast.h"
#include "funcapi.h"
#include "libpq/pqformat.h"
#include "utils/builtins.h"
#include "utils/syscache.h"
#include "utils/timestamp.h"
#include "utils/typcache.h"

#include "base/compat.h"
#include "base/duration.h"
#include "base/refuse.h"
#include "calls/answer.h"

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

/* The same for a value that may be NULL, or toasted: it outlives the row */
static inline void
put_payload(Answer *answer, AnswerField field, struct varlena *value)
{
	if (value != NULL && VARATT_IS_EXTERNAL(value))
		value = detoast_external_attr(value);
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

	if (outcome == OUTCOME_ACQUIRED && !record_is_finished(record))
	{
		put(answer, FIELD_TOKEN, UUIDPGetDatum(&record->token));
		put_payload(answer, FIELD_CHECKPOINT, record->checkpoint);
	}
	else if (outcome == OUTCOME_ACQUIRED || outcome == OUTCOME_REPLAY)
	{
		put_payload(answer, FIELD_RESULT, record->response.result);
		put_payload(answer, FIELD_BODY, record->response.body);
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

/* The set that a function is to return; raises an error if there is none */
static ReturnSetInfo *
expected_set(FunctionCallInfo fcinfo)
{
	ReturnSetInfo *set = (ReturnSetInfo *) fcinfo->resultinfo;

	if (set == NULL || !IsA(set, ReturnSetInfo) || set->expectedDesc == NULL ||
		!(set->allowedModes & SFRM_Materialize))
		refuse(ERRCODE_FEATURE_NOT_SUPPORTED,
			   errmsg("set-valued function called in context that cannot "
					  "accept a set"));
	return set;
}

/* Begin a function's result as a tuplestore, with that much memory */
ReturnSetInfo *
answer_begin_set(FunctionCallInfo fcinfo, int kilobytes)
{
	ReturnSetInfo *set = expected_set(fcinfo);
	MemoryContext caller =
		MemoryContextSwitchTo(set->econtext->ecxt_per_query_memory);

	set->returnMode = SFRM_Materialize;
	set->setResult = tuplestore_begin_heap(
		(set->allowedModes & SFRM_Materialize_Random) != 0, false, kilobytes);
	MemoryContextSwitchTo(caller);
	return set;
}

/* Insist that the result type is claim_result as we know it */
static void
check_result_type(TupleDesc descriptor)
{
	bool known = descriptor->natts == NUM_FIELDS;

	for (int i = 0; known && i < NUM_FIELDS; i++)
		known = TupleDescAttr(descriptor, i)->atttypid == fields[i].type;
	if (!known)
		refuse(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
			   errmsg("type \"idempotency.claim_result\" is no longer the one "
					  "that pg_idempotency installed"));
}

/* Form the result of a function that returns SETOF claim_result */
Datum
answer_form(FunctionCallInfo fcinfo, const Decision *decision, TimestampTz now)
{
	ReturnSetInfo *set = expected_set(fcinfo);
	TupleDesc descriptor = set->expectedDesc;
	Answer answer;

	check_result_type(descriptor);
	describe(&answer, decision, now);

	/*
	 * In FROM, the executor would copy the row into a tuplestore of its own,
	 * which spills to a temporary file past work_mem.
	 */
	if (set->allowedModes & SFRM_Materialize_Preferred)
	{
		answer_begin_set(fcinfo, MAX_KILOBYTES);
		tuplestore_putvalues(set->setResult, descriptor, answer.values,
							 answer.nulls);
		return (Datum) 0;
	}

	/*
	 * Elsewhere a plain return is a set of one row.  That row names its type,
	 * which can have gone while we waited for the table.
	 */
	if (!SearchSysCacheExists1(TYPEOID,
							   ObjectIdGetDatum(descriptor->tdtypeid)))
		refuse(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
			   errmsg("extension pg_idempotency was dropped during this call"),
			   errhint("Send the statement again."));
	return HeapTupleGetDatum(
		heap_form_tuple(descriptor, answer.values, answer.nulls));
}

/* Form the result of a function that returns one claim_result */
Datum
answer_row(FunctionCallInfo fcinfo, const Decision *decision, TimestampTz now)
{
	TupleDesc descriptor =
		lookup_rowtype_tupdesc(get_fn_expr_rettype(fcinfo->flinfo), -1);
	Answer answer;
	HeapTuple row;

	check_result_type(descriptor);
	describe(&answer, decision, now);
	row = heap_form_tuple(descriptor, answer.values, answer.nulls);
	ReleaseTupleDesc(descriptor);
	return HeapTupleGetDatum(row);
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
