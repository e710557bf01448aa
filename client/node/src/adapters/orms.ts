// An ORM's open transaction, as a connection that our statements can be sent through.
import type { Connection } from '../db/connection';
import type { Call, Row } from '../db/statement';
import { InvalidArgumentError, serverError } from '../errors';

/** The argument of the callback of `transaction()` in Knex, Kysely or Drizzle. */
export type OrmTransaction = { isTransaction?: boolean } | { rollback(): unknown };

/** Runs one statement, with `$1` placeholders, in an open transaction, and returns its rows. */
export type QueryFunction = (text: string, values: unknown[]) => PromiseLike<object[]>;

type Execute = (text: string, values: unknown[]) => PromiseLike<{ rows: object[] } | object[]>;

/** The members by which the ORMs are told apart. */
interface Shape {
  isTransaction?: boolean;
  client?: { acquireConnection?(): Promise<object> };
  executeQuery?(query: object): ReturnType<Execute>;
  execute?(query: object): ReturnType<Execute>;
  rollback?: unknown;
}

/** A transaction whose connection we cannot see.  Drivers differ in how they convert values, so only text goes in and out. */
class ForeignTransaction implements Connection {
  // If there is no transaction, or it ends, the server refuses our savepoint.
  readonly status = 'T';
  readonly endings = 0;
  readonly failure = undefined;
  readonly busy = false;
  readonly savepoint = 'pgidem_orm';

  constructor(private readonly execute: Execute) {}

  async send(calls: readonly Call[]): Promise<Row[]> {
    const rows: Row[] = [];
    for (const [{ asText, text, translate }, values = []] of calls) {
      const texts = values.map((value) => (value instanceof Buffer ? `\\x${value.toString('hex')}` : value));
      const result = await this.query(asText ?? text, texts).catch((wrapped: unknown) => {
        // An ORM's own error may quote the payload.
        const error = serverError(wrapped) ?? wrapped;
        throw translate?.(error) ?? error;
      });
      for (const row of result.rows) rows.push((Object.values(row) as Row).map((column) => column?.slice(1) ?? null));
    }
    return rows;
  }

  async query(config: unknown, values?: unknown): Promise<{ rows: object[] }> {
    if (typeof config !== 'string') throw new InvalidArgumentError('in this kind of transaction, tx.query takes only text and values');
    const result = await this.execute(config, (values ?? []) as unknown[]);
    return Array.isArray(result) ? { rows: result } : result;
  }

  abandon(): Promise<void> {
    // The connection is its owner's.
    return Promise.resolve();
  }
}

const transactions = new WeakMap<object, Connection>();

function foreign(owner: object, execute: Execute): { connection: Connection } {
  const connection = transactions.get(owner) ?? new ForeignTransaction(execute);
  transactions.set(owner, connection);
  return { connection };
}

/** Returns a connection, or else what should be a client of pg's. */
export async function unwrap(db: unknown): Promise<{ connection?: Connection; client?: object }> {
  const shape = Object(db) as Shape;
  const executeQuery = shape.executeQuery?.bind(shape);
  const execute = shape.execute?.bind(shape);

  if (shape.isTransaction && shape.client?.acquireConnection) return { client: await shape.client.acquireConnection() }; // Knex
  if (shape.isTransaction && executeQuery) { // Kysely
    return foreign(shape, (sql, parameters) =>
      executeQuery({ sql, parameters, query: { kind: 'RawNode', sqlFragments: [sql], parameters: [] }, queryId: { queryId: 'pg-idempotency' } }));
  }
  if (shape.rollback && execute) { // Drizzle
    return foreign(shape, (sql, params) => execute({ getSQL: () => ({ toQuery: () => ({ sql, params }) }) }));
  }
  return typeof db === 'function' && !shape.client ? foreign(db, db as QueryFunction) : { client: shape };
}
