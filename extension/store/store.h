/*
 * store.h
 *	  Reading and writing idempotency_keys.
 */
#ifndef IDEM_STORE_H
#define IDEM_STORE_H

#include "access/genam.h"
#include "storage/lock.h"
#include "utils/rel.h"

#include "machine/machine.h"
#include "store/shape.h"

/* The last entry of the purge index dealt with; all zeroes is the start */
typedef struct PurgeCursor
{
	TimestampTz purge_after;
	ItemPointerData tid;
} PurgeCursor;

/*
 * The table, open for the length of one call, and the last row found in it.
 * The fields are the store's own.
 */
typedef struct KeyStore
{
	MemoryContext memory; /* lasts for as long as the store is open */
	LOCKMODE mode;
	bool written; /* whether we have changed a row under that lock */
	Relation table;
	Relation primary_key;
	TableShape shape;

	TupleTableSlot *slot; /* pins the row */
	KeyRecord record;	  /* points into the row */
	TransactionId writer; /* another transaction that is changing the key */

	bool key_locked;
	LOCKTAG key_lock;

	IndexScanDesc walk;
	PurgeCursor *cursor; /* follows the walk */
} KeyStore;

typedef enum WriteResult
{
	WRITE_DONE,
	WRITE_BUSY, /* another transaction holds the row */
	WRITE_STALE /* the row has changed since it was found: look again */
} WriteResult;

/* store.c */
extern bool store_open_if_installed(KeyStore *store, LOCKMODE mode);
extern void store_open(KeyStore *store, LOCKMODE mode);
extern void store_close(KeyStore *store);
extern void store_sleep(KeyStore *store, long milliseconds);
extern void store_hold_key(KeyStore *store, text *scope, text *key,
						   void (*work)(void *), void *argument);
extern Oid store_owner(const KeyStore *store);
extern const KeyRecord *store_record(KeyStore *store);

/* store_find.c */
extern Sighting store_find(KeyStore *store, text *scope, text *key);
extern Sighting store_find_or_reserve(KeyStore *store, text *scope, text *key);
extern Sighting store_find_settled(KeyStore *store, text *scope, text *key);
extern void store_require_visible(KeyStore *store, const Sighting *seen);

/* store_write.c */
extern void store_insert(KeyStore *store, const KeyRecord *record);
extern WriteResult store_replace(KeyStore *store, const KeyRecord *record);
extern void store_wait_for_row(KeyStore *store);
extern bool store_try_delete(KeyStore *store);

/* store_purge.c */
extern bool store_is_subscriber(const KeyStore *store);
extern void store_begin_walk(KeyStore *store, PurgeCursor *cursor,
							 TimestampTz now);
extern bool store_walk(KeyStore *store);
extern void store_end_walk(KeyStore *store);

#endif /* IDEM_STORE_H */
