/*
 * payments.c
 *		An HTTP payments service that honours the Idempotency-Key header.
 *
 * Usage: payments PORT
 *
 * It listens on loopback (port 0 is any), and connects as libpq's environment
 * says to a database that has payments.sql.  It keeps no state, so any number
 * of instances may share the database.  "make serve" runs it.
 *
 * The Client-Id header stands in for authentication.  In a real service the
 * scope must come from the caller's credentials, never from the caller's word.
 */
#include <arpa/inet.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include <microhttpd.h>
#include <pgidem.h>

#include "old_records.h"
#include "pool.h"
#include "reply.h"

#define MAX_CALLERS 1000
#define MAX_BODY 65536
#define MAX_CLIENT 255
#define PURGE_BATCH 1000
#define NAME_CHARACTERS                                                       \
	"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._@-"

#define PROBLEM(status, title, code, detail)                                  \
	{                                                                         \
		status, "{\"type\":\"" DOCUMENTATION "\",\"status\":" #status         \
				",\"title\":\"" title "\",\"code\":\"" code                   \
				"\",\"detail\":\"" detail "\"}\n"                             \
	}

static const pgidem_problem bad_client = PROBLEM(
	400, "Bad Request", "invalid_client",
	"Send one Client-Id header of 1 to 255 letters, digits or . _ @ - signs.");
static const pgidem_problem bad_json = PROBLEM(
	400, "Bad Request", "invalid_json",
	"The body must be JSON in UTF-8, nested up to 1000 levels, with no NUL.");
static const pgidem_problem not_found =
	PROBLEM(404, "Not Found", "no_such_path",
			"The paths are /payments and /payments/{id}.");
static const pgidem_problem bad_method =
	PROBLEM(405, "Method Not Allowed", "wrong_method",
			"Use POST /payments or GET /payments/{id}.");
static const pgidem_problem too_large =
	PROBLEM(413, "Content Too Large", "body_too_large",
			"The body must be at most 65536 bytes.");

static const char documentation[] =
	"Send each POST /payments with an Idempotency-Key of your own: 1 to 255\n"
	"printable ASCII characters, such as a UUIDv7. Until you have an answer,\n"
	"send it again with the same key and body. It is paid at most once.\n"
	"A key expires 24 hours after its answer, and would then pay again.\n\n"
	"400, 413  Mend the request. You may keep the key.\n"
	"402       Declined. To try again, use a new key.\n"
	"409, 503  Send it again after Retry-After seconds.\n"
	"410       It was answered, and that answer has been erased.\n"
	"422       The key belongs to another request.\n"
	"500       Keep the key for any retry.\n";

/* One HTTP request. */
typedef struct Request
{
	struct MHD_Connection *http;
	char *target; /* the path and the query, as they were sent */
	char *key_header;
	bool lacks_memory;
	int client_headers;
	char client[MAX_CLIENT + 1];
	size_t length; /* of all that was sent, even past MAX_BODY */
	char body[MAX_BODY + 1];
} Request;

/* Read a row of the SQL type "response". */
static pgidem_response
response_in(const PGresult *row)
{
	return (pgidem_response){.status =
								 (int) strtol(PQgetvalue(row, 0, 0), NULL, 10),
							 .json = PQgetvalue(row, 0, 1),
							 .body = PQgetvalue(row, 0, 2),
							 .body_length = PQgetlength(row, 0, 2)};
}

/* Log only the kind of error: the server's message might quote a request. */
static enum MHD_Result
report_error(Request *request, pgidem_error error, const char *cause)
{
	const pgidem_problem *problem = pgidem_error_problem(error);

	fprintf(stderr, "payments: %s %s\n", pgidem_error_name(error), cause);
	return refuse_with(request->http, problem,
					   problem->status == 503 ? "Retry-After" : NULL, "1");
}

/* Call a function of payments.sql for the request's client. */
static PGresult *
call(pgidem *db, const char *sql, const Request *request, const char *argument)
{
	const char *values[] = {request->client, argument};

	return PQexecParams(pgidem_conn(db), sql, 2, NULL, values, NULL, NULL, 0);
}

/* PostgreSQL's log would quote a body that its cast to jsonb refuses. */
static bool
has_json(const Request *request)
{
	json_t *parsed = json_loads(
		request->body, JSON_DECODE_ANY | JSON_DECODE_INT_AS_REAL, NULL);
	bool valid = parsed != NULL && strlen(request->body) == request->length;

	json_decref(parsed);
	return valid;
}

/*
 * The work, run only for the key's owner, in the claim's transaction.  The
 * server judges the status: it stores a 201 or a 402, and a 400 frees the key.
 */
