// For servers where nothing else deletes expired records.
import { setTimeout as sleep } from 'node:timers/promises';
import type { Pool } from 'pg';
import type { Database } from '../db/borrow';
import { contexts } from '../db/context';
import { type AnyPool, isPool } from '../db/pool';
import { type Call, select } from '../db/statement';
import { autocommit, transact } from '../db/transaction';
import { InvalidArgumentError, notify, warn } from '../errors';
import { integer, members } from '../values';

export interface PurgeOptions {
  /** How many records each transaction deletes.  By default 1000. */
  batchSize?: number;
  /** Stops after the batch that is running. */
  signal?: AbortSignal;
}

export interface PurgingOptions extends Omit<PurgeOptions, 'signal'> {
  /** The pause between purges.  By default a minute. */
  intervalMs?: number;
  /** Is told of a purge that failed.  By default that is a process warning. */
  onError?: (error: unknown) => unknown;
}

const DEFAULT_BATCH_SIZE = 1000;
const DEFAULT_INTERVAL_MS = 60_000;
/** The package's own purge lets the call that prompted it go first. */
const DELAY_MS = 1000;

const PURGE = select(['idempotency.purge($1::integer)']);
const NEEDS_PURGING = select(['idempotency.needs_purging()::integer']);

/** When a call on each pool will next prompt a purge. */
const due = new WeakMap<object, number>();
const left = new WeakSet<object>();

const checkOptions = members('the options', ['batchSize', 'signal']);
const checkPurgingOptions = members('the options', ['batchSize', 'intervalMs', 'onError']);

/** Deletes every expired record, and returns how many. */
export async function purge(db: Database, options: PurgeOptions = {}): Promise<number> {
  checkOptions(options);
  const batchSize = integer('batchSize', options.batchSize ?? DEFAULT_BATCH_SIZE);
  let total = 0;
  while (!options.signal?.aborted) {
    const [row] = await transact(db, { apart: isPool(db) || undefined }, (transaction) => transaction.commit([[PURGE, [String(batchSize)]]]));
    const deleted = Number(row?.[0]);
    total += deleted;
    if (deleted < batchSize) break;
  }
  return total;
}

function warnOfFailure(error: unknown): void {
  warn(`expired keys could not be purged: ${String(error)}`);
}

/** Its pauses keep no process alive. */
async function purgeInBackground(pool: Pool): Promise<void> {
  const ask = async (call: Call, pauseMs: number) => {
    await sleep(pauseMs, undefined, { ref: false });
    return pool.ending ? 0 : Number((await autocommit(pool, [call], { apart: 'urgent' }))[0]?.[0]);
  };
  try {
    let more = (await ask([NEEDS_PURGING], DELAY_MS)) === 1;
    while (more) more = (await ask([PURGE, [String(DEFAULT_BATCH_SIZE)]], 1)) === DEFAULT_BATCH_SIZE;
  } catch (error) {
    if (!pool.ending) warnOfFailure(error);
  }
  due.set(pool, Date.now() + DEFAULT_INTERVAL_MS);
}

/**
 * Is told of each call that may take a key, and about once a minute starts a purge.
 *
 * @internal
 */
export function purgeSoon(db: Database, options: { purge?: boolean }): void {
  if (options.purge === false || !isPool(db) || Date.now() < (due.get(db) ?? 0) || left.has(db)) return;
  due.set(db, Infinity);
  void contexts.run(undefined, purgeInBackground, db);
}

/**
 * Leaves the purge of a pool's database to the application.
 *
 * @internal
 */
export function leavePurging(db: Database): void {
  left.add(db);
}

/** Purges now and at intervals, until it is stopped or the pool ends.  Any number of instances may do so at once. */
export function startPurging(pool: AnyPool, options: PurgingOptions = {}): { stop(): Promise<void> } {
  checkPurgingOptions(options);
  if (!isPool(pool)) throw new InvalidArgumentError('startPurging needs a pool');
  const intervalMs = integer('intervalMs', options.intervalMs ?? DEFAULT_INTERVAL_MS);
  const batchSize = integer('batchSize', options.batchSize ?? DEFAULT_BATCH_SIZE);
  const stopping = new AbortController();
  const over = () => stopping.signal.aborted || pool.ending;
  let timer: NodeJS.Timeout | undefined;

  const round = async () => {
    try {
      await purge(pool, { batchSize, signal: stopping.signal });
    } catch (error) {
      if (!over()) notify(options.onError ?? warnOfFailure, error);
    }
    if (!over()) timer = setTimeout(() => void (running = round()), intervalMs).unref();
  };
  let running = round();

  return {
    stop() {
      stopping.abort();
      clearTimeout(timer);
      return running;
    },
  };
}
