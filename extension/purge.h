/*
 * purge.h
 *	  Deleting expired records.
 */
#ifndef IDEM_PURGE_H
#define IDEM_PURGE_H

#include "store.h"

/* The last entry of the purge index dealt with; all zeroes is the start */
typedef struct PurgeCursor
{
	TimestampTz purge_after;
	ItemPointerData tid;
} PurgeCursor;

extern int64 purge_batch(KeyStore *store, PurgeCursor *cursor, int max_rows);

#endif /* IDEM_PURGE_H */
