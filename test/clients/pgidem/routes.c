/*
 * routes.c
 *		Routes for pgidem check: some that are right, and the usual mistakes.
 *
 * Each adds a row to the table "effects".  It prints its URL when it listens.
 */
#include <arpa/inet.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <microhttpd.h>
#include <pgidem.h>

#define WRITE "INSERT INTO effects DEFAULT VALUES"

typedef struct Request
{
	const char *path;
	const char *key;
	char body[1024];
	PGconn *conn;
	PGconn *second; /* "another pool" */
	pgidem *db;
} Request;

static bool
is_at(const Request *request, const char *path)
{
	return strcmp(request->path, path) == 0;
}

/* The number of rows that it changed or found, or -1 for an error. */
static long
execute(PGconn *conn, const char *sql, const Request *request)
{
	const char *values[] = {request->key, request->body};
	int count = strstr(sql, "$2") ? 2 : 0;
	PGresult *result =
		PQexecParams(conn, sql, count, NULL, values, NULL, NULL, 0);
	long rows = PQresultStatus(result) == PGRES_FATAL_ERROR
					? -1
					: strtol(PQcmdTuples(result), NULL, 10);

	PQclear(result);
	return rows;
}

static int
write_effect(PGconn *conn, const Request *request)
{
	return execute(conn, WRITE, request) == 1 ? 201 : 500;
}

/* At the fourth key, which is the one to be killed, a stranger writes first.
 */
static void
let_stranger_in(const Request *request)
{
	static int keys;

	if (++keys % 4 == 0)
		PQsendQuery(request->second, "SELECT pg_advisory_xact_lock(1);" WRITE);
	usleep(300000);
	if (is_at(request, "/stranger/in-the-way"))
		execute(request->conn, "SELECT pg_advisory_xact_lock(1)", request);
}

static pgidem_verdict
work(pgidem *db, pgidem_result *claim, void *arg)
{
	Request *request = arg;
	PGconn *conn =
		is_at(request, "/second-pool") ? request->second : pgidem_conn(db);

	if (is_at(request, "/unique"))
		execute(conn, "INSERT INTO own_keys VALUES ($2, $1)", request);
	if (strstr(request->path, "/stranger") != NULL)
		let_stranger_in(request);
	pgidem_respond(claim,
				   &(pgidem_response){.status = write_effect(conn, request)});
	return PGIDEM_COMPLETE;
}

static pgidem_http_request
http_request(const Request *request)
{
	return (pgidem_http_request){
		.scope = "shop",
		.key_header = request->key,
		.method = "POST",
		.target = request->path,
		.body = request->body,
		.body_length =
			is_at(request, "/no-fingerprint") ? 0 : strlen(request->body),
		.wait_ms = is_at(request, "/waits") ? 60000 : 0,
		.takeover = is_at(request, "/external/takeover")};
}

static int
in_transaction(Request *request)
{
	pgidem_http_request http = http_request(request);
	pgidem_result *answer;
	int status;

	if (request->key == NULL && is_at(request, "/optional-key"))
		return write_effect(request->conn, request);
	if (pgidem_run_http(request->db, &http, work, request, &answer) !=
		PGIDEM_OK)
		return 503;
	status = pgidem_result_status(answer);
	if (pgidem_result_outcome(answer) == PGIDEM_REPLAY &&
		is_at(request, "/no-replay"))
		status = 200;
	pgidem_result_free(answer);
	return status;
}

static int
external(Request *request)
{
	pgidem_http_request http = http_request(request);
	unsigned flags = PGIDEM_HTTP_EXTERNAL;
	pgidem_result *answer;
	int status;

	pgidem_http_begin(request->db, &http, &answer);
	status = pgidem_result_status(answer);
	if (pgidem_result_token(answer) != NULL)
	{
		status = write_effect(request->second, request);
		if (status == 500 && is_at(request, "/external/releases"))
			flags |= PGIDEM_HTTP_RELEASE;
		if (is_at(request, "/external/hides-errors"))
			status = 201;
		pgidem_http_finish(request->db, http.scope, request->key,
						   pgidem_result_token(answer),
						   &(pgidem_response){.status = status}, flags, NULL);
	}
	pgidem_result_free(answer);
	return status;
}

