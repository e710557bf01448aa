/*
 * args.h
 *	  Fetching and checking the arguments of the SQL functions.
 */
#ifndef IDEM_ARGS_H
#define IDEM_ARGS_H

#include "fmgr.h"

#include "bounds.h"
#include "duration.h"
#include "record.h"
#include "refuse.h"

extern Datum arg_required(FunctionCallInfo fcinfo, int n, const char *name);
extern text *arg_name(FunctionCallInfo fcinfo, int n, const char *name);
extern text *arg_label(FunctionCallInfo fcinfo, int n, const char *name);
extern bytea *arg_fingerprint(FunctionCallInfo fcinfo, int n);
extern int64 arg_duration(FunctionCallInfo fcinfo, int n, const char *name);
extern int64 arg_wait(FunctionCallInfo fcinfo, int n);
extern Response arg_response(FunctionCallInfo fcinfo, int n);
extern Size arg_size(FunctionCallInfo fcinfo, int n);
extern struct varlena *arg_payload(FunctionCallInfo fcinfo, int n);
extern void check_payload_size(Size size, const char *name);
extern void require_writable(const char *function);
extern void refuse_recheck(FunctionCallInfo fcinfo, const char *function);

#endif /* IDEM_ARGS_H */
