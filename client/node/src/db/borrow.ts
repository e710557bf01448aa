// From whatever the application holds to a connection that our statements can use.
import { Socket } from 'node:net';
import type { Client, ClientBase, Pool } from 'pg';
import { type OrmTransaction, type QueryFunction, unwrap } from '../adapters/orms';
import { InvalidArgumentError, TransactionStateError } from '../errors';
import { type Transaction, workOf } from './client';
import type { Connection } from './connection';
import { destination } from './context';
import { join } from './join';
import { type AnyPool, checkOut, connectionOf, hasFreeConnection, isPool, reserve, RESERVE_TIMEOUT_MS } from './pool';
import type { Work } from './work';

export type Database = AnyPool | ClientBase | Transaction | OrmTransaction | QueryFunction;

export interface BorrowOptions {
  /** How long to wait for a connection from a pool.  By default as long as the pool does. */
  poolTimeoutMs?: number;
  /**
   * For a transaction that must commit by itself, and so never joins.  One that is `urgent` does not wait in the pool's queue either.
   *
   * @internal
   */
  apart?: true | 'urgent';
  /**
   * For one that runs no work, so that another call on the same client can wait for it.
   *
   * @internal
   */
  brief?: true;
}

export interface Borrowed {
  readonly connection: Connection;
  /** The pool that joins work on it. */
  readonly pool?: Pool;
  /** Whether it was taken beside a transaction of the same request, whose locks it must not wait for. */
  readonly beside?: boolean;
  readonly release: () => void;
}

/** The application's own connections that one of our calls is using, each with its end if that is near. */
const inUse = new WeakMap<Connection, Promise<void> | undefined>();

async function fromWork(work: Work): Promise<Borrowed> {
  const { connection, done } = await work.lend();
  return { connection, pool: work.pool, release: done };
}

function fromPool(pool: Pool, options: BorrowOptions): Promise<Borrowed> {
  const { poolTimeoutMs, apart } = options;
  join(pool);
  if (apart === 'urgent') return checkOut(pool, RESERVE_TIMEOUT_MS, hasFreeConnection(pool) ? pool : reserve(pool, 'urgent'));
  const to = destination(pool);
  if (!to) return checkOut(pool, poolTimeoutMs);
  if (to === 'outside' || apart) return checkOut(pool, poolTimeoutMs ?? RESERVE_TIMEOUT_MS, reserve(pool, 'outside'));
  if (to instanceof Promise) return to.then(() => fromPool(pool, options));
  return to.open ? fromWork(to) : to.ended().then(() => fromPool(pool, options));
}

function fromClient(client: Partial<Client>): Connection {
  if (typeof client.query !== 'function' || !client.connection) {
    throw new InvalidArgumentError('the first argument must be a pool or client of pg (not pg.native), or an open transaction of Knex, Kysely or Drizzle');
  }
  const { stream } = client.connection;
  if (stream instanceof Socket && stream.pending && !stream.connecting && !stream.destroyed) {
    throw new InvalidArgumentError('the client is not connected: call client.connect() first');
  }
  return connectionOf(client as Client);
}

async function fromOther(db: unknown, { brief }: BorrowOptions): Promise<Borrowed> {
  const { client = {}, connection: foreign } = await unwrap(db);
  const work = workOf.get(client);
  if (work) return fromWork(work);

  const connection = foreign ?? fromClient(client);
  while (inUse.get(connection)) await inUse.get(connection);
  if (inUse.has(connection)) throw new TransactionStateError('the connection is in use by another call: wait for that, or inside its work pass tx');

  let wake: (() => void) | undefined;
  inUse.set(connection, brief && new Promise((resolve) => (wake = resolve)));
  const release = () => {
    inUse.delete(connection);
    wake?.();
  };
  // The application may have sent a BEGIN without waiting for it.
  await connection.send([]).catch((error: unknown) => {
    release();
    throw error;
  });
  return { connection, release };
}

/** Returns a connection whose status is known. */
export function borrow(db: Database, options: BorrowOptions): Promise<Borrowed> {
  return isPool(db) ? fromPool(db, options) : fromOther(db, options);
}
