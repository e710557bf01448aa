/*
 * check.c
 *		pgidem check: the trials that a protected route must pass.
 *
 * The route is a black box whose effect is new rows in one table.  A first
 * request shows how many, and each trial must then add that many or none.
 */
#include <stdlib.h>
#include <string.h>

#include "check.h"

#define MAX_KEYS 4

static const char *table;
static const char *body;

static const char *keys[MAX_KEYS]; /* those that we made; [0] is the first's */
static int key_count;
static Exchange *first;
static long long effect; /* the rows that one request adds */
static bool uses_ours;	 /* the first key reached idempotency_keys */

static const char *
new_key(void)
{
	return keys[key_count++] = random_key();
}

static Exchange *
ask(const char *key, const char *payload)
{
	return await_answer(start_request(key, payload));
}

/* The rows that are new since the last call. */
static long long
rows_added(void)
{
	static long long seen;
	long long before = seen;

	seen = count_rows();
	return seen - before;
}

static const char *
rows(long long count)
{
	return count == 0 ? "no row" : counted(count, "row");
}

static bool
succeeded(const Exchange *exchange)
{
	return exchange->status >= 200 && exchange->status < 400;
}

static bool
was_refused(const Exchange *exchange)
{
	return exchange->status >= 400 && exchange->status < 500;
}

static bool
was_put_off(const Exchange *exchange)
{
	return exchange->status == 409 || exchange->status == 425 ||
		   exchange->status == 429;
}

static bool
is_same(const Exchange *a, const Exchange *b)
{
	return a->status == b->status && a->digest == b->digest;
}

/* Retries as a caller would: after a failure, and if patient, after a 409. */
static Exchange *
retry(const char *key, bool patient)
{
	double deadline = now() + timeout_seconds();
	double pause = 0.05;

	for (;;)
	{
		Exchange *answer = ask(key, body);

		if (now() + pause > deadline || succeeded(answer) ||
			(was_refused(answer) && !(patient && was_put_off(answer))))
			return answer;
		let_requests_run(pause);
		if (pause < 1)
			pause *= 2;
	}
}

/* cause is NULL for a trial that passed. */
static void
judge(const char *name, const char *seen, const char *cause)
{
	report(cause ? FAILED : PASSED, name, seen,
		   cause ? format("Likely cause: %s", cause) : NULL);
}

/* Learns what the route does.  Without that, nothing can be tried. */
static void
send_first_request(const char *route)
{
	rows_added();
	first = ask(new_key(), body);
	effect = rows_added();
	uses_ours = stored(keys[0], "true") != NULL;

	if (first->status == 0)
		quit(TROUBLE, "%s gave %s", route, answer_to(first));
	if (!succeeded(first))
		quit(TROUBLE,
			 "%s answered %ld, and check needs a request that succeeds: %s",
			 route, first->status,
			 first->status == 401 || first->status == 403
				 ? "give its credentials with -H"
				 : "look at the URL, --data and -H");
	if (effect <= 0)
		quit(
			TROUBLE, "%s answered %ld, but added no row to %s: %s", route,
			first->status, table,
			first->status >= 300
				? "check follows no redirect, so give the final URL"
				: "name a table that it inserts into, in the database that it uses");
}

static void
try_lost_response(void)
{
	Exchange *again = retry(keys[0], true);
	long long added = rows_added();
	const char *cause = NULL;

	if (added != 0)
		cause =
			"the route ignores the key, or the middleware does not cover it.";
	else if (!is_same(first, again))
		cause =
			"the key is remembered, but its response is not stored and replayed.";
	judge(
		"lost response",
		format(
			"The request got %ld and added %s. Its retry got %s%s and added %s.",
			first->status, rows(effect), answer_to(again),
			is_same(first, again)			 ? " with the same body"
			: first->status == again->status ? " with another body"
											 : "",
			rows(added)),
		cause);
}

/* The body with other numbers and one more member; NULL unless an object. */
static const char *
varied_body(void)
{
	PGresult *row;
	const char *varied;

	if (!is_valid_as("jsonb", body))
		return NULL;
	row = try_query(
		"SELECT coalesce(jsonb_object_agg(key, CASE jsonb_typeof(value) WHEN 'number'"
		"       THEN to_jsonb(value::numeric + 1) ELSE value END), '{}') || '{\"pgidem_check\": true}'"
		"  FROM jsonb_each($1::jsonb)",
		WITH(body));
	varied = value_in(row, 0, 0);
	PQclear(row);
	return varied;
}

