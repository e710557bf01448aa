/*
 * purge.h
 *	  Deleting expired records.
 */
#ifndef IDEM_PURGE_H
#define IDEM_PURGE_H

#include "store/store.h"

extern int64 purge_batch(KeyStore *store, PurgeCursor *cursor, int max_rows);

#endif /* IDEM_PURGE_H */
