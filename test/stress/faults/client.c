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

/* What a transaction has acquired, and how it has finished that. */
typedef struct Holding
{
	Event claim;
	Event finish;
} Holding;

/* End the transaction, and record what is then known. */
static void
end_transaction(Holding *holdings, int count, const char *state)
{
	Event end = holdings[0].claim;
	bool commit = !one_in(10);
	PGresult *result;

	sometimes_outlive_lease(&end);
	result = session_query(&end, choose_reply(),
						   commit ? "COMMIT" : "ROLLBACK", 0, NULL);
	if (result == NULL)
		record("command", &end);

	for (Holding *each = holdings; each < holdings + count; each++)
	{
		Event held = each->claim;

		if (!commit)
			record_as("undo", state, each->finish);
		if (result == NULL)
			continue;

		held.started = each->claim.ended;
		held.ended = end.started;
		record("hold", &held);
		if (!commit)
			continue;
		each->claim.ended = each->finish.ended = end.ended;
		if (scope_of(held.key) == SCOPE_ORDER)
			record_as("grant", "claim", each->claim);
		record_as("ack", state, each->finish);
	}
	PQclear(result);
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
		end_transaction(&(Holding){claim, finish}, 1, state);
}

static void
run_order(Event order)
{
	bool alone = session_is_idle();

	call_run(&order, alone ? choose_reply() : REPLY_READ, choose_wait());
	if (!answered(&order, "acquired"))
		return;
	if (alone)
	{
		record_as("grant", "claim", order);
		record_as("ack", "completed", order);
	}
	else
		end_transaction(&(Holding){order, order}, 1, "completed");
}

/* Do the work of those events that were new, and end the transaction. */
static void
handle_events(Event *events, int count)
{
	Holding holdings[BATCH_KEYS];
	int held = 0;

	for (Event *event = events; event < events + count; event++)
	{
		if (!answered(event, "acquired"))
			continue;
		random_uuid(event->token);
		record_as("offer", "completed", *event);
		if (!insert_effect(*event))
			return;
		holdings[held++] = (Holding){*event, *event};
	}
	if (held > 0)
		end_transaction(holdings, held, "completed");
}

static void
consume_event(Event event)
{
	call_first_time(&event, choose_wait());
	handle_events(&event, 1);
}

/* Neighbours that share a scope and a ttl, in either order. */
static void
consume_batch(Event first)
{
	Event events[BATCH_KEYS];
	int step = one_in(2) && first.key > 100 ? -2 * SCOPES : 2 * SCOPES;

	for (int i = 0; i < BATCH_KEYS; i++)
		events[i] =
			(Event){.key = first.key + i * step, .request = first.request};
	if (call_first_time_batch(events, choose_wait()))
		handle_events(events, BATCH_KEYS);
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

/* Settle a recovered key by asking the gateway what happened. */
static void
reconcile(Event claim)
{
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
	{
		call_recover(&claim);
		if (answered(&claim, "acquired"))
			reconcile(claim);
	}
}

/* The driver's work inserts the effect, and a throw must undo it. */
static void
order_through_package(Event claim)
{
	const char *state = choose_ending();
	Event finish;
	Event held;

	if (!package_call("once", &claim, choose_wait(), NULL))
		return;
	sometimes_outlive_lease(&claim);
	finish = held = claim;
	if (*state == 'r')
	{
		package_finish(&finish, "thrown");
		record_as("undo", "thrown", finish);
	}
	else if (package_finish(&finish, state))
	{
		held.started = claim.ended;
		held.ended = finish.started;
		record("hold", &held);
		claim.ended = finish.ended;
		record_as("grant", "claim", claim);
		record_as("ack", state, finish);
	}
}

static void
call_through_package(Event owner)
{
	const char *state = choose_ending();
	char downstream_key[UUID_SIZE] = "";

	if (!package_call("once_external", &owner, choose_wait(),
					  scope_of(owner.key) == SCOPE_LOOKUP ? downstream_key
														  : NULL))
		return;
	record_as("grant", "claim", owner);
	sometimes_outlive_lease(&owner);
	if ((*state == 'c' && !gateway_charge(&owner, downstream_key)) ||
		one_in(15))
		package_finish(&owner, "thrown");
	else if (package_finish(&owner, state))
		record_as("ack", state, owner);
}

/* Now and then make one of the rarer calls; returns whether it did. */
static bool
try_rare_call(Event request)
{
	Scope scope = scope_of(request.key);

	if (one_in(40))
		call_forget(request);
	else if (scope == SCOPE_CHARGE && one_in(100))
	{
		if (call_recover_next(&request))
			reconcile(request);
	}
	else if (scope == SCOPE_EVENT && one_in(4))
		in_transaction(consume_batch, request);
	else if (scope == SCOPE_ORDER && one_in(10))
	{
		if (call_import_key(&request, choose_reply()))
			record_as("ack", "completed", request);
	}
	else if (scope == SCOPE_ORDER && one_in(3))
	{
		if (one_in(2))
			in_transaction(run_order, request);
		else
			run_order(request);
	}
	else
		return false;
	return true;
}

void
run_client(void)
{
	while (!progress->stop)
	{
		/* Now and then a key comes with another request. */
		Event request = {.key = choose_key(), .request = one_in(30)};

		/* The packages need this release of the database. */
		bool packaged = has_driver() && progress->updated;

		if (progress->calls >= progress->calls_due)
			sleep_ms(5 + random_below(20));
		else if (packaged && scope_of(request.key) == SCOPE_ORDER)
			order_through_package(request);
		else if (packaged && scope_of(request.key) >= SCOPE_CHARGE)
			call_through_package(request);
		else if (try_rare_call(request))
			continue;
		else if (one_in(6))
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
	for (int key = newest_key() + 2 * SCOPES * BATCH_KEYS; key > 0; key--)
	{
		Event request = {.key = key};

		call_verify(&request, "sweep");
		request.request = 1;
		if (answered(&request, "mismatch"))
			call_verify(&request, "sweep");
	}
}
