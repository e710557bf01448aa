/*
 * calls.h
 *		Making a call's parameters, and recording its result.
 */
#ifndef CALLS_H
#define CALLS_H

#include "harness.h"

#define FINGERPRINT "idempotency.fingerprint(payload($3))"
#define RESULT_FORMAT "{\"by\": \"%s\"}"
#define MAX_BODY_DIGITS 12000
#define ANSWER                                                                \
	"SELECT outcome, token, microseconds(created_at), attempt, checkpoint, "  \
	"state, result, status, body FROM idempotency."

/* Text for a parameter, which lasts to the end of the enclosing block. */
#define NUMBER(value) format_number((char[32]){0}, (value), "")
#define MILLISECONDS(value) format_number((char[32]){0}, (value), " ms")
#define KEY(event) scope_name((event)->key), NUMBER((event)->key)
#define COUNTED(values) (int) (sizeof(values) / sizeof(*(values))), (values)

/* What an attempt stores, as text. */
typedef struct Response
{
	char result[64];
	char status[32];
	char body[MAX_BODY_DIGITS + 3];
} Response;

extern const char *format_number(char *text, int64_t value, const char *unit);
extern int64_t number_at(const PGresult *result, int column);
extern int64_t digest_of(const char *const *stored);
extern void offer_token(Event *event);
extern void offer_response(Event *owner, const char *state,
						   Response *response);
extern bool record_call(const char *kind, const Event *event,
						PGresult *result);
extern void record_answer(const char *kind, Event *event, PGresult *result);

#endif /* CALLS_H */
