/*
 * statements.c
 *		The hand-written SQL: all prepared, with binary parameters and results.
 */
#include <arpa/inet.h>
#include <string.h>

#include "driver.h"

#define MAX_PARAMETERS 5
#define LENGTH_OF(literal) (sizeof(literal) - 1)
#define KEY_LENGTH (PGIDEM_UUID_SIZE - 1)

static const int binary[MAX_PARAMETERS] = {1, 1, 1, 1, 1};

static const struct
{
	const char *name;
	const char *sql;
	int count;
	int lengths[MAX_PARAMETERS];
} statements[] = {
	[BEGIN] = {"begin", "BEGIN", 0, {0}},
	[COMMIT] = {"commit", "COMMIT", 0, {0}},
	[INSERT_PAYMENT] =
		{"payment",
		 "INSERT INTO bench.payments (cents, reference) VALUES ($1, $2)",
		 2,
		 {sizeof(uint32_t), KEY_LENGTH}},
	[BASELINE_CLAIM] = {"claim",
						"SELECT baseline.claim($1, $2, $3, $4)",
						4,
						{LENGTH_OF(SCOPE), KEY_LENGTH, PGIDEM_FINGERPRINT_SIZE,
						 LENGTH_OF(OPERATION)}},
	[BASELINE_COMPLETE] = {"complete",
						   "SELECT baseline.complete($1, $2, $3, $4, $5)",
						   5,
						   {LENGTH_OF(SCOPE), KEY_LENGTH, 16, sizeof(uint32_t),
							RESPONSE_SIZE}},
	[SELECT_RECORD] = {"record",
					   "SELECT fingerprint, status, body"
					   " FROM idempotency.idempotency_keys"
					   " WHERE scope = $1 AND key = $2",
					   2,
					   {LENGTH_OF(SCOPE), KEY_LENGTH}},
	[CALL_PAYMENT] = {"call", "SELECT bench.pay($1)", 1, {1 + REQUEST_SIZE}},
	[RUN_PAYMENT] = {"run",
					 "SELECT result, outcome"
					 " FROM idempotency.run($2, $3, $1, 'bench.pay', $4)",
					 4,
					 {1 + REQUEST_SIZE, LENGTH_OF(SCOPE), KEY_LENGTH,
					  LENGTH_OF(OPERATION)}},
};

static void
require(const Worker *worker, bool succeeded)
{
	if (!succeeded)
		errx(1, "%s", PQerrorMessage(worker->conn));
}

static PGresult *
checked(const Worker *worker, PGresult *result)
{
	ExecStatusType status = PQresultStatus(result);

	require(worker, status == PGRES_COMMAND_OK ||
						status == PGRES_PIPELINE_SYNC ||
						(status == PGRES_TUPLES_OK && PQntuples(result) == 1));
	return result;
}

/* Connects to the server that libpq's variables name. */
void
connect_worker(Worker *worker)
{
	worker->conn = PQconnectdb("application_name=driver");
	require(worker, PQstatus(worker->conn) == CONNECTION_OK);

	for (size_t i = 0; i < sizeof statements / sizeof *statements; i++)
		PQclear(checked(worker, PQprepare(worker->conn, statements[i].name,
										  statements[i].sql, 0, NULL)));

	if (!worker->load->flow->needs_library)
		return;
	worker->db = pgidem_new(worker->conn, 0);
	if (worker->db == NULL)
		errx(1, "out of memory");
}

/* Runs a statement, in a round trip of its own. */
PGresult *
execute(Worker *worker, Statement statement, const char *const *values)
{
	return checked(worker,
				   PQexecPrepared(worker->conn, statements[statement].name,
								  statements[statement].count, values,
								  statements[statement].lengths, binary, 1));
}

/* Holds a statement back for send_pair(). */
void
enqueue(Worker *worker, Statement statement, const char *const *values)
{
	require(worker, PQenterPipelineMode(worker->conn));
	require(worker,
			PQsendQueryPrepared(worker->conn, statements[statement].name,
								statements[statement].count, values,
								statements[statement].lengths, binary, 1));
}

static PGresult *
next_result(Worker *worker)
{
	PGresult *result = checked(worker, PQgetResult(worker->conn));

	require(worker, PQgetResult(worker->conn) == NULL);
	return result;
}

/* Runs two enqueued statements in one round trip; gives the second result. */
PGresult *
send_pair(Worker *worker)
{
	PGresult *second;

	require(worker, PQpipelineSync(worker->conn));
	PQclear(next_result(worker));
	second = next_result(worker);
	PQclear(checked(worker, PQgetResult(worker->conn)));
	require(worker, PQexitPipelineMode(worker->conn));
	return second;
}

/* Reads a binary integer. */
int
decode_integer(const char *bytes)
{
	uint32_t value;

	memcpy(&value, bytes, sizeof value);
	return (int) ntohl(value);
}

/* The business work, which is the same in every flow. */
void
insert_payment(Worker *worker, const Request *request)
{
	uint32_t cents = htonl(14999);
	const char *values[] = {(const char *) &cents, request->key};

	PQclear(execute(worker, INSERT_PAYMENT, values));
	if (worker->while_open != NULL)
		worker->while_open(worker->load);
}
