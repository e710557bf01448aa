/*
 * shape.c
 *	  Finding our tables, and making sure that they are still as installed.
 *
 * The store reads columns by position and writes past the planner, so a table
 * that was altered would be misread or corrupted.  The checks run once, and
 * again after each relcache invalidation of the table: DROP EXTENSION, REINDEX
 * CONCURRENTLY and every ALTER TABLE send one.
 */
#include "postgres.h"

#include "access/table.h"
#include "catalog/dependency.h"
#include "catalog/namespace.h"
#include "catalog/pg_am.h"
#include "catalog/pg_collation.h"
#include "catalog/pg_namespace.h"
#include "commands/extension.h"
#include "nodes/makefuncs.h"
#include "storage/lmgr.h"
#include "utils/fmgroids.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

#include "base/compat.h"
#include "machine/record.h"
#include "store/shape.h"

/* How well an index serves a purpose, from worst to best */
typedef enum IndexFit
{
	FIT_NONE,
	FIT_READY,
	FIT_VALID
} IndexFit;

static const ColumnShape key_columns[NUM_KEY_COLUMNS] = {
	[COL_CREATED_AT] = {"created_at", TIMESTAMPTZOID, true},
	[COL_PURGE_AFTER] = {"purge_after", TIMESTAMPTZOID, true},
	[COL_TOKEN] = {"token", UUIDOID, true},
	[COL_ATTEMPT] = {"attempt", INT4OID, true},
	[COL_TAKEOVER] = {"takeover", BOOLOID, true},
	[COL_ERASED] = {"erased", BOOLOID, true},
	[COL_SCOPE] = {"scope", TEXTOID, true},
	[COL_KEY] = {"key", TEXTOID, true},
	[COL_OPERATION] = {"operation", TEXTOID, true},
	[COL_FINGERPRINT] = {"fingerprint", BYTEAOID, false},
	[COL_SUBJECT] = {"subject", TEXTOID, false},
	[COL_LEASE_UNTIL] = {"lease_until", TIMESTAMPTZOID, true},
	[COL_EXPIRES_AT] = {"expires_at", TIMESTAMPTZOID, true},
	[COL_STATUS] = {"status", INT4OID, false},
	[COL_STATE] = {"state", TEXTOID, true},
	[COL_CHECKPOINT] = {"checkpoint", JSONBOID, false},
	[COL_RESULT] = {"result", JSONBOID, false},
	[COL_BODY] = {"body", BYTEAOID, false},
};

/* The cache is good while its generation is the current one */
static Oid cached_table = InvalidOid;
static TableShape cached_shape;
static uint64 generation = 0;

/* Relcache invalidation callback */
static void
forget_shape(Datum arg, Oid relid)
{
	if (relid == cached_table || !OidIsValid(relid))
		generation++;
}

/* Insist on exactly these columns, followed by none but dropped ones */
void
shape_check_columns(Relation table, const ColumnShape *columns, int count)
{
	TupleDesc descriptor = RelationGetDescr(table);

	for (int i = 0; i < count; i++)
	{
		Form_pg_attribute found =
			i < descriptor->natts ? TupleDescAttr(descriptor, i) : NULL;

		if (found == NULL || found->atttypid != columns[i].type ||
			strcmp(NameStr(found->attname), columns[i].name) != 0 ||
			(columns[i].required && !found->attnotnull) ||
			(found->atttypid == TEXTOID &&
			 found->attcollation != C_COLLATION_OID))
			refuse_table(table, "Column \"%s\" was changed.", columns[i].name);
	}

	for (int i = count; i < descriptor->natts; i++)
		if (!TupleDescAttr(descriptor, i)->attisdropped)
			refuse_table(table, "Column \"%s\" was added.",
						 NameStr(TupleDescAttr(descriptor, i)->attname));
}

/* Whether Citus keeps the table's rows in shards, where we cannot reach */
static bool
is_distributed(Relation table)
{
	Oid catalog_id =
		get_relname_relid("pg_dist_partition", PG_CATALOG_NAMESPACE);
	Relation catalog;
	ScanKeyData key;
	SysScanDesc scan;
	bool found;

	if (!OidIsValid(catalog_id))
		return false;

	catalog = table_open(catalog_id, AccessShareLock);
	ScanKeyInit(&key, get_attnum(catalog_id, "logicalrelid"),
				BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(RelationGetRelid(table)));
	scan = systable_beginscan(catalog, InvalidOid, false, NULL, 1, &key);
	found = HeapTupleIsValid(systable_getnext(scan));
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
	return found;
}

/*
 * Whether an index is an ordinary ascending B-tree on consecutive columns.
 *
 * REINDEX CONCURRENTLY can swap it for its successor even as we look, so it
 * need not be valid: it is kept up to date for as long as we hold the table.
 */
