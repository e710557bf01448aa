// For servers where nothing else deletes expired records.
import type { Pool } from 'pg';
import { notify } from './answer';
import { type Database, isPool } from './database';
import { InvalidArgumentError, warn } from './errors';
import { select } from './link';
import { inUnit } from './unit';
import { members, integer } from './values';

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

const PURGE = select(['idempotency.purge($1)']);

const checkOptions = members('the options', ['batchSize', 'signal']);
const checkPurgingOptions = members('the options', ['batchSize', 'intervalMs', 'onError']);

/** Deletes every expired record, and returns how many. */
export async function purge(db: Database, options: PurgeOptions = {}): Promise<number> {
  checkOptions(options);
  const batchSize = integer('batchSize', options.batchSize ?? DEFAULT_BATCH_SIZE);
  let total = 0;
  while (!options.signal?.aborted) {
    const [row] = await inUnit(db, {}, (unit) => unit.only([PURGE, [String(batchSize)]]));
    const deleted = Number(row?.[0]);
    total += deleted;
    if (deleted < batchSize) break;
  }
  return total;
}

function warnOfFailure(error: unknown): void {
  warn(`expired keys could not be purged: ${String(error)}`);
}

/** Purges now and at intervals, until it is stopped or the pool ends.  Any number of instances may do so at once. */
export function startPurging(pool: Pool, options: PurgingOptions = {}): { stop(): Promise<void> } {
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