static void
try_other_payload(const char *given)
{
	const char *name = "other payload";
	const char *other = given ? given : varied_body();
	Exchange *answer;
	long long added;
	const char *seen;

	if (other == NULL)
	{
		report(UNKNOWN, name,
			   "--data is not a JSON object, which check could vary.",
			   "Give a second valid body with --other-data.");
		return;
	}
	answer = ask(keys[0], other);
	added = rows_added();
	seen = format("The same key with another body got %s and added %s.",
				  answer_to(answer), rows(added));

	if (added != 0)
		judge(name, seen,
			  "the route ignores the key, or makes the body a part of it.");
	else if (!was_refused(answer))
		judge(
			name, seen,
			"the route does not compare a fingerprint of the request. It should answer 422.");
	else if (given == NULL && answer->status != 422 && answer->status != 409)
		report(
			UNKNOWN, name, seen,
			"The route may have found that body invalid. Give a valid one with --other-data.");
	else
		judge(name, seen, NULL);
}

static void
try_missing_key(void)
{
	Exchange *answer = ask(NULL, body);
	long long added = rows_added();

	judge(
		"missing key",
		format("A request without a key got %s and added %s.",
			   answer_to(answer), rows(added)),
		added == 0 && was_refused(answer)
			? NULL
			: "the key is optional, so a caller that forgets it has no protection. It should get 400.");
}

/* False, and reported, if the request could not be stopped at its write. */
static bool
park_for(const char *name, const char *key, Parked *parked)
{
	const char *trouble;

	rows_added();
	trouble = park(key, body, uses_ours, parked);
	if (trouble != NULL)
		report(
			UNKNOWN, name, trouble,
			"Stop other traffic to the table. If a value in --data must be unique, put {{key}} in it.");
	return trouble == NULL;
}

static void
report_custody(Custody custody)
{
	static const struct
	{
		Verdict verdict;
		const char *seen;
		const char *advice;
	} findings[] = {
		[WITH_WRITE] =
			{PASSED,
			 "The write is in the transaction that holds the key (mode transaction)."},
		[COMMITTED] =
			{PASSED, "The key is committed before the write (mode external)."},
		[TAKEOVER] =
			{PASSED,
			 "The key is committed before the write (mode external, with takeover)."},
		[OTHER_TRANSACTION] =
			{FAILED,
			 "One transaction holds the key, and another makes the write. A crash between their commits repeats it.",
			 "Likely cause: the handler uses a second pool or connection. Use the one that the middleware was given."},
		[NOT_TAKEN] =
			{UNKNOWN,
			 "The key is not taken before the write. Unless they commit together, a crash between them repeats it.",
			 "Claim the key first, in the transaction that makes the write."},
		[UNSEEN] =
			{SKIPPED,
			 "The writing transaction holds no key, and none is in idempotency_keys."},
		[UNPROVEN] =
			{UNKNOWN,
			 "The key is not in idempotency_keys, and the duplicate did not wait for the writing transaction.",
			 "See that the key and the write share a connection, and that the service can run two requests at once."},
	};

	report(findings[custody].verdict, "key and write", findings[custody].seen,
		   findings[custody].advice);
}

static bool
try_two_at_once(void)
{
	const char *name = "two at once";
	const char *key = new_key();
	const char *cause = NULL;
	Parked parked;
	Exchange *twin;
	long long added;
	double until;
	bool met = false;

	if (!park_for(name, key, &parked))
		return false;

	/* A route may also make the duplicate wait, where we cannot see it. */
	twin = start_request(key, body);
	until = now() + timeout_seconds() / 4.0;
	while (twin->curl != NULL && now() < until && !met)
	{
		let_requests_run(0.01);
		met = another_is_waiting(&parked);
	}

	/* What this transaction has written need not be the key. */
	if (!uses_ours && parked.custody == WITH_WRITE && twin->curl != NULL &&
		!met)
		parked.custody = UNPROVEN;
	unlock_table();
	await_answer(parked.request);
	await_answer(twin);
	added = rows_added();

	if (added > effect)
		cause =
			"the route looks the key up and records it later, so both found it new. Claim it first.";
	else if (added < effect || !succeeded(parked.request))
		cause =
			"the duplicate disturbed the first request, or that did not survive a short wait.";
	else if (!was_put_off(twin) && twin->status != 503 &&
			 !is_same(twin, parked.request))
		cause =
			"the duplicate is not recognised. It should get 409, or wait and get the first answer.";
	report_custody(parked.custody);
	judge(
		name,
		format(
			"The first got %s, and a duplicate sent meanwhile got %s. They added %s.",
			answer_to(parked.request), answer_to(twin), rows(added)),
		cause);
	return true;
}

