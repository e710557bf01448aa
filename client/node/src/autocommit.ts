// Single statements that must commit by themselves: those of work outside the database.
import type { Pool, PoolClient, PoolConfig } from 'pg';
import { borrow, type Database, isPool } from './database';
import { isConflict, TransactionStateError } from './errors';
import type { Call, Row } from './link';
import { refuseIfHeld, rethrow } from './unit';

const CONFLICT_RETRIES = 5;

/** Two, so that one statement that waits for a lock does not stop every renewal. */
const SPARE: PoolConfig = { min: 0, max: 2, idleTimeoutMillis: 1000, allowExitOnIdle: true };

const spares = new WeakMap<Pool, Pool>();

export async function autocommit(db: Database, call: Call, poolTimeoutMs?: number): Promise<Row[]> {
  const loan = await borrow(db, poolTimeoutMs);
  try {
    for (let retries = CONFLICT_RETRIES; ; retries--) {
      refuseIfHeld(loan.link);
      if (loan.link.status !== 'I') {
        throw new TransactionStateError('work outside the database cannot be part of a transaction, as its claim must commit first: pass a pool');
      }
      try {
        return await loan.link.commit([call]);
      } catch (error) {
        if (!isConflict(error) || retries === 0) rethrow(error);
      }
    }
  } finally {
    loan.giveBack();
  }
}

function spareFor(pool: Pool): Pool {
  let spare = spares.get(pool);
  if (!spare) {
    // The password is not enumerable.
    const config = Object.assign(Object.defineProperties({}, Object.getOwnPropertyDescriptors(pool.options)), SPARE);
    spare = new (pool.constructor as new (config: PoolConfig) => Pool)(config);
    // That is where applications set a connection's role and settings.
    spare.on('connect', (client: PoolClient) => pool.emit('connect', client));
    spares.set(pool, spare);
  }
  return spare;
}

/**
 * `db`, or if that is a pool with nothing free, connections beside it.
 *
 * To keep one of the pool's for the length of the work would not do: work that
 * uses the pool itself would deadlock once each connection was kept.
 */
export function withoutQueue(db: Database): Database {
  if (!isPool(db)) return db;
  const free = db.idleCount + db.options.max - db.totalCount;
  return free > db.waitingCount && !db.ending ? db : spareFor(db);
}
