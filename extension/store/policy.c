/*
 * policy.c
 *	  The ttl and lease of a call that gives none.
 *
 * Each backend keeps a copy of idempotency.policies.  A trigger turns every
 * change into a relcache invalidation, which the server delivers to the
 * changing transaction at once, to all others when it commits, and to
 * standbys.  TRUNCATE and DROP send one by themselves.
 */
#include "postgres.h"

#include <math.h>

#include "access/table.h"
#include "commands/trigger.h"
#include "nodes/makefuncs.h"
#include "utils/builtins.h"
#include "utils/inval.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "base/bounds.h"
#include "base/compat.h"
#include "base/duration.h"
#include "base/settings.h"
#include "store/policy.h"
#include "store/shape.h"

PG_FUNCTION_INFO_V1(idempotency_policies_changed);
PG_FUNCTION_INFO_V1(idempotency_may_have_policy);
PG_FUNCTION_INFO_V1(idempotency_default_ttl);
PG_FUNCTION_INFO_V1(idempotency_default_message_ttl);
PG_FUNCTION_INFO_V1(idempotency_default_lease);

typedef struct PolicyEntry
{
	char operation[MAX_NAME_BYTES + 1]; /* hash key */
	Policy policy;						/* zero where the row has a null */
} PolicyEntry;

static const ColumnShape policy_columns[] = {
	{"operation", TEXTOID, true},
	{"ttl", INTERVALOID, false},
	{"lease", INTERVALOID, false},
};

static Oid policies_table = InvalidOid;
static HTAB *policies = NULL;

/* The copy is good while these two are equal */
static uint64 generation = 1;
static uint64 loaded_generation = 0;

/* Relcache invalidation callback */
static void
forget_policies(Datum arg, Oid relid)
{
	if (relid == policies_table || !OidIsValid(relid))
		generation++;
}

/* A policy's ttl or lease; zero if it is null */
static int64
column_duration(const TupleTableSlot *row, int column)
{
	if (row->tts_isnull[column])
		return 0;
	return duration_from_interval(DatumGetIntervalP(row->tts_values[column]),
								  policy_columns[column].name);
}

/* Copy one row into the cache */
static void
add_policy(TupleTableSlot *row)
{
	char operation[MAX_NAME_BYTES + 1];
	PolicyEntry *entry;

	slot_getallattrs(row);
	text_to_cstring_buffer(DatumGetTextPP(row->tts_values[0]), operation,
						   sizeof(operation));
	entry = hash_search(policies, operation, HASH_ENTER, NULL);
	entry->policy.ttl = column_duration(row, 1);
	entry->policy.lease = column_duration(row, 2);
}

/* Replace the cache with the table's latest committed rows, and our own */
static void
load_policies(void)
{
	Relation table = table_openrv(makeRangeVar(IDEM_SCHEMA, "policies", -1),
								  AccessShareLock);
	HASHCTL control = {.keysize = MAX_NAME_BYTES + 1,
					   .entrysize = sizeof(PolicyEntry)};
	uint64 started = generation;
	Snapshot snapshot;
	TableScanDesc scan;
	TupleTableSlot *row;

	if (!OidIsValid(policies_table))
		CacheRegisterRelcacheCallback(forget_policies, (Datum) 0);
	policies_table = RelationGetRelid(table);

	if (table->rd_rel->relkind != RELKIND_RELATION)
		refuse_table(table, "It is not a plain table.");
	shape_check_columns(table, policy_columns, lengthof(policy_columns));

	hash_destroy(policies);
	policies = NULL;
	policies = hash_create("idempotency policies", 16, &control,
						   HASH_ELEM | HASH_STRINGS);

	snapshot = RegisterSnapshot(GetLatestSnapshot());
	scan = table_beginscan(table, snapshot, 0, NULL);
	row = table_slot_create(table, NULL);
	while (table_scan_getnextslot(scan, ForwardScanDirection, row))
		add_policy(row);
	ExecDropSingleTupleTableSlot(row);
	table_endscan(scan);
	UnregisterSnapshot(snapshot);
	table_close(table, AccessShareLock);

	loaded_generation = started;
}

/* A setting in seconds, as microseconds */
static int64
from_seconds(double seconds)
{
	return (int64) rint(seconds * USECS_PER_SEC);
}

/* The entry for an operation, or NULL */
static const PolicyEntry *
find_policy(const text *operation)
{
	char name[MAX_NAME_BYTES + 1];

	/* A transaction that holds all its locks would not look by itself. */
	AcceptInvalidationMessages();
	if (loaded_generation != generation)
		load_policies();

	if (hash_get_num_entries(policies) == 0)
		return NULL;
	text_to_cstring_buffer(operation, name, sizeof(name));
	return hash_search(policies, name, HASH_FIND, NULL);
}

/* The operation's policy, with the settings filling in what it leaves open */
Policy
policy_for(const text *operation)
{
	const PolicyEntry *entry = find_policy(operation);
	Policy policy = entry ? entry->policy : (Policy){0};

	policy.message_ttl = policy.ttl;
	if (policy.ttl == 0)
	{
		policy.ttl = from_seconds(idem_default_ttl);
		policy.message_ttl =
			Max(policy.ttl, from_seconds(idem_default_message_ttl));
	}
	if (policy.lease == 0)
		policy.lease = from_seconds(idem_default_lease);
	return policy;
}

/* The trigger on idempotency.policies */
Datum
idempotency_policies_changed(PG_FUNCTION_ARGS)
{
	if (!CALLED_AS_TRIGGER(fcinfo))
		elog(ERROR, "not called as a trigger");

	CacheInvalidateRelcache(((TriggerData *) fcinfo->context)->tg_relation);
	return PointerGetDatum(NULL);
}

/* _may_have_policy(operation), which looks at no more than a name can hold */
Datum
idempotency_may_have_policy(PG_FUNCTION_ARGS)
{
	PG_RETURN_BOOL(find_policy(PG_GETARG_TEXT_PP(0)) != NULL);
}

/* _default_ttl() */
Datum
idempotency_default_ttl(PG_FUNCTION_ARGS)
{
	return duration_to_interval(from_seconds(idem_default_ttl));
}

/* _default_message_ttl() */
Datum
idempotency_default_message_ttl(PG_FUNCTION_ARGS)
{
	return duration_to_interval(from_seconds(idem_default_message_ttl));
}

/* _default_lease() */
Datum
idempotency_default_lease(PG_FUNCTION_ARGS)
{
	return duration_to_interval(from_seconds(idem_default_lease));
}
