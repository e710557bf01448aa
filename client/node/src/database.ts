// From whatever the application holds to a link that our statements can use.
import type { ClientBase, Pool, PoolClient } from 'pg';
import { ConnectionError, InvalidArgumentError, TransactionStateError } from './errors';
import { ForeignTransaction, type QueryFunction } from './foreign';
import type { Link } from './link';
import { Session } from './session';
import { Transaction } from './transaction';
import { integer } from './values';

/** The argument of the callback of `transaction()` in Knex, Kysely or Drizzle. */
export type OrmTransaction = { isTransaction?: boolean } | { rollback(): unknown };

export type Database = Pool | ClientBase | Transaction | OrmTransaction | QueryFunction;

/** The members by which the kinds of Database are told apart. */
interface Shape {
  query?: unknown;
  transaction?: unknown;
  isTransaction?: boolean;
  client?: { acquireConnection?(): Promise<Database> };
  session?: { client?: Database };
  executeQuery?(query: object): Promise<{ rows: object[] }>;
}

export interface Loan {
  readonly link: Link;
  /** Gives a pool's connection back, or has it closed if it is in any way suspect. */
  giveBack(suspect?: boolean): void;
}

const foreign = new WeakMap<object, ForeignTransaction>();

const ignore = () => undefined;

export function isPool(db: unknown): db is Pool {
  return typeof db === 'object' && db !== null && 'totalCount' in db;
}

function checkOut(pool: Pool, timeoutMs: number | undefined): Promise<PoolClient> {
  // A pool with no listener ends the process when it loses an idle connection.
  if (pool.listenerCount('error') === 0) pool.on('error', ignore);

  return new Promise((resolve, reject) => {
    let late = false;
    const timer = timeoutMs === undefined ? undefined : setTimeout(() => {
      late = true;
      reject(new ConnectionError(`the pool had no free connection within ${String(timeoutMs)} ms`));
    }, timeoutMs);

    pool.connect((error, client) => {
      clearTimeout(timer);
      if (!client) reject(new ConnectionError(`could not get a connection: ${String(error?.message)}`, { cause: error }));
      else if (late) client.release();
      else resolve(client);
    });
  });
}

async function borrowFromPool(pool: Pool, timeoutMs: number | undefined): Promise<Loan> {
  const client = await checkOut(pool, timeoutMs);
  try {
    const link = Session.of(client);
    const readying = link.ready();
    if (readying) await readying;
    // Nobody would commit a transaction that we joined here.
    if (link.status !== 'I') {
      throw new TransactionStateError('the pool gave out a connection in a transaction: it was released without COMMIT or ROLLBACK');
    }
    return {
      link,
      giveBack: (suspect = false) => {
        client.release(suspect || link.failure !== undefined || link.status !== 'I');
      },
    };
  } catch (error) {
    client.release(true);
    throw error;
  }
}

function foreignLink(owner: object, execute: QueryFunction): Link {
  let link = foreign.get(owner);
  if (!link) foreign.set(owner, (link = new ForeignTransaction(execute)));
  return link;
}

async function linkOf(db: Database | null | undefined): Promise<Link> {
  const shape = (db ?? {}) as Shape;

  if (db instanceof Transaction) return db.guard;
  if (shape.transaction instanceof Transaction) return shape.transaction.guard;
  if (shape.isTransaction && shape.client?.acquireConnection) return linkOf(await shape.client.acquireConnection()); // Knex
  if (shape.session?.client && !isPool(shape.session.client)) return linkOf(shape.session.client); // Drizzle
  if (shape.isTransaction && shape.executeQuery) { // Kysely
    const execute = shape.executeQuery.bind(shape);
    return foreignLink(shape, async (sql, parameters) => {
      const query = { kind: 'RawNode', sqlFragments: [sql], parameters: [] };
      return (await execute({ sql, parameters, query, queryId: { queryId: 'pg-idempotency' } })).rows;
    });
  }
  if (typeof db === 'function' && !shape.client) return foreignLink(db, db);
  if (typeof shape.query === 'function' && 'Query' in shape.constructor) return Session.of(db as ClientBase);
  throw new InvalidArgumentError('the first argument must be a pool or client of pg, or an open transaction of Knex, Kysely or Drizzle');
}

async function borrowConnection(db: Database): Promise<Loan> {
  const link = await linkOf(db);
  await link.ready();
  return { link, giveBack: ignore };
}

/** Returns a link whose status is known. */
export function borrow(db: Database, poolTimeoutMs?: number): Promise<Loan> {
  if (poolTimeoutMs !== undefined) integer('poolTimeoutMs', poolTimeoutMs);
  return isPool(db) ? borrowFromPool(db, poolTimeoutMs) : borrowConnection(db);
}