static pgidem_verdict
create_payment(pgidem *db, pgidem_result *claim, void *arg)
{
	Request *request = arg;
	PGresult *row = NULL;
	pgidem_error error = PGIDEM_ERR_INVALID;
	pgidem_response response = problem_response(&bad_json);

	if (has_json(request))
	{
		row = call(db, "SELECT * FROM create_payment($1, $2)", request,
				   request->body);
		error = pgidem_check(db, row);
	}
	if (error == PGIDEM_OK)
		response = response_in(row);
	pgidem_respond(claim, &response);
	PQclear(row);

	return error == PGIDEM_OK || error == PGIDEM_ERR_INVALID ||
				   error == PGIDEM_ERR_LIMIT
			   ? PGIDEM_COMPLETE
			   : PGIDEM_ABORT;
}

static enum MHD_Result
post_payment(Request *request, pgidem *db)
{
	/* Any body is read as JSON here, whatever its Content-Type says. */
	pgidem_http_request http = {.scope = request->client,
								.key_header = request->key_header,
								.method = "POST",
								.target = request->target,
								.content_type = "application/json",
								.body = request->body,
								.body_length = request->length,
								.operation = "POST /payments",
								.documentation_url = DOCUMENTATION};
	pgidem_result *answer;
	pgidem_result *old = NULL;
	pgidem_error error =
		pgidem_run_http(db, &http, create_payment, request, &answer);
	enum MHD_Result sent;

	if (pgidem_result_outcome(answer) == PGIDEM_MISMATCH)
		error = find_old_record(db, &http, pgidem_result_key(answer), &old);

	if (error == PGIDEM_ERR_LIMIT)
		sent = refuse(request->http, pgidem_response_too_large_problem());
	else if (error != PGIDEM_OK)
		sent = report_error(request, error, pgidem_sqlstate(db));
	else if (old != NULL)
		sent = replay_old_record(request->http, old);
	else
		sent = reply_with_result(request->http, answer);
	pgidem_result_free(old);
	pgidem_result_free(answer);
	return sent;
}

static enum MHD_Result
get_payment(Request *request, pgidem *db, const char *id)
{
	PGresult *row =
		call(db, "SELECT * FROM read_payment($1, $2)", request, id);
	pgidem_error error = pgidem_check(db, row);
	enum MHD_Result sent;

	if (error == PGIDEM_OK)
		sent = reply(request->http, response_in(row));
	else if (error == PGIDEM_ERR_INVALID)
		sent = refuse(request->http, &not_found);
	else
		sent = report_error(request, error, pgidem_sqlstate(db));
	PQclear(row);
	return sent;
}

/* Join a header's repeats with commas.  False if memory is short. */
static bool
append(char **joined, const char *value)
{
	const char *comma = *joined ? "," : "";
	size_t length = *joined ? strlen(*joined) : 0;
	size_t room = strlen(value) + 2;
	char *longer = realloc(*joined, length + room);

	if (longer == NULL)
		return false;
	snprintf(longer + length, room, "%s%s", comma, value);
	*joined = longer;
	return true;
}

/* Take the key's header as it is, and the client if it is valid. */
static enum MHD_Result
note_header(void *arg, enum MHD_ValueKind kind, const char *name,
			const char *value)
{
	Request *request = arg;
	size_t length = strspn(value, NAME_CHARACTERS);

	(void) kind;
	if (strcasecmp(name, "Idempotency-Key") == 0)
		request->lacks_memory |= !append(&request->key_header, value);
	else if (strcasecmp(name, "Client-Id") == 0)
	{
		request->client_headers++;
		if (length <= MAX_CLIENT &&
			value[length + strspn(value + length, " \t")] == '\0')
			memcpy(request->client, value, length);
	}
	return MHD_YES;
}

static enum MHD_Result
route(Request *request, const char *method, const char *path)
{
	static const char item[] = "/payments/";
	bool posts = strcmp(path, "/payments") == 0 || strcmp(path, item) == 0;
	const char *allowed = posts ? "POST" : "GET";
	enum MHD_Result sent;
	pgidem *db;

	if (strcmp(path, DOCUMENTATION) == 0)
		return reply(
			request->http,
			(pgidem_response){.status = MHD_HTTP_OK,
							  .json = "{\"Content-Type\": \"text/plain\"}",
							  .body = documentation,
							  .body_length = strlen(documentation)});
	if (!posts && strncmp(path, item, strlen(item)) != 0)
		return refuse(request->http, &not_found);
	if (strcmp(method, allowed) != 0)
		return refuse_with(request->http, &bad_method, "Allow", allowed);
	if (request->length > MAX_BODY)
		return refuse(request->http, &too_large);

	MHD_get_connection_values(request->http, MHD_HEADER_KIND, note_header,
							  request);
	if (request->lacks_memory)
		return MHD_NO;
	if (request->client_headers != 1 || request->client[0] == '\0')
		return refuse(request->http, &bad_client);

	if ((db = pool_take()) == NULL)
		return report_error(request, PGIDEM_ERR_CONNECTION, "none is free");
	sent = posts ? post_payment(request, db)
				 : get_payment(request, db, path + strlen(item));
	pool_return(db);
	return sent;
}

