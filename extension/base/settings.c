/*
 * settings.c
 *	  The idempotency.* settings.
 *
 * Times are real numbers of seconds: as integers, "500ms" would be rounded to
 * zero, or a ttl would be limited to 24 days.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "base/bounds.h"
#include "base/compat.h"
#include "base/settings.h"

#define MIN_SECONDS 0.001
#define MAX_SECONDS ((double) MAX_DURATION_DAYS * SECS_PER_DAY)
#define MEGABYTE (1024 * 1024)

double idem_default_ttl = SECS_PER_DAY;
double idem_default_message_ttl = 30.0 * SECS_PER_DAY;
double idem_default_lease = 60;
int idem_max_result_size = 16 * MEGABYTE;
bool idem_log_conflicts = false;
bool idem_purge_enabled = true;
double idem_purge_interval = 60;
double idem_purge_time_budget = 10;
int idem_purge_batch_size = 1000;
int idem_stats_max_operations = 1000;

/* Define the settings; each variable's initial value is its default */
void
settings_define(void)
{
	DefineCustomRealVariable(
		"idempotency.default_ttl", "Sets how long a finished record is kept.",
		"Applies when neither the call nor a policy gives a ttl.",
		&idem_default_ttl, idem_default_ttl, MIN_SECONDS, MAX_SECONDS,
		PGC_USERSET, GUC_UNIT_S, NULL, NULL, NULL);

	DefineCustomRealVariable(
		"idempotency.default_message_ttl",
		"Sets how long first_time() remembers a message.",
		"Applies when neither the call nor a policy gives a ttl, unless idempotency.default_ttl is longer.",
		&idem_default_message_ttl, idem_default_message_ttl, MIN_SECONDS,
		MAX_SECONDS, PGC_USERSET, GUC_UNIT_S, NULL, NULL, NULL);

	DefineCustomRealVariable(
		"idempotency.default_lease",
		"Sets how long the owner of a key is presumed alive.",
		"Applies when neither the call nor a policy gives a lease.",
		&idem_default_lease, idem_default_lease, MIN_SECONDS, MAX_SECONDS,
		PGC_USERSET, GUC_UNIT_S, NULL, NULL, NULL);

	/* The maximum lets a replay be sent as text, which doubles a body. */
	DefineCustomIntVariable(
		"idempotency.max_result_size",
		"Sets the maximum size of a result and body together.",
		"A checkpoint has the same limit.", &idem_max_result_size,
		idem_max_result_size, 0, 256 * MEGABYTE, PGC_SUSET, GUC_UNIT_BYTE,
		NULL, NULL, NULL);

	DefineCustomBoolVariable(
		"idempotency.log_conflicts",
		"Logs the scope, key and operation of each mismatch.", NULL,
		&idem_log_conflicts, idem_log_conflicts, PGC_SUSET, 0, NULL, NULL,
		NULL);

	DefineCustomBoolVariable(
		"idempotency.purge_enabled",
		"Lets the background worker, or else the clients, purge expired records.",
		"Can be set for each database.", &idem_purge_enabled,
		idem_purge_enabled, PGC_SUSET, 0, NULL, NULL, NULL);

	DefineCustomRealVariable(
		"idempotency.purge_interval",
		"Sets the time between rounds of the purge worker.",
		"Zero turns the worker off.", &idem_purge_interval,
		idem_purge_interval, 0, 7 * SECS_PER_DAY, PGC_SIGHUP, GUC_UNIT_S, NULL,
		NULL, NULL);

	DefineCustomRealVariable(
		"idempotency.purge_time_budget",
		"Sets how long the purge worker stays in one database.",
		"It returns to what is left once other databases have had their turn.",
		&idem_purge_time_budget, idem_purge_time_budget, MIN_SECONDS,
		SECS_PER_HOUR, PGC_SIGHUP, GUC_UNIT_S, NULL, NULL, NULL);

	DefineCustomIntVariable(
		"idempotency.purge_batch_size",
		"Sets how many records the purge worker deletes in one transaction.",
		NULL, &idem_purge_batch_size, idem_purge_batch_size, 1, 1000000,
		PGC_SUSET, 0, NULL, NULL, NULL);

	/*
	 * A setting that sizes shared memory cannot be defined after startup, and
	 * without it, reserving the prefix would warn about a line in the file.
	 */
	if (!process_shared_preload_libraries_in_progress)
		return;

	DefineCustomIntVariable(
		"idempotency.stats_max_operations",
		"Sets how many of a database's operations get counters of their own.",
		"The rest share one row. All databases together have room for twice as many.",
		&idem_stats_max_operations, idem_stats_max_operations, 1, 100000,
		PGC_POSTMASTER, 0, NULL, NULL, NULL);

	MarkGUCPrefixReserved("idempotency");
}
