/*
 * args.h
 *	  Fetching and checking the arguments of the SQL functions.
 */
#ifndef IDEM_ARGS_H
#define IDEM_ARGS_H

#include "fmgr.h"

#include "base/bounds.h"
#include "base/duration.h"
#include "base/refuse.h"
#include "machine/machine.h"

extern text *checked_name(NullableDatum value, const char *name);
extern bytea *checked_fingerprint(NullableDatum value);

extern Datum arg_required(FunctionCallInfo fcinfo, int n, const char *name);
extern text *arg_name(FunctionCallInfo fcinfo, int n, const char *name);
extern text *arg_label(FunctionCallInfo fcinfo, int n, const char *name);
extern Request arg_request(FunctionCallInfo fcinfo);
extern Response arg_response(FunctionCallInfo fcinfo, int n);
extern int64 arg_duration(FunctionCallInfo fcinfo, int n, const char *name);
extern int64 arg_wait(FunctionCallInfo fcinfo, int n);

extern void require_writable(const char *function);

#endif /* IDEM_ARGS_H */
