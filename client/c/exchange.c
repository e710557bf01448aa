/*
 * exchange.c
 *		One round trip to the server.
 *
 * An exchange is a pipeline of one or two calls, with whatever must be
 * prepared for them, and a single Sync.  After an error the server skips
 * everything up to the Sync: that is what keeps a COMMIT from going through
 * when the call before it failed.
 */
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

#include "internal.h"

/* Each call may need a DEALLOCATE and a Parse before it runs. */
#define MAX_STEPS 6

/* Enough to find out what became of each statement in an exchange. */
#define MAX_REPAIRS 4

/* Far more than the last words of a server take. */
#define MAX_FINAL_READS 16

typedef enum Action
{
	DEALLOCATE,
	PREPARE,
	EXECUTE
} Action;

typedef struct Step
{
	Action action;
	const Call *call;
} Step;

typedef struct Exchange
{
	pgidem *db;
	Step steps[MAX_STEPS];
	int count;
	bool commits;	   /* the last step ends in a commit that matters */
	bool sent_last;	   /* that step may have reached the server */
	bool refused;	   /* the server said that nothing was committed */
	bool needs_repair; /* we were wrong about a prepared statement */
	PGresult *last;	   /* the last step's result */
} Exchange;

/*
 * After a failed write, libpq calls a connection good until it has read to the
 * end of the input.  This reads what has arrived, and never waits.
 */
bool
pgi_connection_is_alive(PGconn *conn)
{
	for (int reads = 0; reads < MAX_FINAL_READS && PQconsumeInput(conn);
		 reads++)
		;
	return PQstatus(conn) == CONNECTION_OK;
}

/*
 * Gives up a connection that cannot be handed back in working order.  The
 * server rolls back, and the caller sees CONNECTION_BAD and resets it.
 */
static void
abandon(PGconn *conn)
{
	if (PQstatus(conn) != CONNECTION_OK)
		return;
	shutdown(PQsocket(conn), SHUT_RDWR);
	while (PQconsumeInput(conn))
		;
}

static void
plan_call(Exchange *ex, const Call *call)
{
	const Session *session = ex->db->session;
	StatementId id = call->statement;

	if ((ex->db->flags & PGIDEM_NO_PREPARE) == 0)
	{
		if (session->outdated[id])
			ex->steps[ex->count++] = (Step){DEALLOCATE, call};
		if (!session->prepared[id])
			ex->steps[ex->count++] = (Step){PREPARE, call};
	}
	ex->steps[ex->count++] = (Step){EXECUTE, call};
}

/* Adds a step to libpq's buffer, which the Sync will flush. */
static bool
send_step(const pgidem *db, const Step *step)
{
	const Call *call = step->call;
	const Statement *statement = &pgi_statements[call->statement];

	if (step->action == DEALLOCATE)
	{
		char sql[64];

		snprintf(sql, sizeof(sql), "DEALLOCATE %s", statement->name);
		return PQsendQueryParams(db->conn, sql, 0, NULL, NULL, NULL, NULL, 0);
	}
	if (step->action == PREPARE)
		return PQsendPrepare(db->conn, statement->name, statement->sql,
							 call->count, statement->types);
	if (db->flags & PGIDEM_NO_PREPARE)
		return PQsendQueryParams(db->conn, statement->sql, call->count,
								 statement->types, call->values, call->lengths,
								 call->formats, 1);
	return PQsendQueryPrepared(db->conn, statement->name, call->count,
							   call->values, call->lengths, call->formats, 1);
}

/* Corrects our list of prepared statements, if the error shows it wrong. */
static bool
correct_statement_list(pgidem *db, const Step *step, const PGresult *error)
{
	const char *source = PQresultErrorField(error, PG_DIAG_SOURCE_FUNCTION);
	StatementId id = step->call->statement;

	if (db->flags & PGIDEM_NO_PREPARE)
		return false;

	if (strcmp(db->sqlstate, "26000") == 0)
	{
		/* It is gone, most likely with the others, by DISCARD ALL. */
		pgi_forget_statements(db->session);
	}
	else if (strcmp(db->sqlstate, "42P05") == 0 && step->action == PREPARE)
		db->session->prepared[id] = true;
	else if (strcmp(db->sqlstate, "0A000") == 0 && source != NULL &&
			 strcmp(source, "RevalidateCachedQuery") == 0)
	{
		/* The extension was made anew, and claim_result is another type. */
		db->session->prepared[id] = false;
		db->session->outdated[id] = true;
	}
	else
		return false;
	return true;
}

/*
 * Takes over one result.  step is NULL for an error at the Sync, which is
 * where a call outside a transaction commits.
 */
static void
take_result(Exchange *ex, const Step *step, PGresult *result)
{
	pgidem *db = ex->db;
	ExecStatusType status = PQresultStatus(result);

	if (step != NULL &&
		(status == PGRES_COMMAND_OK || status == PGRES_TUPLES_OK))
	{
		if (step->action == DEALLOCATE)
			db->session->outdated[step->call->statement] = false;
		else if (step->action == PREPARE)
			db->session->prepared[step->call->statement] = true;
		else if (step == &ex->steps[ex->count - 1])
		{
			ex->last = result;
			return;
		}
	}
	else if (db->error == PGIDEM_OK)
	{
		pgi_libpq_error(db, result);
		ex->refused =
			db->sqlstate[0] != '\0' && db->error != PGIDEM_ERR_CONNECTION;
		ex->needs_repair =
			step != NULL && correct_statement_list(db, step, result);
		if (ex->needs_repair)
			db->error = PGIDEM_ERR_RETRY;
	}
	PQclear(result);
}