static IndexFit
index_fit(Oid index_id, KeyColumn first, int count, bool unique)
{
	Relation index = index_open(index_id, AccessShareLock);
	Form_pg_index form = index->rd_index;
	IndexFit fit = form->indisvalid ? FIT_VALID : FIT_READY;

	if (index->rd_rel->relam != BTREE_AM_OID || !form->indisready ||
		form->indnatts != count || form->indnkeyatts != count ||
		form->indisunique != unique || form->indisexclusion ||
		RelationGetIndexPredicate(index) != NIL)
		fit = FIT_NONE;

	for (int i = 0; fit != FIT_NONE && i < count; i++)
		if (form->indkey.values[i] != first + i + 1 ||
			index->rd_indoption[i] != 0)
			fit = FIT_NONE;

	index_close(index, AccessShareLock);
	return fit;
}

/* The best of the table's indexes for the purge, or InvalidOid */
static Oid
find_purge_index(List *indexes)
{
	Oid best = InvalidOid;
	IndexFit best_fit = FIT_NONE;
	ListCell *cell;

	foreach(cell, indexes)
	{
		IndexFit fit = index_fit(lfirst_oid(cell), COL_PURGE_AFTER, 1, false);

		if (fit > best_fit)
		{
			best = lfirst_oid(cell);
			best_fit = fit;
		}
	}
	return best;
}

/* Whether the table has a constraint that it was not installed with */
static bool
has_added_constraints(Relation table)
{
	TupleDesc descriptor = RelationGetDescr(table);

	for (int i = 0; i < NUM_KEY_COLUMNS; i++)
		if (TupleDescAttr(descriptor, i)->attnotnull !=
			key_columns[i].required)
			return true;
	return descriptor->constr->num_check > 0 || table->rd_rel->relispartition;
}

/* Check the keys table, and find its indexes */
static void
examine(Relation table, TableShape *shape)
{
	List *indexes;

	if (table->rd_rel->relkind != RELKIND_RELATION ||
		table->rd_rel->relam != HEAP_TABLE_AM_OID ||
		!RelationIsPermanent(table))
		refuse_table(table, "It is not a plain, logged table.");
	if (is_distributed(table))
		refuse_table(table, "It is distributed by Citus.");
	shape_check_columns(table, key_columns, NUM_KEY_COLUMNS);

	shape->primary_key = compat_primary_key(table);
	if (!OidIsValid(shape->primary_key) ||
		index_fit(shape->primary_key, COL_SCOPE, 2, true) == FIT_NONE)
		refuse_table(table, "Its primary key is not (scope, key).");

	indexes = RelationGetIndexList(table);
	shape->purge_index = find_purge_index(indexes);
	shape->plain = list_length(indexes) == 2 &&
				   OidIsValid(shape->purge_index) && table->trigdesc == NULL &&
				   RelationGetNumberOfAttributes(table) == NUM_KEY_COLUMNS &&
				   !has_added_constraints(table);
	list_free(indexes);
}

/* Whether a table is the extension's, and not merely one of the same name */
static bool
is_ours(Oid relid)
{
	Oid extension = get_extension_oid("pg_idempotency", true);

	return OidIsValid(extension) &&
		   getExtensionOfObject(RelationRelationId, relid) == extension;
}

/* Look the keys table up by name, open it and fill the cache */
static Relation
open_by_name(LOCKMODE mode, TableShape *shape)
{
	RangeVar *name = makeRangeVar(IDEM_SCHEMA, "idempotency_keys", -1);
	Oid relid = RangeVarGetRelid(name, mode, true);
	Relation table;

	if (!OidIsValid(relid) || !is_ours(relid))
		return NULL;

	if (!OidIsValid(cached_table))
		CacheRegisterRelcacheCallback(forget_shape, (Datum) 0);

	/* An invalidation that arrives while we look leaves the cache stale. */
	cached_table = relid;
	shape->generation = ++generation;
	table = table_open(relid, NoLock);
	examine(table, shape);
	cached_shape = *shape;
	return table;
}

/* Open and lock the keys table; NULL if the extension is not installed */
Relation
shape_open_keys(LOCKMODE mode, TableShape *shape)
{
	if (OidIsValid(cached_table) && cached_shape.generation == generation)
	{
		/* Taking the lock delivers the invalidations that concern us. */
		LockRelationOid(cached_table, mode);
		if (cached_shape.generation == generation)
		{
			*shape = cached_shape;
			return table_open(cached_table, NoLock);
		}
		UnlockRelationOid(cached_table, mode);
	}
	return open_by_name(mode, shape);
}
