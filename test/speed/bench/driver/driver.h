/*
 * driver.h
 *		The benchmark's load driver.
 *
 * A flow is one way to serve a request.  Each worker is a thread with its own
 * connection that sends requests through one flow.  Any error, and any outcome
 * but the expected one, ends the program.
 */
#ifndef DRIVER_H
#define DRIVER_H

#include <err.h>
#include <pthread.h>
#include <stdatomic.h>

#include "pgidem.h"

#define SCOPE "shop"
#define OPERATION "POST /payments"
#define STATUS 201
#define REQUEST_SIZE 200
#define RESPONSE_SIZE 300

typedef struct Request
{
	char key[PGIDEM_UUID_SIZE];
	unsigned char body[REQUEST_SIZE];
	unsigned char fingerprint[PGIDEM_FINGERPRINT_SIZE];
	char response[RESPONSE_SIZE]; /* what serving it must produce */
} Request;

typedef enum Outcome
{
	ACQUIRED,
	REPLAYED,
	IN_PROGRESS
} Outcome;

typedef struct Worker Worker;

typedef struct Flow
{
	const char *name;
	Outcome (*serve)(Worker *worker, const Request *request);
	bool needs_fingerprint;
	bool needs_library; /* a handle adds a little to each of libpq's results */
} Flow;

/* What to run, and the state that the workers share. */
typedef struct Load
{
	const Flow *flow;
	const char *redis_socket;
	long connections;
	long duplicates; /* workers that begin by repeating an open request */
	long first;		 /* number of the first key */
	long count;		 /* stop after this many requests, if not 0 */
	long replay;	 /* replay among this many stored keys, if not 0 */
	long rate;		 /* requests a second, or 0 for as fast as possible */
	long milliseconds;
	long ordered; /* if not 0, new keys are version 7 UUIDs */

	pthread_barrier_t barrier; /* passed twice: when warm, and to start */
	double start;
	atomic_long sent;
	atomic_long waiting;	 /* duplicates that have no answer yet */
	atomic_bool has_figures; /* some request has been timed */
	atomic_bool stop;
} Load;

struct Worker
{
	Load *load;
	long index;
	pthread_t thread;
	PGconn *conn;
	pgidem *db;
	struct redisContext *redis;
	void (*while_open)(Load *load); /* runs inside its transaction, if set */
	long served;					/* requests, the untimed ones included */
	long timed;
	float *latencies; /* of the timed ones, in microseconds */
};

/* request.c */
uint64_t scramble(uint64_t number);
void make_request(Request *request, const Load *load, long number);
Outcome check_replay(const Request *request, int status, const void *body,
					 size_t length);

/* worker.c */
double now(void);
void *run_worker(void *argument);
void serve_open_request(Worker *owner);

/* statements.c */
typedef enum Statement
{
	BEGIN,
	COMMIT,
	INSERT_PAYMENT,
	BASELINE_CLAIM,
	BASELINE_COMPLETE,
	SELECT_RECORD,
	CALL_PAYMENT,
	RUN_PAYMENT
} Statement;

void connect_worker(Worker *worker);
PGresult *execute(Worker *worker, Statement statement,
				  const char *const *values);
void enqueue(Worker *worker, Statement statement, const char *const *values);
PGresult *send_pair(Worker *worker);
int decode_integer(const char *bytes);
void insert_payment(Worker *worker, const Request *request);

/* The flows, from flow_*.c */
Outcome serve_unprotected(Worker *worker, const Request *request);
Outcome serve_select(Worker *worker, const Request *request);
Outcome serve_extension(Worker *worker, const Request *request);
Outcome serve_extension_claim(Worker *worker, const Request *request);
Outcome serve_plain(Worker *worker, const Request *request);
Outcome serve_pipelined(Worker *worker, const Request *request);
Outcome serve_baseline_claim(Worker *worker, const Request *request);
Outcome serve_call(Worker *worker, const Request *request);
Outcome serve_run(Worker *worker, const Request *request);
Outcome serve_redis(Worker *worker, const Request *request);

#endif /* DRIVER_H */
