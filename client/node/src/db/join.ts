// Makes a pool hand the key's transaction to whatever asks from the work's own
// context.  Only `connect` and `query` are wrapped, on that one pool.
import type { Pool, PoolClient } from 'pg';
import { explainLockTimeout } from '../errors';
import { Client, query, workOf } from './client';
import type { PgConnection } from './connection';
import { contexts, destination } from './context';
import { parseControl } from './control';
import { checkOut, LOCK_TIMEOUT, reserve, RESERVE_TIMEOUT_MS } from './pool';
import { plain } from './statement';
import type { Work } from './work';

type Method = (...args: unknown[]) => unknown;
type Connected = (error: unknown, client?: Client | PoolClient, release?: (destroy?: boolean) => void) => void;

const joined = new WeakSet<Pool>();

const ignore = () => undefined;

/** A client in the work's transaction.  If it is still in use after the commit, it becomes one of the pool's. */
function inside(pool: Pool, work: Work): Client {
  let later: Promise<PoolClient> | undefined;
  let released = false;
  const client: Client = new Client(async (config, values) => {
    if (work.open) return work.query(client, config, values, true);
    // Nobody would give back a connection that was taken now.
    if (released) return work.ended().then(() => pool.query(config as string, values as unknown[]));
    later ??= work.ended().then(() => pool.connect());
    return (await later).query(config as string, values as unknown[]);
  }, (destroy) => {
    if (released) return;
    released = true;
    work.release(client);
    later?.then((real) => { real.release(Boolean(destroy)); }, ignore);
  });
  workOf.set(client, work);
  return client;
}

/** The timeout is set for each transaction, because behind a pooler a session's would reach other clients. */
async function withLockTimeout(connection: PgConnection, config: unknown, values: unknown): Promise<unknown> {
  if (connection.status !== 'I') return connection.query(config, values);

  const control = parseControl(config);
  if (!control) await connection.send([...plain('BEGIN'), ...LOCK_TIMEOUT]);
  try {
    return await connection.query(config, values);
  } finally {
    // After an error, COMMIT rolls back.
    if (!control) await connection.commit(() => connection.send(plain('COMMIT')));
    else if ((connection.status as string) === 'T') await connection.send(LOCK_TIMEOUT);
  }
}

/** A client on a reserved connection. */
async function around(pool: Pool): Promise<Client> {
  const { connection, release } = await checkOut(pool, RESERVE_TIMEOUT_MS, reserve(pool, 'outside'));
  let last: Promise<unknown> = Promise.resolve();
  return new Client((config, values) => {
    const result = last.then(() => withLockTimeout(connection, config, values)).catch(explainLockTimeout);
    last = result.catch(ignore);
    return result;
  }, () => void last.then(release));
}

async function connect(pool: Pool, to: NonNullable<ReturnType<typeof destination>>): Promise<Client | PoolClient> {
  if (to instanceof Promise) return to.then(() => pool.connect());
  return to === 'outside' ? around(pool) : inside(pool, to);
}

async function queryAround(pool: Pool, config: unknown, values: unknown): Promise<unknown> {
  const client = await around(pool);
  try {
    return await client.query(config as string, values);
  } finally {
    client.release();
  }
}

/** pg calls back in the context of whoever freed or opened the connection, which may be another request. */
function asUsual(method: Method, args: unknown[]): unknown {
  const context = contexts.getStore();
  const bound = args.map((arg) => (typeof arg === 'function' ? (...results: unknown[]) => contexts.run(context, arg as Method, ...results) : arg));
  return contexts.run(undefined, method, ...bound);
}

export function join(pool: Pool): void {
  if (joined.has(pool)) return;
  joined.add(pool);
  const usual = { connect: pool.connect.bind(pool) as Method, query: pool.query.bind(pool) as Method };

  Object.assign(pool, {
    connect(callback?: Connected) {
      const to = destination(pool);
      if (!to) return asUsual(usual.connect, [callback]);

      const client = connect(pool, to);
      if (!callback) return client;
      client.then((connected) => { callback(undefined, connected, connected.release.bind(connected)); }, (error: unknown) => { callback(error, undefined, ignore); });
      return undefined;
    },

    query(...args: [string, unknown]) {
      const to = destination(pool);
      if (!to) return asUsual(usual.query, args);

      return query((config, values) => {
        if (to === 'outside') return queryAround(pool, config, values);
        const again = () => pool.query(config as string, values as unknown[]);
        if (to instanceof Promise) return to.then(again);
        return to.open ? to.query(to, config, values) : to.ended().then(again);
      }, ...args);
    },
  });
}
