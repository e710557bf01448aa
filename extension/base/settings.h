/*
 * settings.h
 *	  The idempotency.* settings.  Times are in seconds.
 */
#ifndef IDEM_SETTINGS_H
#define IDEM_SETTINGS_H

extern double idem_default_ttl;
extern double idem_default_message_ttl;
extern double idem_default_lease;
extern int idem_max_result_size;
extern bool idem_log_conflicts;
extern bool idem_purge_enabled;
extern double idem_purge_interval;
extern double idem_purge_time_budget;
extern int idem_purge_batch_size;
extern int idem_stats_max_operations;

extern void settings_define(void);

#endif /* IDEM_SETTINGS_H */
