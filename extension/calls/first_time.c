/*
 * first_time.c
 *	  The calls of a consumer, which claim and complete in one write.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/array.h"
#include "utils/memutils.h"

#include "base/compat.h"
#include "base/sqlstates.h"
#include "calls/answer.h"
#include "calls/args.h"
#include "calls/claim.h"
#include "calls/recheck.h"

PG_FUNCTION_INFO_V1(idempotency_first_time);
PG_FUNCTION_INFO_V1(idempotency_first_time_batch);

/* One element of a batch */
typedef struct Message
{
	text *key;
	bytea *fingerprint;
	int32 ordinal;
	bool is_new;
} Message;

typedef struct Batch
{
	Message *messages; /* in the caller's order */
	int count;
	Message **distinct; /* the first of each key, in the order of the keys */
	int distinct_count;
} Batch;

/* Say why a key cannot be skipped and, unless ordinal is zero, which it is */
static int
errdetail_key(const char *reason, int32 ordinal)
{
	if (ordinal == 0)
		return errdetail("%s", reason);
	return errdetail("%s It is at position %d of the batch.", reason, ordinal);
}

/* Raise the error for a key that stands for two requests */
static void
refuse_mismatch(int32 ordinal)
{
	refuse(ERRCODE_KEY_MISMATCH, errmsg("key was used for another request"),
		   errdetail_key("Its fingerprint or operation differs.", ordinal));
}

/* Take a key, or find it finished; anything else must not be acknowledged */
static bool
take_key(Claim *claim, int32 ordinal)
{
	const KeyRecord *record;
	Outcome outcome;

	claim_key(claim);
	record = claim->decision.record;
	outcome = claim->decision.outcome;

	if (outcome == OUTCOME_MISMATCH)
		refuse_mismatch(ordinal);
	if (record == NULL || !record_is_finished(record))
		refuse(ERRCODE_KEY_UNFINISHED, errmsg("key is not finished"),
			   errdetail_key(outcome == OUTCOME_IN_PROGRESS
								 ? "It is in progress."
							 : outcome == OUTCOME_IN_DOUBT
								 ? "It is in doubt."
								 : "It was erased before it finished.",
							 ordinal),
			   errhint("Do not acknowledge the message."));
	return outcome == OUTCOME_ACQUIRED;
}

/* first_time(scope, key, fingerprint, operation, ttl, wait) */
Datum
idempotency_first_time(PG_FUNCTION_ARGS)
{
	Claim claim;
	bool is_new;

	claim.kind = CLAIM_AND_COMPLETE;
	claim.request = arg_request(fcinfo);
	claim.request.ttl = arg_duration(fcinfo, 4, "ttl");
	claim.wait = arg_wait(fcinfo, 5);
	require_writable("first_time");
	refuse_recheck(fcinfo, "first_time");

	store_open(&claim.store, RowExclusiveLock);
	is_new = take_key(&claim, 0);
	store_close(&claim.store);

	PG_RETURN_BOOL(is_new);
}

/* The elements of an array of text or bytea; returns how many */
static int
read_array(Datum value, const char *name, Datum **elements, bool **nulls)
{
	ArrayType *array = DatumGetArrayTypeP(value);
	int count;

	if (ARR_NDIM(array) > 1)
		refuse(ERRCODE_INVALID_PARAMETER_VALUE,
			   errmsg("%s must be a one-dimensional array", name));
	deconstruct_array(array, ARR_ELEMTYPE(array), -1, false, TYPALIGN_INT,
					  elements, nulls, &count);
	return count;
}

/* Fill in a batch's messages from the argument "keys" */
static void
read_keys(Batch *batch, Datum array)
{
	Datum *keys;
	bool *nulls;

	batch->count = read_array(array, "keys", &keys, &nulls);
	batch->messages = palloc_extended(sizeof(Message) * batch->count,
									  MCXT_ALLOC_HUGE | MCXT_ALLOC_ZERO);
	for (int i = 0; i < batch->count; i++)
	{
		batch->messages[i].key =
			checked_name((NullableDatum){keys[i], nulls[i]}, "key");
		batch->messages[i].ordinal = i + 1;
	}
}

