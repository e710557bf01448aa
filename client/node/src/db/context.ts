// What follows a handler or a call's work through all that it awaits.
import { AsyncLocalStorage } from 'node:async_hooks';
import type { Pool } from 'pg';
import type { Idempotency } from '../http/idempotency';
import type { Transaction } from './client';
import type { Work } from './work';

export interface Context {
  readonly parent: Context | undefined;
  /** The transaction that its pool joins.  External work has one from `begin()` on. */
  work?: Work;
  /** Settles once `begin()` has opened that transaction, or has failed to. */
  beginning?: { pool: unknown; done: Promise<Transaction> };
  idempotency?: Idempotency;
  readonly outside?: true;
}

// A bundler may give each route a copy of this module, while they share one pool and one ORM.
const shared = globalThis as Record<symbol, AsyncLocalStorage<Context | undefined> | undefined>;
export const contexts = (shared[Symbol.for('pg-idempotency.context')] ??= new AsyncLocalStorage());

/** Runs `body` in a context.  It is also awaited there, because an ORM's query starts only when it is awaited. */
export function enter<T>(context: Context, body: () => T | PromiseLike<T>): Promise<T> {
  return contexts.run(context, async () => body());
}

/** Where statements for `pool` go from here: into a transaction, around one, or to the pool as usual.  After a promise, ask again. */
export function destination(pool: Pool): Work | 'outside' | Promise<unknown> | undefined {
  let steppedOut = false;
  for (let context = contexts.getStore(); context; context = context.parent) {
    steppedOut ||= context.outside === true;
    if (context.work?.pool === pool && !context.work.committed) return steppedOut ? 'outside' : context.work;
    if (!context.work && context.beginning?.pool === pool) return steppedOut ? 'outside' : context.beginning.done;
  }
  return undefined;
}

/** Runs `body` outside the key's transaction.  What it writes through the pool commits by itself, and survives a rollback. */
export function outside<T>(body: () => T | PromiseLike<T>): Promise<T> {
  return enter({ parent: contexts.getStore(), outside: true }, body);
}

/** What `req.idempotency` gives, from anywhere in a protected request's handler. */
export function currentIdempotency(): Idempotency | undefined {
  let context = contexts.getStore();
  while (context && !context.idempotency) context = context.parent;
  return context?.idempotency;
}
