/*
 * support.h
 *		What the client's tests share.
 */
#ifndef SUPPORT_H
#define SUPPORT_H

#include <check.h>

#include "pgidem.h"

#define ck_error(call, expected)                                              \
	ck_assert_str_eq(pgidem_error_name(call), pgidem_error_name(expected))
#define ck_ok(call)                                                           \
	ck_assert_msg((call) == PGIDEM_OK, "%s: %s", #call, pgidem_message(db))
#define ck_outcome(result, expected)                                          \
	ck_assert_str_eq(pgidem_outcome_name(pgidem_result_outcome(result)),      \
					 pgidem_outcome_name(expected))

/* The fixture.  Each test has a scope of its own, and starts with no keys. */
extern PGconn *conn;		   /* the connection under test */
extern pgidem *db;			   /* a handle on it */
extern PGconn *observer;	   /* a second connection */
extern pgidem *other;		   /* a handle on that */
extern pgidem_request request; /* a payment in the test's scope */
extern pgidem_result *result;  /* freed by fresh(), and after the test */

/* A test case with that fixture. */
TCase *server_case(const char *name);

PGconn *connect_to(const char *options);

/* Replaces conn and db. */
void reconnect(const char *options, unsigned flags);

/* Frees result, for the next call to fill. */
pgidem_result **fresh(void);

/* Runs SQL that must succeed; returns its first value as a number, or 0. */
long long sql(PGconn *on, const char *format, ...)
	__attribute__((format(printf, 2, 3)));

/* Polls, on the observer, until the query gives a number other than 0. */
void wait_until(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Waits until that backend has gone, and can commit nothing more. */
void wait_for_exit(int backend_pid);

/* How many committed charges there are for a key. */
long long charges(const char *key);

/* A time of the scope's only record, in microseconds. */
long long stored_time(const char *column);

/* Claims the request under that key, and lets its lease lapse. */
void put_in_doubt(const char *key);

/* What another connection's verify() says of the request. */
const char *seen_outcome(void);

/* Instructions for charge(). */
typedef struct Work
{
	const pgidem_request *request; /* NULL is the fixture's */
	const char *before;			   /* SQL to run before the INSERT */
	const char *after;			   /* and after it */
	int after_times;			   /* on how many calls; 0 is all */
	pgidem_verdict verdict;
	int calls;
} Work;

#define A_TOKEN "0b7e6f3a-52c1-4d08-9a44-7f1d2c3b5e60"
#define RECEIPT "{\"paid\":true}"

/* A callback that inserts a charge, and responds with 201 and RECEIPT. */
pgidem_verdict charge(pgidem *handle, pgidem_result *claim, void *work);

/* A callback that only counts its calls and responds, like a gateway. */
pgidem_verdict call_gateway(pgidem *handle, pgidem_result *claim, void *work);

TCase *calls_tests(void);
TCase *json_tests(void);
TCase *batch_tests(void);
TCase *operator_tests(void);
TCase *run_sql_tests(void);
TCase *join_tests(void);
TCase *run_tests(void);
TCase *external_tests(void);
TCase *session_tests(void);
TCase *network_tests(void);
TCase *standby_tests(void);
TCase *memory_tests(void);
TCase *threads_tests(void);
TCase *http_tests(void);
TCase *run_http_tests(void);

#endif /* SUPPORT_H */
