/*
 * store_internal.h
 *	  What the files of the store share among themselves.
 */
#ifndef IDEM_STORE_INTERNAL_H
#define IDEM_STORE_INTERNAL_H

#include "store/store.h"

/* store_lock.c */
extern void try_lock_key(KeyStore *store, const text *scope, const text *key);
extern void unlock_key(KeyStore *store);
extern bool key_is_locked_elsewhere(const text *scope, const text *key);
extern void work_on_key(const text *scope, const text *key,
						void (*work)(void *), void *argument);
extern bool key_is_at_work(const text *scope, const text *key);

/* store_find.c */
extern void remember_insert(const KeyStore *store, ItemPointer tid);

/* store_executor.c */
extern void write_with_executor(KeyStore *store, CmdType command,
								const KeyRecord *record);
extern bool row_is_referenced(KeyStore *store);

#endif /* IDEM_STORE_INTERNAL_H */