static int
look_then_insert(Request *request)
{
	pgidem_request key = {
		.scope = "shop", .key = request->key, .json = request->body};
	pgidem_result *seen;
	pgidem_outcome outcome;

	pgidem_verify(request->db, &key, &seen);
	outcome = pgidem_result_outcome(seen);
	pgidem_result_free(seen);
	if (outcome != PGIDEM_AVAILABLE)
		return outcome == PGIDEM_REPLAY ? 201 : 422;
	if (write_effect(request->conn, request) != 201)
		return 500;
	pgidem_first_time(request->db, &key, NULL);
	return 201;
}

/* The same in a service with one worker, where no two requests can race. */
static int
in_turn(Request *request)
{
	static pthread_mutex_t worker = PTHREAD_MUTEX_INITIALIZER;
	int status;

	pthread_mutex_lock(&worker);
	status = look_then_insert(request);
	pthread_mutex_unlock(&worker);
	return status;
}

/* A service that keeps its keys in a table of its own. */
static int
own_table(Request *request)
{
	PGconn *conn = request->conn;
	int status;

	execute(conn, "BEGIN", request);
	if (is_at(request, "/own-table/second-transaction"))
		PQclear(PQexec(request->second, "BEGIN; SELECT txid_current()"));
	if (execute(conn,
				"INSERT INTO own_keys VALUES ($1, $2) ON CONFLICT DO NOTHING",
				request) == 1)
		status = write_effect(
			is_at(request, "/own-table") ? conn : request->second, request);
	else if (execute(conn, "SELECT FROM own_keys WHERE (key, body) = ($1, $2)",
					 request) == 1)
		status = 201;
	else
		status = 422;
	if (PQtransactionStatus(request->second) == PQTRANS_INTRANS)
		execute(request->second, "COMMIT", request);
	execute(conn, status == 201 ? "COMMIT" : "ROLLBACK", request);
	return status;
}

static int
route(Request *request)
{
	if (is_at(request, "/redirect"))
		return 307;
	if (is_at(request, "/hangs"))
		pause();
	if (is_at(request, "/unprotected"))
		return write_effect(request->conn, request);
	if (is_at(request, "/look-then-insert/in-turn"))
		return request->key ? in_turn(request) : 400;
	if (is_at(request, "/look-then-insert"))
		return request->key ? look_then_insert(request) : 400;
	if (strstr(request->path, "/own-table") != NULL)
		return request->key ? own_table(request) : 400;
	return strstr(request->path, "/external") ? external(request)
											  : in_transaction(request);
}

static enum MHD_Result
receive(void *unused, struct MHD_Connection *http, const char *path,
		const char *method, const char *version, const char *data,
		size_t *size, void **state)
{
	Request *request = *state;
	struct MHD_Response *response;
	enum MHD_Result sent;

	if (request == NULL)
		return (*state = calloc(1, sizeof(Request))) ? MHD_YES : MHD_NO;
	if (*size > 0)
	{
		size_t length = strlen(request->body);

		snprintf(request->body + length, sizeof(request->body) - length,
				 "%.*s", (int) *size, data);
		*size = 0;
		return MHD_YES;
	}

	request->path = path;
	request->key = MHD_lookup_connection_value(
		http, MHD_HEADER_KIND,
		strcmp(method, "PUT") == 0 ? "X-Request-Key" : "Idempotency-Key");
	request->conn = PQconnectdb("");
	request->second = PQconnectdb("");
	request->db = pgidem_new(request->conn, 0);
	response =
		MHD_create_response_from_buffer(0, NULL, MHD_RESPMEM_PERSISTENT);
	MHD_add_response_header(response, "Location", "/transaction");
	sent = MHD_queue_response(http, route(request), response);

	MHD_destroy_response(response);
	pgidem_free(request->db);
	PQfinish(request->conn);
	PQfinish(request->second);
	free(request);
	return sent;
}

int
main(void)
{
	struct sockaddr_in address = {.sin_family = AF_INET,
								  .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
	struct MHD_Daemon *server = MHD_start_daemon(
		MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_THREAD_PER_CONNECTION, 0, NULL,
		NULL, receive, NULL, MHD_OPTION_SOCK_ADDR, &address, MHD_OPTION_END);

	if (server == NULL)
		return 1;
	printf("http://127.0.0.1:%d\n",
		   MHD_get_daemon_info(server, MHD_DAEMON_INFO_BIND_PORT)->port);
	fflush(stdout);
	return pause();
}
