/*
 * rare_calls.c
 *		The calls that clients make only now and then, each recorded in the
 *history.
 */
#include <stdio.h>

#include "calls.h"

/* The event gets a token that names the work, should it run. */
void
call_run(Event *event, Reply reply, int wait_ms)
{
	static const char sql[] =
		ANSWER "run($1, split_part(set_config('harness.caller', "
			   "$2::text || ' ' || $6::text, true), ' ', 1), payload($3), "
			   "'place_order', ttl => $4, wait => $5)";
	Event answer = *event;
	const char *values[] = {KEY(event), NUMBER(event->request),
							MILLISECONDS(ttl_ms(event->key)),
							MILLISECONDS(wait_ms), event->token};

	offer_token(event);
	record_answer("run", &answer,
				  session_query(&answer, reply, sql, COUNTED(values)));
	snprintf(answer.token, UUID_SIZE, "%s", event->token);
	answer.digest = event->digest;
	*event = answer;
}

/* Each key's outcome is "acquired" or "replay".  Returns false on an error. */
bool
call_first_time_batch(Event events[BATCH_KEYS], int wait_ms)
{
	static const char sql[] =
		"SELECT ordinal FROM idempotency.first_time_batch($1, "
		"ARRAY[$2, $6, $7], array_fill(" FINGERPRINT ", '{3}'), "
		"ttl => $4, wait => $5)";
	Event call = events[0];
	const char *values[] = {KEY(&call),
							NUMBER(call.request),
							MILLISECONDS(ttl_ms(call.key)),
							MILLISECONDS(wait_ms),
							NUMBER(events[1].key),
							NUMBER(events[2].key)};
	PGresult *result = session_query(&call, REPLY_READ, sql, COUNTED(values));

	call.digest = digest_of((const char *[]){"completed", "", "", ""});
	for (int i = 0; result != NULL && i < BATCH_KEYS; i++)
	{
		int key = events[i].key;
		bool is_new = false;

		for (int row = 0; row < PQntuples(result); row++)
			is_new |= *PQgetvalue(result, row, 0) == '1' + i;
		events[i] = call;
		events[i].key = key;
		set_outcome(&events[i], is_new ? "acquired" : "replay");
		record("batched", &events[i]);
	}
	return record_call("first_time_batch", &call, result);
}

/*
 * Returns whether it took a key, whose subject tells its request.  The
 * applications' keys have an operation, and are left alone.
 */
bool
call_recover_next(Event *event)
{
	static const char sql[] =
		"SELECT token, key, subject, microseconds(created_at), attempt, "
		"checkpoint FROM idempotency.recover_next(operation => '', lease => $1)";
	const char *values[] = {MILLISECONDS(LEASE_MS)};
	PGresult *result = session_query(event, REPLY_READ, sql, COUNTED(values));
	bool taken = PQntuples(result) == 1;

	if (taken)
	{
		set_outcome(event, "acquired");
		snprintf(event->token, UUID_SIZE, "%s", PQgetvalue(result, 0, 0));
		event->key = (int) number_at(result, 1);
		event->request = (int) number_at(result, 2);
		event->life = number_at(result, 3);
		event->attempt = (int) number_at(result, 4);
		event->checkpoint = (int) number_at(result, 5);
	}
	record_call("recover_next", event, result);
	return taken;
}

void
call_forget(Event event)
{
	static const char sql[] = "SELECT forget_key($1, $2)";
	const char *values[] = {KEY(&event)};
	PGresult *result = session_query(&event, REPLY_READ, sql, COUNTED(values));

	if (result != NULL)
		set_outcome(&event, PQgetvalue(result, 0, 0));
	record_call("forget", &event, result);
}

/* Returns whether the key was imported. */
bool
call_import_key(Event *event, Reply reply)
{
	static const char sql[] = "SELECT import_order($1, $2, $3, $4, $5)";
	const char *values[] = {KEY(event), NUMBER(event->request),
							MILLISECONDS(ttl_ms(event->key)), event->token};
	PGresult *result;

	offer_token(event);
	result = session_query(event, reply, sql, COUNTED(values));
	event->life = result != NULL ? number_at(result, 0) : 0;
	event->attempt = 1;
	record_call("import_key", event, result);
	return event->life != 0;
}
