/*
 * store_lock.c
 *	  Standing for a key that has no row yet.
 *
 * Two backends that both found nothing would meet in the unique index, where
 * the second would wait for the first's whole transaction.  So whoever may
 * insert a key first takes an advisory lock on its hash.  The lock covers just
 * the gap from the lookup to the insertion: after that, the uncommitted row
 * speaks for itself, so a transaction can claim any number of keys.
 *
 * run() does its work in that gap.  A backend's own lock does not stop it, so
 * the keys whose work is on our stack are kept in a list as well.
 */
#include "postgres.h"

#include "common/hashfn.h"
#include "miscadmin.h"

#include "base/compat.h"
#include "store/store_internal.h"

/* The fourth field of our lock tags; pg_advisory_lock() uses only 1 and 2 */
#define KEY_LOCK_CLASS 0x4944

typedef struct KeyAtWork
{
	const text *scope;
	const text *key;
	const struct KeyAtWork *outer;
} KeyAtWork;

static const KeyAtWork *innermost = NULL;

/* Name a key's lock */
static void
set_lock_tag(LOCKTAG *tag, const text *scope, const text *key)
{
	uint64 hash = 0;

	hash = hash_bytes_extended((const unsigned char *) VARDATA_ANY(scope),
							   VARSIZE_ANY_EXHDR(scope), hash);
	hash = hash_bytes_extended((const unsigned char *) VARDATA_ANY(key),
							   VARSIZE_ANY_EXHDR(key), hash);
	SET_LOCKTAG_ADVISORY(*tag, MyDatabaseId, (uint32) (hash >> 32),
						 (uint32) hash, KEY_LOCK_CLASS);
}

/* Try to take the lock that lets us insert a key */
void
try_lock_key(KeyStore *store, const text *scope, const text *key)
{
	Assert(!store->key_locked);

	set_lock_tag(&store->key_lock, scope, key);
	store->key_locked = LockAcquire(&store->key_lock, ExclusiveLock, false,
									true) != LOCKACQUIRE_NOT_AVAIL;
}

/* Release the key's lock, if we hold it */
void
unlock_key(KeyStore *store)
{
	if (store->key_locked)
		LockRelease(&store->key_lock, ExclusiveLock, false);
	store->key_locked = false;
}

/*
 * Whether another backend holds a key's lock.  Taking the lock to find out,
 * however briefly, could turn away a claim that nobody is competing with.
 */
bool
key_is_locked_elsewhere(const text *scope, const text *key)
{
	LOCKTAG tag;
	int holders;

	set_lock_tag(&tag, scope, key);
	pfree(GetLockConflicts(&tag, ShareLock, &holders));
	return holders > 0;
}

/* Call a function, during which key_is_at_work() is true of the key */
void
work_on_key(const text *scope, const text *key, void (*work)(void *),
			void *argument)
{
	const KeyAtWork entry = {scope, key, innermost};

	innermost = &entry;
	PG_TRY();
	{
		work(argument);
	}
	PG_FINALLY();
	{
		innermost = entry.outer;
	}
	PG_END_TRY();
}

/* Whether we were called from inside this key's work */
bool
key_is_at_work(const text *scope, const text *key)
{
	for (const KeyAtWork *entry = innermost; entry; entry = entry->outer)
		if (same_bytes(entry->key, key) && same_bytes(entry->scope, scope))
			return true;
	return false;
}
