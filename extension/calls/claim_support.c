/*
 * claim_support.c
 *	  The planner support function of claim().
 *
 * In FROM, the executor compiles every argument anew each time that the
 * statement runs, even a constant.  Most claims leave all six options at their
 * defaults, so we take those out of the plan, and claim() gets four arguments.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "fmgr.h"
#include "nodes/supportnodes.h"

#include "calls/claim.h"

PG_FUNCTION_INFO_V1(idempotency_claim_support);

/* Whether an option is its default: false for takeover, and otherwise null */
static bool
is_default(const Node *option)
{
	const Const *constant = (const Const *) option;

	if (!IsA(option, Const))
		return false;
	if (constant->consttype == BOOLOID)
		return !constant->constisnull && !DatumGetBool(constant->constvalue);
	return constant->constisnull;
}

/* _claim_support(request) */
Datum
idempotency_claim_support(PG_FUNCTION_ARGS)
{
	const Node *request = (const Node *) PG_GETARG_POINTER(0);
	FuncExpr *call;

	if (!IsA(request, SupportRequestSimplify))
		PG_RETURN_POINTER(NULL);
	call = ((const SupportRequestSimplify *) request)->fcall;

	for (int i = CLAIM_REQUEST_ARGS; i < list_length(call->args); i++)
		if (!is_default(list_nth(call->args, i)))
			PG_RETURN_POINTER(NULL);

	call = copyObjectImpl(call);
	call->args = list_truncate(call->args, CLAIM_REQUEST_ARGS);
	PG_RETURN_POINTER(call);
}
