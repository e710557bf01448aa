// What the application is given in place of a client of pg's.
import { EventEmitter } from 'node:events';
import { escapeIdentifier, escapeLiteral, type Pool, type PoolClient } from 'pg';
import { InvalidArgumentError } from '../errors';
import { isSubmittable } from './connection';
import type { Work } from './work';

/** The work's connection.  `BEGIN`, `COMMIT` and `ROLLBACK` nest on it, and it refuses statements once the call has ended. */
export interface Transaction extends PoolClient {
  /** This transaction in the shape of a pool, for an ORM that takes one. */
  readonly pool: Pool;
}

type Send = (config: unknown, values?: unknown) => Promise<unknown>;
type Callback = (error: unknown, result?: unknown) => void;

interface Config {
  callback?: Callback;
  handleError?(error: unknown): void;
}

/** Gives `send` every form of pg's `query`: with a promise, with a callback, or with a cursor. */
export function query(send: Send, config: string | Config, values?: unknown, callback?: Callback): unknown {
  if (typeof values === 'function') [values, callback] = [undefined, values as Callback];
  const own = typeof config === 'object' ? config : undefined;

  if (own && isSubmittable(config)) {
    own.callback ??= callback;
    send(config).catch((error: unknown) => own.handleError?.(error));
    return config;
  }
  const result = send(own?.callback ? { ...own, callback: undefined } : config, values);
  const done = callback ?? own?.callback;
  if (!done) return result;
  result.then((rows) => { done(null, rows); }, done);
  return undefined;
}

/** The transaction behind each `tx` and `tx.pool`. */
export const workOf = new WeakMap<object, Work>();

export class Client extends EventEmitter {
  readonly query: (config: string | Config, values?: unknown, callback?: Callback) => unknown;
  readonly escapeIdentifier = escapeIdentifier;
  readonly escapeLiteral = escapeLiteral;

  constructor(send: Send, readonly release: (destroy?: unknown) => void = () => undefined) {
    super();
    this.query = query.bind(undefined, send);
  }

  get pool(): Pool | undefined {
    const work = workOf.get(this);
    if (!work) return undefined;
    const pool = {
      connect: () => Promise.resolve(work.client()),
      query: this.query,
      end: () => Promise.resolve(),
      // Prisma takes anything but a real pool for the settings of a new one, whose writes would commit without the key.
      get connectionString(): never {
        throw new InvalidArgumentError('tx.pool cannot open connections: give Prisma the pool itself, which joins the transaction');
      },
    };
    workOf.set(pool, work);
    return pool as unknown as Pool;
  }
}
