/*
 * args.h
 *	  Fetching and checking the arguments of the SQL functions.
 */
#ifndef IDEM_ARGS_H
#define IDEM_ARGS_H

#include "datatype/timestamp.h"
#include "fmgr.h"

#define MAX_NAME_BYTES 255
#define FINGERPRINT_BYTES 32

/* 100 years of twelve 30-day months, as intervals are compared */
#define MAX_DURATION_DAYS (100 * MONTHS_PER_YEAR * DAYS_PER_MONTH)

/*
 * Raise an error without logging the statement, whose literals may be a
 * payload.
 */
#define refuse(sqlstate, ...)                                                 \
	ereport(ERROR, errcode(sqlstate), __VA_ARGS__, errhidestmt(true))

extern Datum arg_required(FunctionCallInfo fcinfo, int n, const char *name);
extern text *arg_name(FunctionCallInfo fcinfo, int n, const char *name);
extern text *arg_label(FunctionCallInfo fcinfo, int n, const char *name);
extern bytea *arg_fingerprint(FunctionCallInfo fcinfo, int n);
extern int64 arg_duration(FunctionCallInfo fcinfo, int n, const char *name);
extern int64 arg_wait(FunctionCallInfo fcinfo, int n);
extern Size arg_size(FunctionCallInfo fcinfo, int n);
extern struct varlena *arg_payload(FunctionCallInfo fcinfo, int n);
extern void check_payload_size(Size size, const char *name);
extern void require_writable(const char *function);

extern int64 duration_from_interval(const Interval *interval,
									const char *name);
extern Datum duration_to_interval(int64 duration);

#endif /* IDEM_ARGS_H */
