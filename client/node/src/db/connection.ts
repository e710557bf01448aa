// What we know of one of pg's connections.  It comes from the server's
// messages, so it holds whoever sent the statement, and however they spelt it.
import type { Client, Submittable, Connection as Wire } from 'pg';
import { ConnectionError, OutcomeUnknownError, sqlstate } from '../errors';
import { Batch, IDENTIFY } from './batch';
import { type Call, plain, type Row } from './statement';

/** Whatever our statements can be sent through: a connection, or a transaction on one. */
export interface Connection {
  /** As the protocol has it: idle, in a transaction, or in one that has failed. */
  readonly status: 'I' | 'T' | 'E';
  /** Changes whenever a transaction ends. */
  readonly endings: number;
  /** Why the connection is of no more use. */
  readonly failure: ConnectionError | undefined;
  /** Whether a statement is running. */
  readonly busy: boolean;
  /** The name for a savepoint, which differs from that of any call around this one. */
  readonly savepoint: string;

  /** Runs statements up to the first error, in one round trip if it can, and returns all their rows. */
  send(calls: readonly Call[]): Promise<Row[]>;
  /** Runs a statement of the application's, given as pg takes it. */
  query(config: unknown, values?: unknown): Promise<unknown>;
  /** Closes the connection, which rolls back whatever is open on it. */
  abandon(reason: unknown): Promise<void>;
}

/** The SQL of a statement of the application's. */
export function textOf(config: unknown): string {
  const text = typeof config === 'string' ? config : (config as { text?: unknown } | undefined)?.text;
  return typeof text === 'string' ? text : '';
}

/** Whether a statement of the application's is a cursor or a stream, which has the connection until its owner ends it. */
export function isSubmittable(config: unknown): config is Submittable {
  return typeof (config as { submit?: unknown } | undefined)?.submit === 'function';
}

/** Only its text tells ROLLBACK AND CHAIN from ROLLBACK TO: they have the same tag, and leave the same status. */
const CHAINS = /\b(?:rollback|abort)\b[^;]*\band\b(?!\s+no\b)[^;]*\bchain\b/i;

const NOT_PREPARED = '26000';

export class PgConnection implements Connection {
  status: Connection['status'] = 'I';
  endings = 0;
  failure: ConnectionError | undefined;
  readonly savepoint = 'pgidem';
  /** Ends a backend from another connection, where there is a pool to make one. */
  terminate: ((backend: Row) => Promise<unknown>) | undefined;

  private wire: Wire | undefined;
  /** The pid and the start of the open transaction, if we began it. */
  private backend: Row | undefined;
  private firstPid: Row[number] | undefined;
  /** The statements that the backend has prepared.  Once a pooler has moved us to another, or one is lost, we prepare none. */
  private prepared: Set<string> | undefined;
  private awaitingReply = false;
  private beginning = false;
  private closing: Promise<void> | undefined;
  private committing = false;
  /** The application's statement that is running, and whether it has had the tag ROLLBACK. */
  private running: unknown;
  private rolledBack = false;
  private standbyWaitsCancelled = 0;

  constructor(readonly client: Client) {
    // With no listener, a lost connection would end the process.
    client.on('error', (error) => this.fail(error));
    client.on('notice', (notice) => {
      if (notice.routine === 'SyncRepWaitForLSN') this.standbyWaitsCancelled++;
    });
  }

  /** It stays so between the two tries of `begin`, or a timeout would give it back to the pool before the second. */
  get busy(): boolean {
    return this.awaitingReply || this.beginning;
  }

  /** pg hands its connection to a Submittable.  Ours is always the first thing that we send. */
  submitted(wire: Wire): void {
    if (this.wire) return;
    this.wire = wire;
    wire.prependListener('readyForQuery', ({ status }: Pick<Connection, 'status'>) => {
      this.status = status;
      this.awaitingReply = this.rolledBack = false;
      if (status !== 'I') return;
      this.endings++;
      this.backend = undefined;
    });
    wire.prependListener('commandComplete', ({ text }: { text: string }) => {
      this.noteTag(text);
    });
  }

  identified(backend: Row): void {
    this.backend = backend;
    if (this.firstPid === undefined) [this.firstPid, this.prepared] = [backend[0], new Set()];
    else if (this.firstPid !== backend[0]) this.prepared = undefined;
  }

