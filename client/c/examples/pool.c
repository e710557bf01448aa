/*
 * pool.c
 *		The pool of pool.h.  Connections are opened as they are needed.
 */
#include <pthread.h>
#include <time.h>

#include "pool.h"

#define POOL_SIZE 8
#define WAIT_SECONDS 5

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t returned = PTHREAD_COND_INITIALIZER;

/* A stack of what is free.  NULL is a connection that is yet to be opened. */
static pgidem *handles[POOL_SIZE];
static int free_count = POOL_SIZE;

static bool
pop(pgidem **db)
{
	struct timespec deadline;
	bool found;

	clock_gettime(CLOCK_REALTIME, &deadline);
	deadline.tv_sec += WAIT_SECONDS;

	pthread_mutex_lock(&lock);
	while (free_count == 0 &&
		   pthread_cond_timedwait(&returned, &lock, &deadline) == 0)
		;
	found = free_count > 0;
	if (found)
		*db = handles[--free_count];
	pthread_mutex_unlock(&lock);
	return found;
}

pgidem *
pool_take(void)
{
	pgidem *db = NULL;
	PGconn *conn;

	if (!pop(&db))
		return NULL;
	if (db != NULL)
	{
		if (PQstatus(pgidem_conn(db)) != CONNECTION_OK)
			PQreset(pgidem_conn(db));
		return db;
	}

	conn = PQconnectdb("client_encoding=UTF8 connect_timeout=10");
	if ((db = pgidem_new(conn, 0)) == NULL)
	{
		PQfinish(conn);
		pool_return(NULL);
	}
	return db;
}

void
pool_return(pgidem *db)
{
	pthread_mutex_lock(&lock);
	handles[free_count++] = db;
	pthread_cond_signal(&returned);
	pthread_mutex_unlock(&lock);
}

void
pool_close(void)
{
	while (free_count > 0)
	{
		pgidem *db = handles[--free_count];

		if (db != NULL)
			PQfinish(pgidem_conn(db));
		pgidem_free(db);
	}
}
