/*
 * calls.c
 *		The SQL API, each call recorded in the history.
 */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "harness.h"

#define FINGERPRINT "sha256(int4send($3))"
#define ANSWER                                                                \
	"SELECT outcome, token, (extract(epoch FROM created_at) * 1e6)::bigint, " \
	"attempt, checkpoint, state, result, status, body FROM idempotency."
#define STORED_VALUES 4 /* state, result, status and body */
#define MAX_BODY_DIGITS 12000

/* Text for a parameter, which lasts to the end of the enclosing block. */
#define NUMBER(value) format_number((char[32]){0}, (value), "")
#define MILLISECONDS(value) format_number((char[32]){0}, (value), " ms")
#define KEY(event) scope_name((event)->key), NUMBER((event)->key)
#define COUNTED(values) (int) (sizeof(values) / sizeof(*(values))), (values)

static const char *
format_number(char *text, int64_t value, const char *unit)
{
	snprintf(text, 32, "%" PRId64 "%s", value, unit);
	return text;
}

/* FNV-1a over what a replay must give back. */
static int64_t
digest_of(const char *const *stored)
{
	uint64_t hash = 0xcbf29ce484222325;

	for (int i = 0; i < STORED_VALUES; i++)
		for (size_t at = 0, end = strlen(stored[i]); at <= end; at++)
			hash = (hash ^ (unsigned char) stored[i][at]) * 0x100000001b3;
	return (int64_t) (hash >> 1);
}

bool
answered(const Event *event, const char *outcome)
{
	return strcmp(event->outcome, outcome) == 0;
}

/* Count and record a call.  Returns whether it succeeded. */
static bool
record_call(const char *kind, const Event *event, PGresult *result)
{
	bool ok = result != NULL;

	PQclear(result);
	record(kind, event);
	progress->calls++;
	return ok;
}

/* The same, for a call that gives a claim_result. */
static void
record_answer(const char *kind, Event *event, PGresult *result)
{
	if (result != NULL)
	{
		const char *stored[STORED_VALUES];

		snprintf(event->outcome, sizeof(event->outcome), "%s",
				 PQgetvalue(result, 0, 0));
		snprintf(event->token, UUID_SIZE, "%s", PQgetvalue(result, 0, 1));
		event->life = strtoll(PQgetvalue(result, 0, 2), NULL, 10);
		event->attempt = (int) strtol(PQgetvalue(result, 0, 3), NULL, 10);
		event->checkpoint = (int) strtol(PQgetvalue(result, 0, 4), NULL, 10);
		for (int i = 0; i < STORED_VALUES; i++)
			stored[i] = PQgetvalue(result, 0, 5 + i);
		event->digest = digest_of(stored);
	}
	record_call(kind, event, result);
}

/* Claim with the event's token, or with the server's if it has none. */
void
call_claim(Event *event, Reply reply, int wait_ms)
{
	static const char sql[] =
		ANSWER "claim($1, $2, " FINGERPRINT ", ttl => $4, lease => $5, "
			   "wait => $6, takeover => $7, token => $8)";
	const char *values[] = {KEY(event),
							NUMBER(event->request),
							MILLISECONDS(ttl_ms(event->key)),
							MILLISECONDS(LEASE_MS),
							MILLISECONDS(wait_ms),
							scope_of(event->key) == SCOPE_LOOKUP ? "t" : "f",
							event->token[0] != '\0' ? event->token : NULL};

	record_answer("claim", event,
				  session_query(event, reply, sql, COUNTED(values)));
}

void
call_verify(Event *event, const char *kind)
{
	static const char sql[] = ANSWER "verify($1, $2, " FINGERPRINT ")";
	const char *values[] = {KEY(event), NUMBER(event->request)};

	record_answer(kind, event,
				  session_query(event, REPLY_READ, sql, COUNTED(values)));
}

void
call_recover(Event *event)
{
	static const char sql[] = ANSWER "recover($1, $2, lease => $3)";
	const char *values[] = {KEY(event), MILLISECONDS(LEASE_MS)};

	record_answer("recover", event,
				  session_query(event, REPLY_READ, sql, COUNTED(values)));
}

