/*
 * pauses.h
 *	  Compiled into a copy of store_find.c, to stop its scan of a key at two
 *	  points that are otherwise microseconds apart.
 *
 * The scan stops at point N for as long as another session holds
 * pg_advisory_lock(N).
 */
#include "postgres.h"

#include "access/genam.h"
#include "miscadmin.h"
#include "storage/lock.h"
#include "storage/procarray.h"

static bool first_pass_ended = false;

static inline void
pause_at(int point)
{
	LOCKTAG tag;

	SET_LOCKTAG_ADVISORY(tag, MyDatabaseId, 0, point, 1);
	LockAcquire(&tag, ShareLock, false, false);
	LockRelease(&tag, ShareLock, false);
}

/* Point 1: a pass has met an uncommitted version, and nothing else */
#define TransactionIdIsInProgress(xid)                                        \
	(pause_at(1), first_pass_ended = true, TransactionIdIsInProgress(xid))

/* Point 2: a later pass has read the index, but not yet the heap */
#define index_fetch_heap(scan, slot)                                          \
	(first_pass_ended ? pause_at(2) : (void) 0, index_fetch_heap(scan, slot))

#define index_endscan(scan) (first_pass_ended = false, index_endscan(scan))
