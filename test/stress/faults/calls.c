/*
 * calls.c
 *		The everyday calls of the SQL API, each recorded in the history.
 */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "calls.h"

#define STORED_VALUES 4 /* state, result, status and body */

const char *
format_number(char *text, int64_t value, const char *unit)
{
	snprintf(text, 32, "%" PRId64 "%s", value, unit);
	return text;
}

/* A number in the first row; zero if it is null. */
int64_t
number_at(const PGresult *result, int column)
{
	return strtoll(PQgetvalue(result, 0, column), NULL, 10);
}

/* FNV-1a over what a replay must give back. */
int64_t
digest_of(const char *const *stored)
{
	uint64_t hash = 0xcbf29ce484222325;

	for (int i = 0; i < STORED_VALUES; i++)
		for (size_t at = 0, end = strlen(stored[i]); at <= end; at++)
			hash = (hash ^ (unsigned char) stored[i][at]) * 0x100000001b3;
	return (int64_t) (hash >> 1);
}

/* For a call that shows no token: make one up, and offer a result by it. */
void
offer_token(Event *event)
{
	char result[64];

	random_uuid(event->token);
	snprintf(result, sizeof(result), RESULT_FORMAT, event->token);
	event->digest = digest_of((const char *[]){"completed", result, "", ""});
	event->started = event->ended = now_us();
	record_as("offer", "completed", *event);
}

/* Make up a response that no other attempt has, and offer to end with it. */
void
offer_response(Event *owner, const char *state, Response *response)
{
	snprintf(response->result, sizeof(response->result), RESULT_FORMAT,
			 owner->token);
	format_number(response->status, 201 + random_below(299), "");

	/* A few bodies are large enough for the TOAST table. */
	memcpy(response->body, "\\x", 2);
	random_hex(response->body + 2,
			   one_in(30) ? MAX_BODY_DIGITS : 2 * random_below(60));

	owner->started = owner->ended = now_us();
	owner->digest = digest_of((const char *[]){
		state, response->result, response->status, response->body});
	record_as("offer", state, *owner);
}

/* Count and record a call.  Returns whether it succeeded. */
bool
record_call(const char *kind, const Event *event, PGresult *result)
{
	bool ok = result != NULL;

	PQclear(result);
	record(kind, event);
	progress->calls++;
	return ok;
}

/* The same, for a call that gives a claim_result. */
void
record_answer(const char *kind, Event *event, PGresult *result)
{
	if (result != NULL)
	{
		const char *stored[STORED_VALUES];

		set_outcome(event, PQgetvalue(result, 0, 0));
		snprintf(event->token, UUID_SIZE, "%s", PQgetvalue(result, 0, 1));
		event->life = number_at(result, 2);
		event->attempt = (int) number_at(result, 3);
		event->checkpoint = (int) number_at(result, 4);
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
			   "wait => $6, takeover => $7, token => $8, "
			   "subject => $3::text)";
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
		set_outcome(event,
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
 * End an attempt in the given state.  Outside a transaction, a call whose
 * reply is lost is sent again.
 */
bool
call_finish(Event *owner, const char *state, Reply reply)
{
	Response response;
	const char *stored[] = {state, response.result, response.status,
							response.body};
	bool may_resend = scope_of(owner->key) >= SCOPE_CHARGE;
	int64_t offered;
	bool ok;

	offer_response(owner, state, &response);
	offered = owner->started;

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

/* The work of a transaction. */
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
