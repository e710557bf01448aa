/*
 * worker.h
 *	  What the purge launcher and its workers share.
 */
#ifndef IDEM_WORKER_H
#define IDEM_WORKER_H

/* launcher.c */
extern void launcher_register(void);
extern PGDLLEXPORT void idempotency_launcher_main(Datum unused);

/* worker.c */
extern bool database_is_wanted_alone(Oid database);
extern PGDLLEXPORT void idempotency_worker_main(Datum database);

#endif /* IDEM_WORKER_H */