/* Called first, with the target before libmicrohttpd takes it apart. */
static void *
new_request(void *unused, const char *target, struct MHD_Connection *http)
{
	Request *request = calloc(1, sizeof(Request));

	(void) unused;
	(void) http;
	if (request != NULL)
		request->target = strdup(target);
	return request;
}

/* Called with the headers, then with each piece of the body, then once more.
 */
static enum MHD_Result
receive(void *unused, struct MHD_Connection *http, const char *path,
		const char *method, const char *version, const char *data,
		size_t *size, void **state)
{
	Request *request = *state;
	const char *declared;

	(void) unused;
	(void) version;
	if (request == NULL || request->target == NULL)
		return MHD_NO;
	if (request->http == NULL)
	{
		request->http = http;
		declared = MHD_lookup_connection_value(http, MHD_HEADER_KIND,
											   "Content-Length");
		if (declared != NULL && strtoull(declared, NULL, 10) > MAX_BODY)
			return refuse(request->http, &too_large);
		return MHD_YES;
	}
	if (*size == 0)
		return route(request, method, path);

	/* A chunked body can be answered only at its end: hang up on a long one.
	 */
	if (request->length + *size <= MAX_BODY)
		memcpy(request->body + request->length, data, *size);
	request->length += *size;
	*size = 0;
	return request->length <= 16 * MAX_BODY ? MHD_YES : MHD_NO;
}

static void
forget(void *unused, struct MHD_Connection *http, void **state,
	   enum MHD_RequestTerminationCode why)
{
	Request *request = *state;

	(void) unused;
	(void) http;
	(void) why;
	if (request != NULL)
	{
		free(request->target);
		free(request->key_header);
	}
	free(request);
	*state = NULL;
}

/* Delete expired keys where the server has no worker.  Errors can wait. */
static void
purge(void)
{
	pgidem *db = pool_take();
	bool needed = false;
	int64_t purged = PURGE_BATCH;

	if (db == NULL)
		return;
	pgidem_needs_purging(db, &needed);
	while (needed && purged == PURGE_BATCH)
		pgidem_purge(db, PURGE_BATCH, &purged);
	pool_return(db);
}

int
main(int argc, char **argv)
{
	struct sockaddr_in address = {.sin_family = AF_INET};
	struct MHD_Daemon *server;
	char *end = NULL;
	long port = argc == 2 ? strtol(argv[1], &end, 10) : -1;
	sigset_t stop;

	if (port < 0 || port > 65535 || end == argv[1] || *end != '\0')
	{
		fputs("Usage: payments PORT, from 0 (any) to 65535\n", stderr);
		return 2;
	}
	address.sin_port = htons(port);
	address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);

	/* Block these first, so that the threads leave them to this one. */
	sigemptyset(&stop);
	sigaddset(&stop, SIGINT);
	sigaddset(&stop, SIGTERM);
	pthread_sigmask(SIG_BLOCK, &stop, NULL);

	/* With a thread for each, no caller waits behind another's connection. */
	/* clang-format off */
	server = MHD_start_daemon(
		MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_THREAD_PER_CONNECTION | MHD_USE_ITC,
		0, NULL, NULL, receive, NULL,
		MHD_OPTION_SOCK_ADDR, &address,
		MHD_OPTION_CONNECTION_LIMIT, MAX_CALLERS,
		MHD_OPTION_CONNECTION_TIMEOUT, 30,
		MHD_OPTION_URI_LOG_CALLBACK, new_request, NULL,
		MHD_OPTION_NOTIFY_COMPLETED, forget, NULL,
		MHD_OPTION_END);
	/* clang-format on */
	if (server == NULL)
	{
		fprintf(stderr, "payments: cannot listen on port %ld: is it in use?\n",
				port);
		return 1;
	}
	printf("Listening on http://127.0.0.1:%d\n",
		   MHD_get_daemon_info(server, MHD_DAEMON_INFO_BIND_PORT)->port);
	fflush(stdout);

	do
		purge();
	while (sigtimedwait(&stop, NULL, &(struct timespec){.tv_sec = 60}) < 0);
	MHD_stop_daemon(server);
	pool_close();
	return 0;
}
