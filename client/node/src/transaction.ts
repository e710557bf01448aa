import type { ClientBase, Pool } from 'pg';
import type { Guard } from './guard';

type Callback = (error: unknown, result?: unknown) => void;

interface Config {
  callback?: Callback;
  submit?: unknown;
  handleError?(error: unknown): void;
}

/** The connection that the work is given.  It refuses statements once the call has ended. */
export class Transaction {
  /** @internal */
  readonly guard: Guard;

  /** @internal */
  constructor(guard: Guard) {
    this.guard = guard;
  }

  /** As pg's.  `BEGIN`, `COMMIT` and `ROLLBACK` nest, as a savepoint. */
  readonly query = ((config: string | Config, values?: unknown, callback?: Callback) => {
    if (typeof values === 'function') [values, callback] = [undefined, values as Callback];

    if (typeof config === 'object' && typeof config.submit === 'function') {
      config.callback ??= callback;
      this.guard.query(config, undefined, this).catch((error: unknown) => config.handleError?.(error));
      return config;
    }
    const inConfig = typeof config === 'object' ? config.callback : undefined;
    const result = this.guard.query(inConfig ? { ...(config as Config), callback: undefined } : config, values, this);
    const done = callback ?? inConfig;
    if (!done) return result;
    result.then((rows) => { done(null, rows); }, done);
    return undefined;
  }) as ClientBase['query'];

  /** This transaction in the shape of a pool, for an ORM that takes one. */
  get pool(): Pool {
    const { guard } = this;
    const pool = {
      connect: () => Promise.resolve(Object.assign(new Transaction(guard), { release: () => undefined })),
      query: this.query,
      end: () => Promise.resolve(),
      transaction: this,
    };
    return pool as unknown as Pool;
  }
}
