/*
 * shape.h
 *	  Finding our tables, and making sure that they are still as installed.
 */
#ifndef IDEM_SHAPE_H
#define IDEM_SHAPE_H

#include "storage/lockdefs.h"
#include "utils/relcache.h"

#define IDEM_SCHEMA "idempotency"

typedef struct ColumnShape
{
	const char *name;
	Oid type;
	bool required;
} ColumnShape;

/* What the store needs to know of the keys table */
typedef struct TableShape
{
	Oid primary_key;
	Oid purge_index;   /* InvalidOid if it was dropped */
	bool plain;		   /* no index, trigger or constraint was added */
	uint64 generation; /* changes whenever the table may have been rewritten */
} TableShape;

extern Relation shape_open_keys(LOCKMODE mode, TableShape *shape);
extern void shape_check_columns(Relation table, const ColumnShape *columns,
								int count);

/* Refuse a table; the arguments are those of errdetail() */
#define refuse_table(table, ...)                                              \
	ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),         \
			errmsg("table \"%s.%s\" is no longer the one that "               \
				   "pg_idempotency installed",                                \
				   IDEM_SCHEMA, RelationGetRelationName(table)),              \
			errdetail(__VA_ARGS__),                                           \
			errhint("Undo the change, or use the portable edition."),         \
			errhidestmt(true))

#endif /* IDEM_SHAPE_H */
