/*
 * stats.h
 *	  Counters in shared memory.  Without preloading, reports are ignored.
 */
#ifndef IDEM_STATS_H
#define IDEM_STATS_H

#include "nodes/pg_list.h"

#include "machine/machine.h"

extern void stats_request_memory(void);
extern void stats_attach_memory(void);

/* From the SQL functions */
extern void stats_count_claim(const text *operation, const Decision *decision,
							  TimestampTz now);
extern void stats_count_end(const KeyRecord *record);
extern void stats_count_stale_token(const text *operation);
extern void stats_report_purge(int64 deleted, TimestampTz now);

/* From the purge worker and its launcher */
extern void stats_report_visit(const char *error);
extern void stats_retain_databases(List *databases);

#endif /* IDEM_STATS_H */