  /**
   * As `send`, for statements that begin a transaction.  Only here can a pooler move us, and
   * nothing is lost yet.  So we trust that the backend is the same, and otherwise begin again.
   */
  async begin(begin: Call, calls: readonly Call[]): Promise<Row[]> {
    const { prepared } = this;
    const all: Call[] = [begin, [IDENTIFY], ...calls];
    // Unless this batch uses one, it cannot show that a pooler has dropped the others.
    if (!prepared?.has(String(IDENTIFY.name))) prepared?.clear();
    this.beginning = true;
    try {
      return await this.send(all, prepared);
    } catch (error) {
      if (!prepared || sqlstate(error) !== NOT_PREPARED) throw error;
      return await this.send(this.status === 'I' ? all : [...plain('ROLLBACK'), ...all]);
    } finally {
      this.beginning = false;
    }
  }

  send(calls: readonly Call[], prepared = this.backend && this.prepared): Promise<Row[]> {
    return new Promise((resolve, reject) => {
      this.submit(calls, prepared, (error, rows = []) => {
        if (!error && !this.closing) {
          resolve(rows);
          return;
        }
        if (sqlstate(error) === NOT_PREPARED) this.prepared = undefined;
        if (sqlstate(error) === undefined) void this.abandon(error);
        this.explain(error).catch(reject);
      });
    });
  }

  /** Awaits statements whose end is a commit. */
  async commit(send: () => Promise<Row[]>): Promise<Row[]> {
    if (this.failure) throw this.failure;
    const cancelled = this.standbyWaitsCancelled;
    let rows;
    try {
      this.committing = true;
      rows = await send();
    } catch (error) {
      if (!(error instanceof ConnectionError)) throw error;
      throw new OutcomeUnknownError('the connection failed during the commit, which may have happened', { cause: error.cause });
    } finally {
      this.committing = false;
    }
    if (this.standbyWaitsCancelled !== cancelled) {
      throw new OutcomeUnknownError('committed locally, but the wait for a synchronous standby was cancelled');
    }
    return rows;
  }

  query(config: unknown, values?: unknown): Promise<unknown> {
    if (isSubmittable(config)) {
      // A cursor or a stream reports to its owner.  We only need to know when it is over.
      this.client.query(config);
      return this.send([]);
    }
    this.running = config;
    this.awaitingReply = true;
    return this.client.query(config as string, values as unknown[]).catch((error: unknown) => this.explain(error));
  }

  abandon(reason: unknown): Promise<void> {
    this.fail(reason);
    // A backend that is running a statement would not see us go, and would keep the key.
    const stuck = this.busy && !this.committing && sqlstate(reason) === undefined;
    const stopping = stuck && this.backend && !this.closing ? this.terminate?.(this.backend) : undefined;
    return (this.closing ??= Promise.allSettled([stopping]).then(() => {
      // A pool drops a client that has been ended, whoever releases it.
      void this.client.end();
      this.wire?.stream.destroy();
    }));
  }

  private fail(cause: unknown): ConnectionError {
    return (this.failure ??= new ConnectionError(`the connection to the database failed: ${(cause as Error).message}`, { cause }));
  }

  /** A transaction can end, and another begin, between two reports of the status. */
  private noteTag(tag: string): void {
    if (tag === 'COMMIT' || tag === 'PREPARE TRANSACTION' || (this.rolledBack && (tag === 'BEGIN' || tag === 'START TRANSACTION'))) {
      this.endings++;
    } else if (tag === 'ROLLBACK') {
      this.rolledBack = true;
      if (CHAINS.test(textOf(this.running))) this.endings++;
    } else if (tag === 'DISCARD ALL' || tag === 'DEALLOCATE ALL') {
      this.prepared?.clear();
    }
  }

  private submit(calls: readonly Call[], prepared: Set<string> | undefined, callback: (error: unknown, rows?: Row[]) => void): void {
    this.running = undefined;
    if (this.failure) {
      callback(this.failure);
      return;
    }
    this.awaitingReply = true;
    this.client.query(new Batch(calls, this, prepared, callback));
  }

  /** pg reports an error before it is known whether the connection has survived it, and in what status. */
  private async explain(error: unknown): Promise<never> {
    if (!(await new Promise((resolve) => { this.submit([], undefined, resolve); }))) throw error;
    await this.abandon(error);
    throw this.fail(error);
  }
}
