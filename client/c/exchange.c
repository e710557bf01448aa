/*
 * exchange.c
 *		One round trip to the server.
 *
 * An exchange is a pipeline of one call, perhaps with a BEGIN before it and a
 * COMMIT after it, whatever must be prepared for them, and a single Sync.
 * After an error the server skips everything up to the Sync: that is what
 * keeps a COMMIT from going through when the call before it failed.
 *
 * Behind a pooler, a prepared statement can vanish or meet its namesake.  So a
 * connection's first exchange prepares nothing, and asks for the backend's
 * pid: a pooler will have made up another one when the connection was opened.
 */
#include <stdio.h>
#include <string.h>

#include "internal.h"

/* Each of three statements may need a DEALLOCATE and a Parse before it runs.
 */
#define MAX_STEPS 9

/* Enough to find out what became of each statement in an exchange. */
#define MAX_REPAIRS 6

typedef enum Action
{
	DEALLOCATE,
	PREPARE,
	EXECUTE
} Action;

typedef struct Step
{
	Action action;
	StatementId statement;
	Variant variant;
} Step;

typedef struct Exchange
{
	pgidem *db;
	StatementId begin;
	const Call *call;
	StatementId end;
	bool commits; /* the last step ends in a commit that matters */

	bool prepares;
	Step steps[MAX_STEPS];
	int count;

	bool sent_last;	   /* the last step may have reached the server */
	bool finished;	   /* it succeeded */
	bool rolled_back;  /* it was a COMMIT, and the server rolled back */
	bool refused;	   /* the server said that nothing was committed */
	bool needs_repair; /* we were wrong about a prepared statement */
	PGresult *rows;	   /* the call's result */
} Exchange;

static Preparation *
preparation_of(const Exchange *ex, const Step *step)
{
	return &ex->db->session->statements[step->statement][step->variant];
}

static void
plan_statement(Exchange *ex, StatementId statement)
{
	bool watched = ex->commits && pgi_statements[statement].writes &&
				   !ex->db->session->watch_is_needless;
	Variant variant = watched ? WATCHED : PLAIN;
	Step step = {EXECUTE, statement, variant};

	if (statement == STMT_NONE)
		return;
	if (ex->prepares && *preparation_of(ex, &step) == OUTDATED)
		ex->steps[ex->count++] = (Step){DEALLOCATE, statement, variant};
	if (ex->prepares && *preparation_of(ex, &step) != PREPARED)
		ex->steps[ex->count++] = (Step){PREPARE, statement, variant};
	ex->steps[ex->count++] = step;
}

static void
plan(Exchange *ex)
{
	unsigned flags = ex->db->flags;
	Route route = ex->db->session->route;

	if (flags & PGIDEM_NO_PREPARE)
		route = ROUTE_POOLED;
	else if (flags & PGIDEM_ALWAYS_PREPARE)
		route = ROUTE_DIRECT;
	ex->prepares = route == ROUTE_DIRECT;

	plan_statement(ex, ex->begin);
	if (route == ROUTE_UNKNOWN)
		plan_statement(ex, STMT_PROBE);
	plan_statement(ex, ex->call->statement);
	plan_statement(ex, ex->end);
}

/* Adds a step to libpq's buffer, which the Sync will flush. */
static bool
send_step(const Exchange *ex, const Step *step)
{
	PGconn *conn = ex->db->conn;
	const Call *call = ex->call;
	const Statement *statement = &pgi_statements[step->statement];
	const char *name = statement->variants[step->variant].name;
	const char *sql = statement->variants[step->variant].sql;
	int count = step->statement == call->statement ? call->count : 0;

	if (step->action == DEALLOCATE)
	{
		char command[96];

		snprintf(command, sizeof(command), "DEALLOCATE \"%s\"", name);
		return PQsendQueryParams(conn, command, 0, NULL, NULL, NULL, NULL, 0);
	}
	if (step->action == PREPARE)
		return PQsendPrepare(conn, name, sql, count, statement->types);
	if (!ex->prepares)
		return PQsendQueryParams(conn, sql, count, statement->types,
								 call->values, call->lengths, call->formats,
								 1);
	return PQsendQueryPrepared(conn, name, count, call->values, call->lengths,
							   call->formats, 1);
}

/* Corrects our list of prepared statements, if the error shows it wrong. */
static bool
correct_statement_list(const Exchange *ex, const Step *step,
					   const PGresult *error)
{
	const char *source = PQresultErrorField(error, PG_DIAG_SOURCE_FUNCTION);
	const char *sqlstate = ex->db->sqlstate;

	if (!ex->prepares)
		return false;

	if (strcmp(sqlstate, "26000") == 0)
	{
		/* It went unseen, and most likely with the others. */
		pgi_forget_statements(ex->db->session);
	}
	else if (strcmp(sqlstate, "42P05") == 0 && step->action == PREPARE)
		*preparation_of(ex, step) = PREPARED;
	else if (strcmp(sqlstate, "0A000") == 0 && source != NULL &&
			 strcmp(source, "RevalidateCachedQuery") == 0)
	{
		/* The extension was made anew, and claim_result is another type. */
		*preparation_of(ex, step) = OUTDATED;
	}
	else
		return false;
	return true;
}

/*
 * step is NULL for an error at the Sync, which is where a call outside a
 * transaction commits.
 */
