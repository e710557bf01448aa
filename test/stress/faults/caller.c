/*
 * caller.c
 *		A caller of the web applications, which retries, sends duplicates and
 *		hangs up.  It is never killed, so its record of requests is complete.
 */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "web.h"

#define MAX_ATTEMPTS 8

/* One way to protect a payment.  web_check.sql says what each kind promises.
 */
typedef struct Route
{
	const char *kind;
	const char *path;
	const char *steps;
	bool may_fail; /* a 500 leaves the key free */
} Route;

typedef struct Request
{
	const Route *route;
	int key;
	int application;
	int payload; /* which of two bodies */
	int status;	 /* that the handler is to answer */
	bool withheld;
	const char *steps;
	long number;
	int64_t started;
	Connection *connection;
} Request;

static const Route routes[] = {
	{"transaction", "/json/transaction", "\"pool_pay\"", true},
	{"transaction", "/json/transaction", "\"pool_pay\"", true},
	{"transaction", "/json/transaction", "\"wait\",\"pool_pay\"", true},
	{"transaction", "/transaction", "\"pay\"", true},
	{"external", "/json/external", "\"pool_pay\"", false},
	{"begin", "/json/external", "\"begin\",\"pool_pay\"", false},
	{"takeover", "/takeover", "\"pool_pay\"", true},
};

/* The second set is for duplicates. */
static Connection connections[2][MAX_APPLICATIONS];

/* How long the last response took, in microseconds. */
static int latency = 1000;

static void
record_request(const Request *request, const char *outcome,
			   HttpResponse response)
{
	append_line("requests.tsv",
				"%ld\t%d\t%s\t%s\t%s\t%d\t%d\t%d\t%" PRId64 "\t%" PRId64
				"\t%s\t%d\t%d\t%.500s\n",
				request->number, request->key,
				application_name(request->application), request->route->kind,
				request->route->path, request->payload, request->status,
				request->withheld, request->started, now_us(), outcome,
				response.status, response.replayed,
				response.body != NULL ? response.body : "");
}

/* Send all but the last "omitted" bytes.  Returns whether that worked. */
static bool
send_request(Request *request, int slot, int omitted)
{
	char body[64];
	char text[1024];
	int length;

	request->number = ++progress->numbers;
	snprintf(body, sizeof(body), "{\"text\": \"%d/%d\"}", request->key,
			 request->payload);
	length = snprintf(
		text, sizeof(text),
		"POST %s HTTP/1.1\r\nHost: 127.0.0.1\r\n"
		"Client-Id: " CUSTOMER_FORMAT "\r\nIdempotency-Key: " KEY_FORMAT "\r\n"
		"Test-Plan: {\"tag\":\"%ld\",\"steps\":[%s%s],\"status\":%d,"
		"\"headers\":[],\"hex\":null,\"repeat\":1,\"answer\":\"once\"}\r\n"
		"Content-Type: application/json\r\nContent-Length: %zu\r\n\r\n%s",
		request->route->path, request->key / KEYS_PER_CUSTOMER, request->key,
		request->number, request->steps,
		request->withheld ? ",\"withhold\"" : "", request->status,
		strlen(body), body);

	request->connection = &connections[slot][request->application];
	request->started = now_us();
	if (!http_send(request->connection, progress->ports[request->application],
				   text, length - omitted))
		return false;
	progress->requests++;
	return true;
}

/* Returns whether the key has a final response. */
static bool
receive_response(const Request *request)
{
	static const char *const codes[] = {
		"in_progress", "in_doubt",		  "mismatch",	   "erased",
		"try_again",   "outcome_unknown", "internal_error"};
	HttpResponse response = http_receive(request->connection);
	bool is_final = response.status == 201 || response.status == 402;
	const char *outcome = response.status != 0 ? "answered"
						  : response.timed_out ? "timed out"
											   : "lost";

	for (size_t i = 0; i < sizeof(codes) / sizeof(*codes); i++)
		if (response.status != 0 && strstr(response.body, codes[i]) != NULL)
			outcome = codes[i];
	if (is_final)
		latency = (int) (now_us() - request->started) % 100000 + 1;
	else
		response.body = NULL;
	record_request(request, outcome, response);

	if (response.status == 0 || response.status == 503)
		sleep_ms(100);
	else if (response.status == 409)
		sleep_ms(10);
	return is_final || response.status == 410 || response.status == 422;
}

/* Leave at any moment of a usual request, or before its body is complete. */
static void
hang_up(Request request)
{
	if (!send_request(&request, 1, one_in(10) ? 1 + random_below(10) : 0))
		return;
	usleep(random_below(latency));
	http_close(request.connection);
	record_request(&request, "hung up", (HttpResponse){0});
}

/* Send it, perhaps with a duplicate.  Returns whether the answer is final. */
static bool
attempt(Request request)
{
	Request duplicate = request;
	bool sent = send_request(&request, 0, 0);
	bool duplicated;
	bool is_final;

	if (one_in(4))
		duplicate.application = random_below(count_applications());
	duplicate.payload = one_in(10);
	duplicated = one_in(8) && send_request(&duplicate, 1, 0);

	is_final = sent && receive_response(&request);
	if (duplicated)
		receive_response(&duplicate);
	if (!sent)
		sleep_ms(50);
	return is_final;
}

/* The same request, with a handler that answers as if it had not been done. */
static Request
refused(Request request)
{
	bool fails = request.route->may_fail && !one_in(3);

	request.status = fails ? 500 : 429;
	request.steps = fails ? request.steps : "";
	request.withheld = false;
	return request;
}

static void
pay(int application)
{
	const Route *route =
		&routes[random_below(sizeof(routes) / sizeof(*routes))];
	Request request = {.route = route,
					   .key = ++progress->newest_web_key,
					   .application = application,
					   .status = one_in(10) ? 402 : 201,
					   .withheld = one_in(50),
					   .steps = route->steps};

	if (one_in(6))
		attempt(refused(request));
	if (one_in(4))
		hang_up(request);
	for (int i = 0; i < MAX_ATTEMPTS && !attempt(request); i++)
		if (one_in(4))
			request.application = random_below(count_applications());

	/* Act as if the response had been lost. */
	for (int retries = random_below(3); retries > 0; retries--)
	{
		if (one_in(8))
			request.application = random_below(count_applications());
		request.payload = one_in(10);
		attempt(request);
	}
}

/* Each caller has one application, and goes to the others now and then. */
void
run_caller(void)
{
	int application = application_of_caller(progress->callers++);

	while (!progress->stop)
		if (progress->ports[application] != 0)
			pay(application);
		else
			sleep_ms(50);
}