/* Reads results up to the Sync's.  False if that never came. */
static bool
receive(Exchange *ex)
{
	PGconn *conn = ex->db->conn;
	int next = 0;
	int nulls = 0;

	/* One NULL ends a step's results; two mean that libpq expects no more. */
	while (nulls < 2)
	{
		PGresult *result = PQgetResult(conn);

		nulls = result ? 0 : nulls + 1;
		if (PQresultStatus(result) == PGRES_PIPELINE_SYNC)
		{
			PQclear(result);
			return true;
		}
		if (result != NULL)
			take_result(ex, next < ex->count ? &ex->steps[next++] : NULL,
						result);
		if (PQstatus(conn) != CONNECTION_OK)
			break;
	}
	return false;
}

/* False if the connection is lost, or libpq has lost its place in it. */
static bool
run_pipeline(Exchange *ex)
{
	pgidem *db = ex->db;
	int sent = 0;
	bool synced;

	while (sent < ex->count && send_step(db, &ex->steps[sent]))
		sent++;
	if (sent < ex->count)
		pgi_libpq_error(db, NULL);

	/* A send that broke the connection may have got its bytes out first. */
	ex->sent_last = sent == ex->count || (sent == ex->count - 1 &&
										  PQstatus(db->conn) != CONNECTION_OK);

	synced = PQpipelineSync(db->conn) && receive(ex);
	if (db->error == PGIDEM_OK && (!synced || ex->last == NULL))
		pgi_libpq_error(db, NULL);
	return synced;
}

static void
watch_notice(void *arg, const PGresult *notice)
{
	pgidem *db = arg;

	pgidem_notice(db, notice);
	db->session->default_receiver(NULL, notice);
}

/* Tells a commit that failed from one that we know nothing about. */
static void
judge_commit(Exchange *ex, bool explicit_commit)
{
	pgidem *db = ex->db;

	if (db->error != PGIDEM_OK)
	{
		if (ex->sent_last && !ex->refused)
			db->error = PGIDEM_ERR_COMMIT_UNKNOWN;
	}
	else if (db->session->standby_wait_cancelled)
		pgi_error(
			db, PGIDEM_ERR_COMMIT_UNKNOWN,
			"committed locally, but the wait for a synchronous standby was cancelled");
	else if (explicit_commit && strcmp(PQcmdStatus(ex->last), "COMMIT") != 0)
		pgi_error(db, PGIDEM_ERR_ABORTED,
				  "the server rolled back instead of committing");
}

static void
perform(Exchange *ex, const Call *first, const Call *second)
{
	pgidem *db = ex->db;
	PQnoticeReceiver standard = db->session->default_receiver;
	bool watching;
	bool synced;

	pgi_clear_error(db);
	if (PQpipelineStatus(db->conn) != PQ_PIPELINE_OFF ||
		!PQenterPipelineMode(db->conn))
	{
		pgi_error(db, PGIDEM_ERR_STATE,
				  "connection is busy with another query or a pipeline");
		return;
	}

	/*
	 * libpq does not give a receiver's argument back, so only its own, which
	 * has none, can be replaced and put back.
	 */
	watching =
		ex->commits && PQsetNoticeReceiver(db->conn, NULL, NULL) == standard;
	if (watching)
		PQsetNoticeReceiver(db->conn, watch_notice, db);
	db->session->standby_wait_cancelled = false;

	plan_call(ex, first);
	if (second != NULL)
		plan_call(ex, second);
	synced = run_pipeline(ex);

	if (watching)
		PQsetNoticeReceiver(db->conn, standard, NULL);
	if (!synced || !PQexitPipelineMode(db->conn))
		abandon(db->conn);

	if (ex->commits)
		judge_commit(ex, second != NULL);
}

/*
 * Sends one call, or BEGIN and a call, or a call and COMMIT.  On success, and
 * unless row is NULL, *row is the last call's result, with one value in it.
 */
pgidem_error
pgi_exchange(pgidem *db, const Call *first, const Call *second, PGresult **row)
{
	bool idle = PQtransactionStatus(db->conn) == PQTRANS_IDLE;
	bool commits = second ? second->statement == STMT_COMMIT
						  : idle && pgi_statements[first->statement].writes;
	Exchange ex;

	if (first->error != PGIDEM_OK)
		return pgi_error(db, first->error, first->complaint);
	if (second != NULL && second->error != PGIDEM_OK)
		return pgi_error(db, second->error, second->complaint);
	if (PQstatus(db->conn) != CONNECTION_OK)
		return pgi_error(db, PGIDEM_ERR_CONNECTION,
						 "no connection to the server");

	for (int repairs = 0;; repairs++)
	{
		ex = (Exchange){.db = db, .commits = commits};
		perform(&ex, first, second);

		/* We can start again only if no work of the caller's was aborted. */
		if (!ex.needs_repair || !idle || repairs == MAX_REPAIRS)
			break;
		PQclear(ex.last);
		pgi_rollback(db);
	}

	if (db->error == PGIDEM_OK && row != NULL &&
		(PQntuples(ex.last) != 1 || PQnfields(ex.last) != 1 ||
		 PQgetisnull(ex.last, 0, 0)))
		pgi_error(db, PGIDEM_ERR_SERVER, "unexpected answer from the server");

	if (db->error == PGIDEM_OK && row != NULL)
		*row = ex.last;
	else
		PQclear(ex.last);
	return db->error;
}

/* Ends the transaction if there is one, and keeps the handle's error. */
void
pgi_rollback(pgidem *db)
{
	PGTransactionStatusType status = PQtransactionStatus(db->conn);

	if (status == PQTRANS_IDLE || status == PQTRANS_UNKNOWN)
		return;
	PQclear(PQexec(db->conn, "ROLLBACK"));
	if (PQtransactionStatus(db->conn) != PQTRANS_IDLE)
		abandon(db->conn);
}
