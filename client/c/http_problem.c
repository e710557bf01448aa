/*
 * http_problem.c
 *		HTTP statuses and RFC 9457 bodies for requests that cannot be served.
 */
#include <stdio.h>
#include <string.h>

#include "pgidem.h"

/* A lease may be long, but most work ends well before it does. */
#define MAX_RETRY_AFTER_SECONDS 5

#define BEFORE_TYPE "{\"type\":\""
#define BLANK_TYPE BEFORE_TYPE "about:blank"

/* With the type about:blank, the title must be the status's own phrase. */
#define TITLE_400 "Bad Request"
#define TITLE_409 "Conflict"
#define TITLE_410 "Gone"
#define TITLE_413 "Content Too Large"
#define TITLE_422 "Unprocessable Content"
#define TITLE_500 "Internal Server Error"
#define TITLE_503 "Service Unavailable"

#define RETURN_PROBLEM(status, code, detail)                                  \
	do                                                                        \
	{                                                                         \
		static const pgidem_problem problem = {                               \
			status, BLANK_TYPE "\",\"title\":\"" TITLE_##status               \
			"\",\"status\":" #status ",\"code\":\"" code                      \
			"\",\"detail\":\"" detail "\"}"};                                 \
		return &problem;                                                      \
	} while (0)

static const pgidem_problem *
internal_error(void)
{
	RETURN_PROBLEM(
		500, "internal_error",
		"The request could not be processed. "
		"It is safe to send it again with the same Idempotency-Key.");
}

const pgidem_problem *
pgidem_key_problem(pgidem_key_status status)
{
	switch (status)
	{
		case PGIDEM_KEY_OK:
			return NULL;
		case PGIDEM_KEY_MISSING:
			RETURN_PROBLEM(
				400, "key_missing",
				"This operation requires an Idempotency-Key header.");
		case PGIDEM_KEY_EMPTY:
			RETURN_PROBLEM(400, "key_empty",
						   "The Idempotency-Key header is empty.");
		case PGIDEM_KEY_TOO_LONG:
			RETURN_PROBLEM(
				400, "key_too_long",
				"The Idempotency-Key is longer than 255 characters.");
		case PGIDEM_KEY_NOT_ASCII:
			RETURN_PROBLEM(
				400, "key_not_ascii",
				"The Idempotency-Key may hold only printable ASCII.");
		case PGIDEM_KEY_MALFORMED:
			RETURN_PROBLEM(
				400, "key_malformed",
				"The Idempotency-Key must have no quotes, or be one "
				"string in double quotes with nothing after it but parameters.");
		case PGIDEM_KEY_MULTIPLE:
			RETURN_PROBLEM(
				400, "key_multiple",
				"Send one Idempotency-Key. "
				"A key that holds a comma must be in double quotes.");
	}
	return internal_error();
}

const pgidem_problem *
pgidem_outcome_problem(pgidem_outcome outcome)
{
	switch (outcome)
	{
		case PGIDEM_ACQUIRED:
		case PGIDEM_REPLAY:
		case PGIDEM_AVAILABLE:
			return NULL;
		case PGIDEM_IN_PROGRESS:
			RETURN_PROBLEM(
				409, "in_progress",
				"A request with this Idempotency-Key is still running. "
				"Send it again later.");
		case PGIDEM_IN_DOUBT:
			RETURN_PROBLEM(
				409, "in_doubt",
				"A request with this Idempotency-Key was interrupted, "
				"and its outcome is not known yet. "
				"Do not send it with a new key.");
		case PGIDEM_MISMATCH:
			RETURN_PROBLEM(
				422, "mismatch",
				"This Idempotency-Key was used for a different request.");
		case PGIDEM_ERASED:
			RETURN_PROBLEM(410, "erased",
						   "This Idempotency-Key was used, "
						   "and its response has been erased.");
		case PGIDEM_BAD_KEY:
			return pgidem_key_problem(PGIDEM_KEY_MALFORMED);
		case PGIDEM_UNKNOWN:
			break;
	}
	return internal_error();
}

const pgidem_problem *
pgidem_error_problem(pgidem_error error)
{
	switch (error)
	{
		case PGIDEM_OK:
		case PGIDEM_ERR_ALREADY_RECORDED:
			return NULL;
		case PGIDEM_ERR_UNFINISHED:
			return pgidem_outcome_problem(PGIDEM_IN_PROGRESS);
		case PGIDEM_ERR_MISMATCH:
			return pgidem_outcome_problem(PGIDEM_MISMATCH);
		case PGIDEM_ERR_COMMIT_UNKNOWN:
		case PGIDEM_ERR_STALE_TOKEN:
			RETURN_PROBLEM(503, "outcome_unknown",
						   "The request may have taken effect. "
						   "Send it again with the same Idempotency-Key.");
		case PGIDEM_ERR_CONNECTION:
		case PGIDEM_ERR_NO_MEMORY:
		case PGIDEM_ERR_RETRY:
		case PGIDEM_ERR_RELEASED:
			RETURN_PROBLEM(503, "try_again",
						   "The request could not be finished. "
						   "Send it again with the same Idempotency-Key.");
		default:
			return internal_error();
	}
}

const pgidem_problem *
pgidem_body_too_large_problem(void)
{
	RETURN_PROBLEM(413, "body_too_large",
				   "The request's body is larger than this operation allows.");
}

const pgidem_problem *
pgidem_response_too_large_problem(void)
{
	RETURN_PROBLEM(
		500, "response_too_large",
		"The response was too large to store, so the request was undone.");
}

/* Appends as much as fits before the NUL, and counts all of it. */
static void
append(char *buffer, size_t size, size_t *length, const char *text)
{
	if (*length < size)
		snprintf(buffer + *length, size - *length, "%s", text);
	*length += strlen(text);
}

size_t
pgidem_format_problem(const pgidem_problem *problem, const char *url,
					  char *buffer, size_t size)
{
	const char *rest = problem->body;
	size_t length = 0;

	if (url != NULL && strncmp(rest, BLANK_TYPE, strlen(BLANK_TYPE)) == 0)
	{
		append(buffer, size, &length, BEFORE_TYPE);
		for (; *url != '\0'; url++)
		{
			unsigned char c = *url;
			bool plain = c > ' ' && c <= '~' && c != '"' && c != '\\';
			char encoded[4];

			snprintf(encoded, sizeof(encoded), plain ? "%c" : "%%%02X", c);
			append(buffer, size, &length, encoded);
		}
		rest += strlen(BLANK_TYPE);
	}
	append(buffer, size, &length, rest);
	return length;
}

int64_t
pgidem_retry_after_seconds(const pgidem_result *result)
{
	int64_t seconds = (pgidem_result_retry_after_ms(result) + 999) / 1000;

	if (pgidem_result_outcome(result) != PGIDEM_IN_PROGRESS)
		return 0;
	if (seconds > MAX_RETRY_AFTER_SECONDS)
		return MAX_RETRY_AFTER_SECONDS;
	return seconds > 0 ? seconds : 1;
}
