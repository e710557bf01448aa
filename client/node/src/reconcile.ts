import { notify, type OutcomeHook, toStored } from './answer';
import { autocommit } from './autocommit';
import type { Database } from './database';
import type { LeaseOptions } from './external';
import { type Attempt, Lease, leaseColumns } from './lease';
import { type Call, select } from './link';
import type { Returned } from './once';
import { dateColumn, parseDate } from './records';
import { callable, duration, members, integer, text } from './values';

export interface ReconcileOptions extends LeaseOptions {
  /** Takes only the keys of this operation. */
  operation?: string;
  /** By default 100. */
  maxKeys?: number;
  /** Is told of each key that is taken, as `acquired`. */
  onOutcome?: OutcomeHook;
}

/** A key that was in doubt, and is now the reconciler's. */
export interface DoubtfulKey extends Attempt {
  readonly scope: string;
  readonly key: string;
  readonly operation: string;
  readonly subject: string | undefined;
  readonly erased: boolean;
  readonly createdAt: Date;
}

export interface Reconciled {
  scope: string;
  key: string;
  /** An `unsettled` key is in doubt again when the reconciler's lease has run out. */
  state: 'completed' | 'failed' | 'released' | 'unsettled';
}

const DEFAULT_MAX_KEYS = 100;

const RECOVER_NEXT = select(
  ['scope', 'key', 'operation', 'subject', 'erased::integer', dateColumn('created_at'), ...leaseColumns('scope', 'key')],
  'idempotency.recover_next($1, 1, $2)');

const checkOptions = members('the options', ['operation', 'maxKeys', 'leaseMs', 'poolTimeoutMs', 'onOutcome']);

/**
 * Gives `settle` the keys that are in doubt, oldest first.  It asks downstream
 * what became of `derivedKey`, and returns the response to store, or calls
 * `release()` if nothing happened, or returns nothing if it cannot tell yet.
 */
export async function reconcile(db: Database, options: ReconcileOptions, settle: (key: DoubtfulKey) => Returned<unknown>): Promise<Reconciled[]> {
  checkOptions(options);
  callable('settle', settle);
  const { leaseMs, poolTimeoutMs, onOutcome } = options;
  const maxKeys = integer('maxKeys', options.maxKeys ?? DEFAULT_MAX_KEYS);
  const next: Call = [RECOVER_NEXT, [options.operation === undefined ? null : text('operation', options.operation), duration('leaseMs', leaseMs)]];
  const done = new Map<string, Reconciled>();

  // One at a time, so that no key's lease runs out while it waits its turn.
  while (done.size < maxKeys) {
    const [row] = await autocommit(db, next, poolTimeoutMs);
    if (!row) break;
    const [scope, key, operation] = row as [string, string, string];
    const [subject, erased, createdAt, ...rest] = row.slice(3);
    const identity = JSON.stringify([scope, key]);
    // An unsettled key comes back behind all the others.
    if (done.has(identity)) break;

    notify(onOutcome, { scope, key, operation, outcome: 'acquired' });
    const lease = new Lease(db, scope, key, leaseMs, rest);
    const response = await lease.during((attempt) => settle({
      ...attempt, scope, key, operation, subject: subject ?? undefined, erased: erased === '1', createdAt: parseDate(createdAt),
    }));

    let state: Reconciled['state'] = lease.released ? 'released' : 'unsettled';
    if (response != null && !lease.released) {
      const stored = toStored(response);
      await lease.finish(stored);
      state = stored.failed ? 'failed' : 'completed';
    }
    done.set(identity, { scope, key, state });
  }
  return [...done.values()];
}
