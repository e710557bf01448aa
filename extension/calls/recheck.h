/*
 * recheck.h
 *	  Refusing a call that PostgreSQL is making for the second time.
 */
#ifndef IDEM_RECHECK_H
#define IDEM_RECHECK_H

#include "fmgr.h"

extern void refuse_recheck(FunctionCallInfo fcinfo, const char *function);
extern void refuse_possible_recheck(void);

#endif /* IDEM_RECHECK_H */
