import type { Database } from '../db/borrow';
import { type Call, select } from '../db/statement';
import { autocommit } from '../db/transaction';
import { InvalidArgumentError, notify } from '../errors';
import { callable, duration, integer, jsonb, members, text } from '../values';
import { finishCall, type OutcomeHook, type Response, type Returned, type Stored, toStored } from './answer';
import type { LeaseOptions } from './external';
import { type Attempt, Lease } from './lease';
import { parseDate } from './records';

export interface ReconcileOptions extends LeaseOptions {
  /** Whose keys to take.  A reconciler knows one outside system, and would release another's keys as never seen. */
  operation: string;
  /** Allows a bare method as the operation, which all routes without an `operation` share. */
  anyRoute?: boolean;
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

/** What a retry will get.  For the key of a route, give `json`, or `body` and `headers`. */
export interface Settlement extends Response {
  json?: unknown;
  headers?: Record<string, string | string[]>;
}

export interface Reconciled {
  scope: string;
  key: string;
  /** An `unsettled` key is in doubt again when the reconciler's lease has run out. */
  state: 'completed' | 'failed' | 'released' | 'unsettled';
}

const DEFAULT_MAX_KEYS = 100;
const METHOD = /^(?:POST|PATCH|PUT|DELETE)\b/;

const RECOVER_NEXT = select([
  'scope', 'key', 'subject', 'erased::integer', 'EXTRACT(epoch FROM created_at)',
  'token', 'attempt', 'checkpoint', 'idempotency.derive_key(scope, key)', 'EXTRACT(epoch FROM $2::interval)',
], 'idempotency.recover_next($1::text, 1, $2::interval)');

const checkOptions = members('the options', ['operation', 'anyRoute', 'maxKeys', 'leaseMs', 'isolation', 'poolTimeoutMs', 'onOutcome']);
const checkHttp = members('a response with json or headers', ['status', 'json', 'body', 'headers', 'failed']);

function checkOperation({ operation, anyRoute }: ReconcileOptions): string {
  if (typeof operation !== 'string') throw new InvalidArgumentError("reconcile needs an operation, so that it never releases another route's key");
  if (METHOD.exec(operation)?.[0] === operation && anyRoute !== true) {
    throw new InvalidArgumentError(`${operation} is the operation of every route that has no other: name the route's, or pass anyRoute if this reconciler knows them all`);
  }
  return text('operation', operation);
}

function toRecord(operation: string, settlement: Settlement): Stored {
  const { json, headers, status = 200, body, failed = status >= 400 } = settlement;
  if (json === undefined && headers === undefined) {
    const stored = toStored(settlement);
    if (stored.result === null || stored.body !== null) return stored;
    if (METHOD.test(operation)) throw new InvalidArgumentError('an HTTP caller is never sent result: return json, or body and headers');
    // The record does not say whether a route with a name made it, and a route replays only the body.
    return stored.status === null ? stored : { ...stored, body: Buffer.from(stored.result) };
  }
  checkHttp(settlement);
  if (json !== undefined && body !== undefined) throw new InvalidArgumentError('a response cannot have both json and body');
  const named = Object.entries(headers ?? {}).map(([name, value]) => [name.toLowerCase(), Array.isArray(value) ? value : text(`the header ${name}`, value)] as const);
  const result = { headers: { ...(json !== undefined && { 'content-type': 'application/json' }), ...Object.fromEntries(named) } };
  return toStored({ status, failed, result, body: jsonb('json', json) ?? body ?? '' });
}

/**
 * Gives `settle` an operation's keys that are in doubt, oldest first.  It asks
 * downstream what became of `derivedKey`, and returns the response to store, or
 * calls `release()` if nothing happened, or returns nothing if it cannot tell yet.
 */
export async function reconcile(db: Database, options: ReconcileOptions, settle: (key: DoubtfulKey) => Returned<Settlement>): Promise<Reconciled[]> {
  checkOptions(options);
  callable('settle', settle);
  const operation = checkOperation(options);
  const maxKeys = integer('maxKeys', options.maxKeys ?? DEFAULT_MAX_KEYS);
  const next: Call = [RECOVER_NEXT, [operation, duration('leaseMs', options.leaseMs)]];
  const done = new Map<string, Reconciled>();

  // One at a time, so that no key's lease runs out while it waits its turn.
  while (done.size < maxKeys) {
    const [row] = await autocommit(db, [next], { poolTimeoutMs: options.poolTimeoutMs });
    if (!row) break;
    const [scope, key] = row as [string, string];
    const [subject, erased, createdAt, ...rest] = row.slice(2);
    const identity = JSON.stringify([scope, key]);
    // An unsettled key comes back behind all the others.
    if (done.has(identity)) break;

    notify(options.onOutcome, { scope, key, operation, outcome: 'acquired' });
    const lease = new Lease(db, options, scope, key, rest);
    const stored = await lease.during(async (attempt) => {
      const settlement = await settle({ ...attempt, scope, key, operation, subject: subject ?? undefined, erased: erased === '1', createdAt: parseDate(createdAt) });
      return settlement == null || lease.released ? undefined : toRecord(operation, settlement);
    });

    await (stored ? lease.store(finishCall(scope, key, lease.token, stored), true) : lease.drop());
    const unstored = lease.released ? 'released' : 'unsettled';
    done.set(identity, { scope, key, state: stored ? (stored.failed ? 'failed' : 'completed') : unstored });
  }
  return [...done.values()];
}
