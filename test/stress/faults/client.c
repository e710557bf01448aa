/*
 * client.c
 *		An application that uses the API as documented, and has bad luck.
 */
#include "harness.h"

/* All clients work on the same few keys, which move on as calls are made. */
#define CALLS_PER_KEY 12
#define HOT_KEYS 8

static int
newest_key(void)
{
	return (int) (progress->calls / CALLS_PER_KEY) + HOT_KEYS;
}

/* Mostly a hot key; otherwise a late retry, of a recent key or of any. */
static int
choose_key(void)
{
	int newest = newest_key();
	int reach = one_in(4) ? (one_in(2) ? 300 : newest) : HOT_KEYS;

	return newest - random_below(reach < newest ? reach : newest);
}

static Reply
choose_reply(void)
{
	return one_in(100) ? REPLY_DROPPED : REPLY_READ;
}

static int
choose_wait(void)
{
	return one_in(30) ? 5 : 0;
}

static const char *
choose_ending(void)
{
	return one_in(8) ? (one_in(3) ? "failed" : "released") : "completed";
}

/* Act as the retry that replaces a slow owner, and leave its claim running. */
static void
replace_owner(const Event *owner)
{
	Event retry = {.key = owner->key, .request = owner->request};
	bool may_take_over = scope_of(owner->key) == SCOPE_LOOKUP;

	if (may_take_over)
		call_claim(&retry, REPLY_READ, 0);
	else
		call_recover(&retry);
	if (answered(&retry, "acquired"))
		record_as("grant", may_take_over ? "claim" : "recover", retry);
}

static void
sometimes_outlive_lease(const Event *owner)
{
	if (!one_in(100))
		return;
	record_tally("mishap", "lease outlived");
	sleep_ms(LEASE_MS + random_below(LEASE_MS));

	/* The other clients have mostly moved on to newer keys by now. */
	if (scope_of(owner->key) >= SCOPE_CHARGE && one_in(2))
		replace_owner(owner);
}

/*
 * End the transaction in which claim was acquired and finish was made, and
 * record what is then known.
 */
static void
end_transaction(Event claim, Event finish, const char *state)
{
	Event held = claim;
	Event end = claim;
	bool commit = !one_in(10);
	PGresult *result;

	sometimes_outlive_lease(&claim);
	result = session_query(&end, choose_reply(),
						   commit ? "COMMIT" : "ROLLBACK", 0, NULL);
	if (!commit)
		record_as("undo", state, finish);
	if (result == NULL)
	{
		record("command", &end);
		return;
	}
	PQclear(result);

	held.started = claim.ended;
	held.ended = end.started;
	record("hold", &held);
	if (!commit)
		return;
	claim.ended = finish.ended = end.ended;
	if (scope_of(claim.key) == SCOPE_ORDER)
		record_as("grant", "claim", claim);
	record_as("ack", state, finish);
}

static void
place_order(Event claim)
{
	const char *state = choose_ending();
	Event finish;

	call_claim(&claim, REPLY_READ, choose_wait());
	if (!answered(&claim, "acquired"))
		return;
	if (*state == 'c' && !insert_effect(claim))
		return;
	finish = claim;
	if (call_finish(&finish, state, REPLY_READ))
		end_transaction(claim, finish, state);
}

static void
consume_event(Event claim)
{
	call_first_time(&claim, choose_wait());
	if (!answered(&claim, "acquired"))
		return;
	random_uuid(claim.token);
	record_as("offer", "completed", claim);
	if (insert_effect(claim))
		end_transaction(claim, claim, "completed");
}

static void
in_transaction(void (*work)(Event), Event request)
{
	static const char *const begin[] = {
		"BEGIN", "BEGIN", "BEGIN ISOLATION LEVEL REPEATABLE READ",
		"BEGIN ISOLATION LEVEL SERIALIZABLE"};

	if (!session_command(begin[random_below(4)]))
		return;
	work(request);
	if (!session_is_idle())
		session_command("ROLLBACK");
}

static void
finish_outside(Event owner, const char *state)
{
	sometimes_outlive_lease(&owner);
	if (call_finish(&owner, state, choose_reply()))
		record_as("ack", state, owner);
}

/* Settle a key in doubt by asking the gateway what happened. */
static void
reconcile(Event claim)
{
	call_recover(&claim);
	if (!answered(&claim, "acquired"))
		return;
	record_as("grant", "recover", claim);
	finish_outside(claim, gateway_settle(&claim) ? "completed" : "released");
}

/* Do the outside work of a claim that is committed. */
static void
work_outside(Event owner)
{
	const char *state = choose_ending();
	char downstream_key[UUID_SIZE] = "";

	sometimes_outlive_lease(&owner);
	if (one_in(3) && !call_checkpoint(owner))
		return;
	for (int beats = one_in(4) ? random_below(8) : 0; beats > 0; beats--)
		if (!call_extend(owner))
			return;
	if (scope_of(owner.key) == SCOPE_LOOKUP &&
		!call_derive_key(owner, downstream_key))
		return;
	if (*state == 'c' && !gateway_charge(&owner, downstream_key))
		return;

	if (one_in(15))
		record_tally("mishap", "claim abandoned");
	else
		finish_outside(owner, state);
}

static void
call_outside(Event claim)
{
	bool own_token = one_in(2);

	if (own_token)
		random_uuid(claim.token);
	call_claim(&claim, choose_reply(), choose_wait());
	while (own_token && answered(&claim, "lost"))
		call_claim(&claim, REPLY_READ, 0);

	if (answered(&claim, "acquired"))
	{
		record_as("grant", "claim", claim);
		work_outside(claim);
	}
	else if (answered(&claim, "in_doubt") && one_in(2))
		reconcile(claim);
}

void
run_client(void)
{
	while (!progress->stop)
	{
		/* Now and then a key comes with another request. */
		Event request = {.key = choose_key(), .request = one_in(30)};

		if (one_in(6))
			call_verify(&request, "verify");
		else if (scope_of(request.key) == SCOPE_ORDER)
			in_transaction(place_order, request);
		else if (scope_of(request.key) == SCOPE_EVENT)
			in_transaction(consume_event, request);
		else
			call_outside(request);
	}
}

/* Ask about every key once more, so that no loss goes unobserved. */
void
sweep_keys(void)
{
	for (int key = newest_key(); key > 0; key--)
	{
		Event request = {.key = key};

		call_verify(&request, "sweep");
		request.request = 1;
		if (answered(&request, "mismatch"))
			call_verify(&request, "sweep");
	}
}