/* Give each message its element of the argument "fingerprints" */
static void
read_fingerprints(Batch *batch, Datum array)
{
	Datum *fingerprints;
	bool *nulls;
	int count = read_array(array, "fingerprints", &fingerprints, &nulls);

	if (count != batch->count)
		refuse(ERRCODE_INVALID_PARAMETER_VALUE,
			   errmsg("fingerprints must have one element for each key"),
			   errdetail("It has %d, and keys has %d.", count, batch->count));
	for (int i = 0; i < count; i++)
		batch->messages[i].fingerprint =
			checked_fingerprint((NullableDatum){fingerprints[i], nulls[i]});
}

/* qsort comparator: by key, bytewise, and then by position */
static int
compare_messages(const void *left, const void *right)
{
	const Message *a = *(Message *const *) left;
	const Message *b = *(Message *const *) right;
	int a_length = VARSIZE_ANY_EXHDR(a->key);
	int b_length = VARSIZE_ANY_EXHDR(b->key);
	int order = memcmp(VARDATA_ANY(a->key), VARDATA_ANY(b->key),
					   Min(a_length, b_length));

	CHECK_FOR_INTERRUPTS();
	if (order != 0)
		return order;
	return a_length != b_length ? a_length - b_length
								: a->ordinal - b->ordinal;
}

/*
 * List a batch's distinct keys.  All batches take theirs in this one order, so
 * no two can each be waiting for a key that the other has.
 */
static void
find_distinct(Batch *batch)
{
	Message **sorted = palloc(sizeof(Message *) * batch->count);
	int kept = 0;

	for (int i = 0; i < batch->count; i++)
		sorted[i] = &batch->messages[i];
	qsort((void *) sorted, batch->count, sizeof(Message *), compare_messages);

	for (int i = 0; i < batch->count; i++)
	{
		const Message *first = kept > 0 ? sorted[kept - 1] : NULL;

		if (first == NULL || !same_bytes(first->key, sorted[i]->key))
			sorted[kept++] = sorted[i];
		else if (!same_bytes(first->fingerprint, sorted[i]->fingerprint))
			refuse_mismatch(sorted[i]->ordinal);
	}
	batch->distinct = sorted;
	batch->distinct_count = kept;
}

/* Take each distinct key in turn, all out of the claim's one wait */
static void
take_keys(Claim *claim, const Batch *batch)
{
	MemoryContext per_key = AllocSetContextCreate(
		CurrentMemoryContext, "idempotency batch", ALLOCSET_DEFAULT_SIZES);

	store_open(&claim->store, RowExclusiveLock);
	for (int i = 0; i < batch->distinct_count; i++)
	{
		Message *message = batch->distinct[i];
		MemoryContext caller = MemoryContextSwitchTo(per_key);

		claim->request.key = message->key;
		claim->request.fingerprint = message->fingerprint;
		message->is_new = take_key(claim, message->ordinal);

		MemoryContextSwitchTo(caller);
		MemoryContextReset(per_key);
	}
	store_close(&claim->store);
	MemoryContextDelete(per_key);
}

/* Return a row (ordinal, key) for each new key */
static void
return_new_keys(FunctionCallInfo fcinfo, const Batch *batch)
{
	const ReturnSetInfo *set = answer_begin_set(fcinfo, work_mem);

	for (int i = 0; i < batch->count; i++)
	{
		const Message *message = &batch->messages[i];
		Datum values[] = {Int32GetDatum(message->ordinal),
						  PointerGetDatum(message->key)};
		bool nulls[] = {false, false};

		if (message->is_new)
			tuplestore_putvalues(set->setResult, set->expectedDesc, values,
								 nulls);
	}
}

/* first_time_batch(scope, keys, fingerprints, operation, ttl, wait) */
Datum
idempotency_first_time_batch(PG_FUNCTION_ARGS)
{
	Claim claim = {.kind = CLAIM_AND_COMPLETE};
	Batch batch;

	claim.request.scope = arg_name(fcinfo, 0, "scope");
	read_keys(&batch, arg_required(fcinfo, 1, "keys"));
	if (!PG_ARGISNULL(2))
		read_fingerprints(&batch, PG_GETARG_DATUM(2));
	claim.request.operation = arg_label(fcinfo, 3, "operation");
	claim.request.ttl = arg_duration(fcinfo, 4, "ttl");
	claim.wait = arg_wait(fcinfo, 5);
	require_writable("first_time_batch");
	refuse_recheck(fcinfo, "first_time_batch");

	find_distinct(&batch);
	take_keys(&claim, &batch);
	return_new_keys(fcinfo, &batch);
	return (Datum) 0;
}