static bool
try_timeout(void)
{
	const char *name = "timeout";
	const char *key = new_key();
	const char *cause = NULL;
	Parked parked;
	Exchange *again;
	long long added;

	if (!park_for(name, key, &parked))
		return false;
	hang_up(parked.request, "we hung up");
	let_requests_run(0.1); /* for the service to notice, if it looks */
	unlock_table();
	again = retry(key, true);
	added = rows_added();

	if (added > effect)
		cause =
			"the work goes on when its caller has gone, but the key is not kept.";
	else if (added < effect || !succeeded(again))
		cause =
			"when its caller has gone, the route neither stores its response nor frees the key.";
	judge(
		name,
		format(
			"The caller hung up during the write, and its retry got %s. They added %s.",
			answer_to(again), rows(added)),
		cause);
	return true;
}

/* What is wrong after a crash, or NULL.  "late" rows came from the retry. */
static const char *
cause_after_crash(const Parked *parked, const Exchange *again, long long early,
				  long long late)
{
	bool may_run_again =
		parked->custody != COMMITTED && parked->custody != UNSEEN;
	bool must_run_again = may_run_again && parked->custody != TAKEOVER;
	long long added = early + late;

	if (added > effect || (added > 0 && added < effect))
		return "some writes are committed apart from the key.";
	if ((succeeded(parked->request) && early == 0) ||
		(succeeded(again) && added == 0))
		return "the route reports success although its write failed.";
	if (late > 0 && !may_run_again)
		return "the key is not in the write's transaction, yet it was free after a failure "
			   "whose effect the route cannot know.";
	if (again->status == 0)
		return "the service ends when it loses a database connection.";
	if (must_run_again && !succeeded(again))
		return "the failure is stored, or the key outlives its transaction.";
	return NULL;
}

static void
try_crash(void)
{
	const char *name = "crash";
	const char *key = new_key();
	Parked parked;
	Exchange *again;
	long long early;
	long long late;
	bool killed;

	if (!park_for(name, key, &parked))
		return;
	killed = parked.may_terminate && terminate(&parked);
	unlock_table();
	await_answer(parked.request);

	if (!parked.may_terminate)
		report(
			UNKNOWN, name, "This role may not end the service's connection.",
			"Connect as the service's role, as a member of pg_signal_backend, or as a superuser.");
	else if (!killed)
		report(
			UNKNOWN, name,
			"It is not certain which connection is the request's, so none was ended.",
			"Stop other traffic to the table.");
	if (!killed)
		return;

	early = rows_added();
	again = retry(key,
				  parked.custody == WITH_WRITE || parked.custody == NOT_TAKEN);
	late = rows_added();
	judge(
		name,
		format(
			"With its connection killed, the request got %s, and its retry got %s. They added %s.",
			answer_to(parked.request), answer_to(again), rows(early + late)),
		cause_after_crash(&parked, again, early, late));
}

static void
report_expiry(void)
{
	const char *ttl = stored(
		keys[0], "extract(epoch FROM expires_at - lease_until)::bigint");
	long long seconds = ttl ? strtoll(ttl, NULL, 10) : 0;

	if (ttl == NULL)
		report(
			SKIPPED, "expiry",
			"The key is not in idempotency_keys, so its lifetime is not known.",
			NULL);
	else
		report(
			PASSED, "expiry",
			format(
				"The key is kept for %s. A retry that comes later runs again.",
				seconds >= 3 * 86400  ? counted(seconds / 86400, "day")
				: seconds >= 3 * 3600 ? counted(seconds / 3600, "hour")
				: seconds >= 3 * 60	  ? counted(seconds / 60, "minute")
									  : counted(seconds, "second")),
			NULL);
}

static void
report_keys_in_doubt(void)
{
	for (int i = 0; i < key_count; i++)
	{
		const char *scope = stored(
			keys[i],
			"CASE WHEN state = 'processing' AND NOT takeover THEN scope END");

		if (scope != NULL)
			report(NOTED, "left in doubt",
				   format("Key %s will be in doubt when its lease ends.",
						  keys[i]),
				   format("Then close it with: %s",
						  key_command("settle --done", scope, keys[i])));
	}
}

ExitStatus
run_check(char **operands)
{
	const char *route = prepare_requests(operands[0]);
	const char *other_body = body_option(OPT_OTHER_DATA);

	body = body_option(OPT_DATA);
	if (option(OPT_TABLE) == NULL || body == NULL)
		quit(
			TROUBLE,
			"check needs --table, where the route adds rows, and --data, a body that it accepts");
	if (other_body != NULL && strcmp(other_body, body) == 0)
		quit(TROUBLE, "--other-data must differ from --data");
	table = prepare_table(option(OPT_TABLE));
	confirm(
		"This sends real requests to %s, locks %s in database \"%s\", and kills one of the "
		"service's connections. It is not for production.",
		route, table, PQdb(pgidem_conn(database())));

	send_first_request(route);
	try_lost_response();
	try_other_payload(other_body);
	try_missing_key();
	if (try_two_at_once() && try_timeout())
		try_crash();
	report_expiry();
	report_keys_in_doubt();
	return end_report(format("%s is protected.", route));
}
