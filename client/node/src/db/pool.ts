// Connections from the application's pool, and a few reserved ones beside it.
import { setTimeout as sleep } from 'node:timers/promises';
import type { Client, Pool, PoolClient, PoolConfig } from 'pg';
import { ConnectionError, TransactionStateError } from '../errors';
import { PgConnection } from './connection';
import { contexts } from './context';
import { plain, type Row, select } from './statement';

/** A pool of pg's, or of a driver that is built on it and has its own copy of the types, as Neon's has. */
export interface AnyPool {
  readonly totalCount: number;
  connect(): Promise<object>;
}

export interface Checkout {
  readonly connection: PgConnection;
  readonly pool: Pool;
  /** Whether it is one of those that are reserved for stepping out of a transaction. */
  readonly beside: boolean;
  /** Gives the connection back, or has it closed if it is in any way suspect. */
  readonly release: () => void;
}

/** Work that steps out has a reserve of its own, so that it can never hold up a lease's renewal. */
const RESERVE_SIZES = { outside: 4, urgent: 2 };

/** How long to wait for a reserved connection, and on it for a lock. */
export const RESERVE_TIMEOUT_MS = 5000;
export const LOCK_TIMEOUT = plain("SET LOCAL lock_timeout = '2s'");

/** Behind a pooler, the backend is ours only as long as it is in the transaction that we saw. */
const TERMINATE = select(['pg_catalog.pg_terminate_backend(pid, 2000)'], `(SELECT pid FROM pg_catalog.pg_stat_get_activity($1::integer)
  WHERE EXTRACT(epoch FROM xact_start) = $2::numeric) backend`);

const connections = new WeakMap<Client, PgConnection>();
const reserves = new WeakMap<Pool, Partial<Record<keyof typeof RESERVE_SIZES, Pool>>>();

const ignore = () => undefined;

export function isPool(db: unknown): db is Pool {
  return typeof db === 'object' && db !== null && 'totalCount' in db;
}

export function connectionOf(client: Client): PgConnection {
  let connection = connections.get(client);
  if (!connection) connections.set(client, (connection = new PgConnection(client)));
  return connection;
}

export function reserve(pool: Pool, purpose: keyof typeof RESERVE_SIZES): Pool {
  const known = reserves.get(pool) ?? {};
  reserves.set(pool, known);
  if (!known[purpose]) {
    // The password is not enumerable.
    const config: PoolConfig = Object.defineProperties({}, Object.getOwnPropertyDescriptors(pool.options));
    Object.assign(config, { min: 0, max: RESERVE_SIZES[purpose], idleTimeoutMillis: 1000, allowExitOnIdle: true });
    known[purpose] = new (pool.constructor as new (config: PoolConfig) => Pool)(config);
    // That is where applications set a connection's role and settings.
    known[purpose].on('connect', (client: PoolClient) => pool.emit('connect', client));
  }
  return known[purpose];
}

export function hasFreeConnection(pool: Pool): boolean {
  return pool.idleCount + pool.options.max - pool.totalCount > pool.waitingCount && !pool.ending;
}

async function terminate(pool: Pool, backend: Row): Promise<void> {
  const { connection, release } = await checkOut(pool, RESERVE_TIMEOUT_MS, reserve(pool, 'urgent'));
  // It is the role that logged in which may end its other sessions.
  await connection.send([...plain('BEGIN', 'SET LOCAL ROLE NONE'), [TERMINATE, backend], ...plain('COMMIT')]).finally(release);
}

function connect(source: Pool, timeoutMs: number | undefined): Promise<PoolClient> {
  // A pool with no listener ends the process when it loses an idle connection.
  if (source.listenerCount('error') === 0) source.on('error', ignore);

  return new Promise((resolve, reject) => {
    let late = false;
    const timer = timeoutMs === undefined || source.idleCount > source.waitingCount ? undefined : setTimeout(() => {
      late = true;
      reject(new ConnectionError(`the pool had no free connection within ${String(timeoutMs)} ms`));
    }, timeoutMs);

    // A socket keeps the context in which it was opened, and would hand it to whoever uses it next.
    contexts.run(undefined, () => {
      source.connect((error, client) => {
        clearTimeout(timer);
        if (!client) reject(new ConnectionError(`could not get a connection: ${String(error?.message)}`, { cause: error }));
        else if (late) client.release();
        else resolve(client);
      });
    });
  });
}

/** Takes an idle connection from `source`, which is `pool` or one of its reserves. */
export async function checkOut(pool: Pool, timeoutMs: number | undefined, source = pool): Promise<Checkout> {
  const client = await connect(source, timeoutMs);
  try {
    const connection = connectionOf(client);
    if (!connection.terminate) {
      // Behind a pooler whose backends are all stuck, this would wait for the statement that it is to stop.
      connection.terminate = (backend) => Promise.race([terminate(pool, backend), sleep(RESERVE_TIMEOUT_MS, undefined, { ref: false })]);
      await connection.send([]);
    }
    // Nobody would commit a transaction that we joined here.
    if (connection.status !== 'I') {
      throw new TransactionStateError('the pool gave out a connection in a transaction: it was released without COMMIT or ROLLBACK');
    }
    const release = () => {
      contexts.run(undefined, () => { client.release(connection.failure !== undefined || connection.status !== 'I'); });
    };
    return { connection, pool, beside: source === reserves.get(pool)?.outside, release };
  } catch (error) {
    client.release(true);
    throw error;
  }
}