static void
take_error(Exchange *ex, const Step *step, const PGresult *error)
{
	pgidem *db = ex->db;

	pgi_libpq_error(db, error);
	ex->refused =
		db->sqlstate[0] != '\0' && db->error != PGIDEM_ERR_CONNECTION;
	ex->needs_repair = step != NULL && correct_statement_list(ex, step, error);
	if (ex->needs_repair)
		db->error = PGIDEM_ERR_RETRY;

	/* The position shows that the missing function is ours, not the work's. */
	if (strcmp(db->sqlstate, "42883") == 0 &&
		PQresultErrorField(error, PG_DIAG_STATEMENT_POSITION) != NULL)
	{
		db->error = PGIDEM_ERR_SERVER_TOO_OLD;
		snprintf(db->message, sizeof(db->message), "%s",
				 "the database lacks this call: update pg_idempotency "
				 "to " PGIDEM_VERSION " with \"pgidem install --update\"");
	}
}

static void
take_probe(pgidem *db, const PGresult *row)
{
	unsigned char pid[4];
	bool direct;

	pgi_put_integer(pid, (uint32_t) PQbackendPID(db->conn), 4);
	direct = PQgetlength(row, 0, 0) == 4 &&
			 memcmp(PQgetvalue(row, 0, 0), pid, 4) == 0;
	db->session->route = direct ? ROUTE_DIRECT : ROUTE_POOLED;
	db->session->watch_is_needless =
		direct && PQgetlength(row, 0, 1) == 1 && *PQgetvalue(row, 0, 1) != 0;
}

/* Takes over one result. */
static void
take_result(Exchange *ex, const Step *step, PGresult *result)
{
	ExecStatusType status = PQresultStatus(result);

	if (step == NULL ||
		(status != PGRES_COMMAND_OK && status != PGRES_TUPLES_OK))
	{
		if (ex->db->error == PGIDEM_OK)
			take_error(ex, step, result);
		PQclear(result);
		return;
	}

	ex->finished = step == &ex->steps[ex->count - 1];
	if (step->action != EXECUTE)
		*preparation_of(ex, step) =
			step->action == PREPARE ? PREPARED : UNPREPARED;
	else if (step->statement == STMT_PROBE)
		take_probe(ex->db, result);
	else if (step->statement == STMT_COMMIT)
		ex->rolled_back = strcmp(PQcmdStatus(result), "COMMIT") != 0;
	else if (step->statement == ex->call->statement)
	{
		ex->rows = result;
		return;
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

	while (sent < ex->count && send_step(ex, &ex->steps[sent]))
		sent++;
	if (sent < ex->count)
		pgi_libpq_error(db, NULL);

	/* A send that broke the connection may have got its bytes out first. */
	ex->sent_last = sent == ex->count || (sent == ex->count - 1 &&
										  PQstatus(db->conn) != CONNECTION_OK);

	synced = PQpipelineSync(db->conn) && receive(ex);
	if (db->error == PGIDEM_OK && (!synced || !ex->finished))
		pgi_libpq_error(db, NULL);
	return synced;
}

static void
watch_notice(void *arg, const PGresult *notice)
{
	pgidem *db = arg;

	pgi_note_notice(db->session, notice);
	db->session->default_receiver(NULL, notice);
}

/* Tells a commit that failed from one that we know nothing about. */
static void
judge_commit(Exchange *ex)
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
	else if (ex->rolled_back)
		pgi_error(db, PGIDEM_ERR_ABORTED,
				  "the server rolled back instead of committing");
}

static void
perform(Exchange *ex)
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

	plan(ex);
	synced = run_pipeline(ex);

	if (watching)
		PQsetNoticeReceiver(db->conn, standard, NULL);
	if (!synced || !PQexitPipelineMode(db->conn))
		pgi_abandon(db->conn);

	if (ex->commits)
		judge_commit(ex);
}

/*
 * Sends a call between begin and end, either of which may be STMT_NONE.  On
 * success, and unless rows is NULL, *rows is the call's result, of one column.
 */
pgidem_error
pgi_exchange(pgidem *db, StatementId begin, const Call *call, StatementId end,
			 PGresult **rows)
{
	bool idle = PQtransactionStatus(db->conn) == PQTRANS_IDLE;
	bool commits =
		end == STMT_COMMIT ||
		(idle && begin == STMT_NONE && pgi_statements[call->statement].writes);
	Exchange ex;

	if (call->error != PGIDEM_OK)
		return pgi_error(db, call->error, call->complaint);
	if (PQstatus(db->conn) != CONNECTION_OK)
		return pgi_error(db, PGIDEM_ERR_CONNECTION,
						 "no connection to the server");

	for (int repairs = 0;; repairs++)
	{
		ex = (Exchange){.db = db,
						.begin = begin,
						.call = call,
						.end = end,
						.commits = commits};
		perform(&ex);

		/* We can start again only if no work of the caller's was aborted. */
		if (!ex.needs_repair || !idle || repairs == MAX_REPAIRS)
			break;
		PQclear(ex.rows);
		pgi_rollback(db->conn);
	}
	db->committed = commits && db->error == PGIDEM_OK;

	if (db->error == PGIDEM_OK && rows != NULL && PQnfields(ex.rows) != 1)
		pgi_unexpected_answer(db);

	if (db->error == PGIDEM_OK && rows != NULL)
		*rows = ex.rows;
	else
		PQclear(ex.rows);
	return db->error;
}