/* The outcome is "acquired" for true and "replay" for false. */
void
call_first_time(Event *event, int wait_ms)
{
	static const char sql[] =
		"SELECT idempotency.first_time($1, $2, " FINGERPRINT
		", ttl => $4, wait => $5)";
	const char *values[] = {KEY(event), NUMBER(event->request),
							MILLISECONDS(ttl_ms(event->key)),
							MILLISECONDS(wait_ms)};
	PGresult *result = session_query(event, REPLY_READ, sql, COUNTED(values));

	event->digest = digest_of((const char *[]){"completed", "", "", ""});
	if (result != NULL)
		snprintf(event->outcome, sizeof(event->outcome), "%s",
				 *PQgetvalue(result, 0, 0) == 't' ? "acquired" : "replay");
	record_call("first_time", event, result);
}

bool
call_extend(Event owner)
{
	static const char sql[] = "SELECT idempotency.extend($1, $2, $3, $4)";
	const char *values[] = {KEY(&owner), owner.token, MILLISECONDS(LEASE_MS)};

	return record_call(
		"extend", &owner,
		session_query(&owner, REPLY_READ, sql, COUNTED(values)));
}

/* The checkpoint is the number of the attempt that saves it. */
bool
call_checkpoint(Event owner)
{
	static const char sql[] = "SELECT idempotency.checkpoint($1, $2, $3, $4)";
	const char *values[] = {KEY(&owner), owner.token, NUMBER(owner.attempt)};

	return record_call(
		"checkpoint", &owner,
		session_query(&owner, REPLY_READ, sql, COUNTED(values)));
}

/* Send one of complete, fail and release. */
static bool
send_finish(Event *owner, Reply reply, const char *const *stored)
{
	static const char complete[] =
		"SELECT idempotency.complete($1, $2, $3, $4, $5, $6)";
	static const char fail[] =
		"SELECT idempotency.fail($1, $2, $3, $4, $5, $6)";
	static const char release[] = "SELECT idempotency.release($1, $2, $3)";
	const char *values[] = {KEY(owner), owner->token, stored[1], stored[2],
							stored[3]};

	if (strcmp(stored[0], "released") == 0)
		return record_call("release", owner,
						   session_query(owner, reply, release, 3, values));
	if (strcmp(stored[0], "failed") == 0)
		return record_call("fail", owner,
						   session_query(owner, reply, fail, 6, values));
	return record_call("complete", owner,
					   session_query(owner, reply, complete, 6, values));
}

/*
 * End an attempt in the given state, with a result that no other attempt
 * has.  Outside a transaction, a call whose reply is lost is sent again.
 */
bool
call_finish(Event *owner, const char *state, Reply reply)
{
	char result[64];
	char body[MAX_BODY_DIGITS + 3] = "\\x";
	const char *stored[] = {state, result, NUMBER(200 + random_below(300)),
							body};
	bool may_resend = scope_of(owner->key) >= SCOPE_CHARGE;
	int64_t offered = now_us();
	bool ok;

	/* A few bodies are large enough for the TOAST table. */
	snprintf(result, sizeof(result), "{\"by\": \"%s\"}", owner->token);
	random_hex(body + 2, one_in(30) ? MAX_BODY_DIGITS : 2 * random_below(60));

	owner->started = owner->ended = offered;
	owner->digest = digest_of(stored);
	record_as("offer", state, *owner);

	ok = send_finish(owner, reply, stored);
	while (may_resend && answered(owner, "lost"))
		ok =
			send_finish(owner, REPLY_READ, stored) || answered(owner, "ID005");
	owner->started = offered;
	return ok;
}

bool
call_derive_key(Event owner, char *uuid)
{
	static const char sql[] = "SELECT idempotency.derive_key($1, $2)";
	const char *values[] = {KEY(&owner)};
	PGresult *result = session_query(&owner, REPLY_READ, sql, COUNTED(values));

	if (result != NULL)
		snprintf(uuid, UUID_SIZE, "%s", PQgetvalue(result, 0, 0));
	return record_call("derive_key", &owner, result);
}

/* The work of a transaction.  Nothing in its table stops a duplicate. */
bool
insert_effect(Event owner)
{
	static const char sql[] = "INSERT INTO effects VALUES ($1, $2, $3, $4)";
	const char *values[] = {NUMBER(owner.key), owner.token,
							NUMBER(owner.started), NUMBER(owner.ended)};
	PGresult *result = session_query(&owner, REPLY_READ, sql, COUNTED(values));
	bool ok = result != NULL;

	if (!ok)
		record("command", &owner);
	PQclear(result);
	return ok;
}
