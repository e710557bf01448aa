/*
 * pool.h
 *		A few database connections, which requests take turns on.
 */
#ifndef POOL_H
#define POOL_H

#include <pgidem.h>

/* A handle, connected if possible; NULL if none came free in time. */
pgidem *pool_take(void);

void pool_return(pgidem *db);

/* Call it once every handle is back. */
void pool_close(void);

#endif /* POOL_H */
