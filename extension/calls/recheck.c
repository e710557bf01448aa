/*
 * recheck.c
 *	  Refusing a call that PostgreSQL is making for the second time.
 *
 * Under READ COMMITTED, a statement that meets a row which was changed after
 * it began evaluates its expressions for that row again (EvalPlanQual).  We
 * would take that for a duplicate: the key would be gone and its work undone.
 * Nor can we repeat the first answer, for nothing tells us which row this is.
 * So we raise an error, which gives back every key that the statement took.
 *
 * A recheck has its own executor state, made directly inside the statement's.
 * Any other nested statement has a function's or a portal's memory in between.
 */
#include "postgres.h"

#include "tcop/pquery.h"
#include "utils/memutils.h"
#include "utils/portal.h"

#include "base/refuse.h"
#include "calls/recheck.h"

#define refuse_to_serialize(...)                                              \
	refuse(ERRCODE_T_R_SERIALIZATION_FAILURE,                                 \
		   errmsg("could not serialize access due to concurrent update"),     \
		   errdetail(__VA_ARGS__),                                            \
		   errhint("Retry. To avoid this, make the call in a MATERIALIZED "   \
				   "CTE, or in a sub-SELECT that does not refer to the "      \
				   "row."))

/* Whether a memory context is the one that an executor state lives in */
static inline bool
is_executor_state(MemoryContext context)
{
	return context != NULL && context->name[0] == 'E' &&
		   strcmp(context->name, "ExecutorState") == 0;
}

/* Whether that executor state is a recheck's */
static inline bool
is_recheck(MemoryContext context)
{
	return is_executor_state(context) && is_executor_state(context->parent);
}

/* Refuse a call that a recheck makes itself, or through SQL functions */
void
refuse_recheck(FunctionCallInfo fcinfo, const char *function)
{
	for (MemoryContext context = fcinfo->flinfo->fn_mcxt; context != NULL;
		 context = context->parent)
		if (is_recheck(context))
			refuse_to_serialize(
				"The statement would call idempotency.%s() again for a row "
				"that another transaction has changed.",
				function);
}

/* Whether any statement whose memory lies under root has made a recheck */
static bool
holds_recheck(MemoryContext root)
{
	MemoryContext context = root;

	while (!is_recheck(context))
	{
		if (context->firstchild != NULL)
		{
			context = context->firstchild;
			continue;
		}
		while (context != root && context->nextchild == NULL)
			context = context->parent;
		if (context == root)
			return false;
		context = context->nextchild;
	}
	return true;
}

/* Whether a portal's memory is that of a cursor between two fetches */
static bool
is_idle_cursor(MemoryContext context)
{
	Portal portal = GetPortalByName(context->ident);

	return portal != NULL && portal->status != PORTAL_ACTIVE;
}

/* Whether any statement that is running has made a recheck */
static bool
recheck_was_made(void)
{
	if (ActivePortal != NULL)
		for (MemoryContext portal =
				 ActivePortal->portalContext->parent->firstchild;
			 portal != NULL; portal = portal->nextchild)
			if (!is_idle_cursor(portal) && holds_recheck(portal))
				return true;
	return holds_recheck(TopTransactionContext);
}

/*
 * Refuse a call that has met its own statement's claim, if a recheck may be
 * why.  A PL/pgSQL function's memory does not lie under its caller's, so from
 * inside one we can tell only that a recheck was made, not that this is it.
 */
void
refuse_possible_recheck(void)
{
	if (recheck_was_made())
		refuse_to_serialize(
			"The statement has asked for a key twice, and has evaluated a row "
			"again that another transaction has changed.");
}
