/*
 * names.c
 *		The names of the public enums' values.
 */
#include "pgidem.h"

#define NAME_IN(names, value)                                                 \
	((size_t) (value) < sizeof(names) / sizeof(*(names)) ? (names)[value]     \
														 : "unknown")

const char *
pgidem_version(void)
{
	return PGIDEM_VERSION;
}

const char *
pgidem_error_name(pgidem_error error)
{
	static const char *const names[] = {
		[PGIDEM_OK] = "ok",
		[PGIDEM_ERR_INVALID] = "invalid",
		[PGIDEM_ERR_LIMIT] = "limit",
		[PGIDEM_ERR_STATE] = "state",
		[PGIDEM_ERR_NO_MEMORY] = "no_memory",
		[PGIDEM_ERR_CONNECTION] = "connection",
		[PGIDEM_ERR_COMMIT_UNKNOWN] = "commit_unknown",
		[PGIDEM_ERR_RETRY] = "retry",
		[PGIDEM_ERR_STALE_TOKEN] = "stale_token",
		[PGIDEM_ERR_SPENT_TOKEN] = "spent_token",
		[PGIDEM_ERR_UNFINISHED] = "unfinished",
		[PGIDEM_ERR_MISMATCH] = "mismatch",
		[PGIDEM_ERR_ALREADY_RECORDED] = "already_recorded",
		[PGIDEM_ERR_ABORTED] = "aborted",
		[PGIDEM_ERR_RELEASED] = "released",
		[PGIDEM_ERR_SERVER] = "server",
		[PGIDEM_ERR_SYSTEM] = "system",
		[PGIDEM_ERR_SERVER_TOO_OLD] = "server_too_old",
	};

	return NAME_IN(names, error);
}

const char *
pgidem_outcome_name(pgidem_outcome outcome)
{
	static const char *const names[] = {
		[PGIDEM_UNKNOWN] = "unknown",	[PGIDEM_ACQUIRED] = "acquired",
		[PGIDEM_REPLAY] = "replay",		[PGIDEM_IN_PROGRESS] = "in_progress",
		[PGIDEM_IN_DOUBT] = "in_doubt", [PGIDEM_MISMATCH] = "mismatch",
		[PGIDEM_ERASED] = "erased",		[PGIDEM_AVAILABLE] = "available",
		[PGIDEM_BAD_KEY] = "bad_key",
	};

	return NAME_IN(names, outcome);
}

const char *
pgidem_state_name(pgidem_state state)
{
	static const char *const names[] = {
		[PGIDEM_STATE_NONE] = "none",
		[PGIDEM_STATE_PROCESSING] = "processing",
		[PGIDEM_STATE_COMPLETED] = "completed",
		[PGIDEM_STATE_FAILED] = "failed",
		[PGIDEM_STATE_RELEASED] = "released",
	};

	return NAME_IN(names, state);
}
