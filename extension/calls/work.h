/*
 * work.h
 *	  The SQL function that run() calls.
 */
#ifndef IDEM_WORK_H
#define IDEM_WORK_H

extern Oid work_find(text *name);
extern NullableDatum work_call(Oid function, Datum request);

#endif /* IDEM_WORK_H */
