/*
 * work.c
 *	  The SQL function that run() calls.
 *
 * It is found and called as it would be by the caller's own statement, with
 * the same search path, rights, hooks and statistics.
 */
#include "postgres.h"

#include "catalog/objectaccess.h"
#include "catalog/pg_proc.h"
#include "miscadmin.h"
#include "parser/parse_func.h"
#include "parser/scansup.h"
#include "pgstat.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "base/compat.h"
#include "base/refuse.h"
#include "calls/work.h"

/* Split a name as SQL spells it into a schema, if any, and a function */
static List *
parse_name(text *name)
{
	Datum array = DirectFunctionCall2(parse_ident, PointerGetDatum(name),
									  BoolGetDatum(true));
	List *names = NIL;
	Datum *parts;
	int count;

	deconstruct_array(DatumGetArrayTypeP(array), TEXTOID, -1, false,
					  TYPALIGN_INT, &parts, NULL, &count);
	if (count > 2)
		refuse(ERRCODE_INVALID_PARAMETER_VALUE,
			   errmsg("work has too many dotted names"),
			   errhint("Give a function's name, with or without its schema."));

	for (int i = 0; i < count; i++)
	{
		char *part = TextDatumGetCString(parts[i]);

		truncate_identifier(part, (int) strlen(part), false);
		names = lappend(names, makeString(part));
	}
	return names;
}

/* Whether a routine is a plain function that returns one jsonb */
static bool
returns_one_json(Oid function)
{
	HeapTuple tuple = SearchSysCache1(PROCOID, ObjectIdGetDatum(function));
	Form_pg_proc form;
	bool fits;

	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for function %u", function);
	form = (Form_pg_proc) GETSTRUCT(tuple);
	fits = form->prokind == PROKIND_FUNCTION && form->prorettype == JSONBOID &&
		   !form->proretset;
	ReleaseSysCache(tuple);
	return fits;
}

/* Find the function of that name, which the caller must be allowed to run */
Oid
work_find(text *name)
{
	static const Oid argument_type = JSONBOID;
	Oid function = LookupFuncName(parse_name(name), 1, &argument_type, true);

	if (!OidIsValid(function))
		refuse(
			ERRCODE_UNDEFINED_FUNCTION,
			errmsg("function %s(jsonb) does not exist", text_to_cstring(name)),
			errhint("The work must be a function of one jsonb argument, on "
					"your search path or named with its schema."));
	if (!returns_one_json(function))
		refuse(ERRCODE_WRONG_OBJECT_TYPE,
			   errmsg("%s(jsonb) is not a function that returns one jsonb",
					  text_to_cstring(name)));
	if (!compat_may_execute(function, GetUserId()))
		aclcheck_error(ACLCHECK_NO_PRIV, OBJECT_FUNCTION,
					   get_func_name(function));
	return function;
}

/* Call a function that work_find() has found */
NullableDatum
work_call(Oid function, Datum request)
{
	LOCAL_FCINFO(fcinfo, 1);
	FmgrInfo *info = palloc(sizeof(FmgrInfo));
	PgStat_FunctionCallUsage usage;
	Datum result;

	/* The work may call run() in turn. */
	check_stack_depth();

	InvokeFunctionExecuteHook(function);
	fmgr_info(function, info);
	InitFunctionCallInfoData(*fcinfo, info, 1, InvalidOid, NULL, NULL);
	fcinfo->args[0] = (NullableDatum){.value = request};

	pgstat_init_function_usage(fcinfo, &usage);
	result = FunctionCallInvoke(fcinfo);
	pgstat_end_function_usage(&usage, true);

	return (NullableDatum){.value = result, .isnull = fcinfo->isnull};
}
