/*
 * check.h
 *		The parts of pgidem check.
 */
#ifndef CHECK_H
#define CHECK_H

#include <curl/curl.h>

#include "command.h"

/* check_http.c */

/* One request, and what came of it. */
typedef struct Exchange
{
	CURL *curl;			 /* NULL once it is over */
	long status;		 /* 0 if there was no answer */
	uint64_t digest;	 /* of the answer's body */
	const char *failure; /* why there was none */
	struct curl_slist *headers;
} Exchange;

double now(void);
int timeout_seconds(void);
const char *prepare_requests(const char *url);
const char *random_key(void);
Exchange *start_request(const char *key, const char *body);
void let_requests_run(double seconds);
Exchange *await_answer(Exchange *exchange);
void hang_up(Exchange *exchange, const char *why);
const char *answer_to(const Exchange *exchange);

/* check_lock.c */

/* Where a request's key is at the moment of its write. */
typedef enum Custody
{
	WITH_WRITE, /* in the same transaction: mode transaction */
	COMMITTED,	/* mode external */
	TAKEOVER,	/* mode external, with takeover */
	OTHER_TRANSACTION,
	NOT_TAKEN,
	UNSEEN,	 /* not in this transaction, and not in our table */
	UNPROVEN /* not in our table, and no duplicate showed where it is */
} Custody;

/* A request that waits at its write, for the lock that we hold. */
typedef struct Parked
{
	Exchange *request;
	const char *pid;
	Custody custody;
	bool may_terminate;
} Parked;

const char *prepare_table(const char *name);
const char *stored(const char *key, const char *expression);
long long count_rows(void);
const char *park(const char *key, const char *body, bool uses_ours,
				 Parked *parked);
bool another_is_waiting(const Parked *parked);
bool terminate(const Parked *parked);
void unlock_table(void);

#endif /* CHECK_H */
