// What we know of one of pg's connections.  It is read off the wire, so it
// holds whoever sent the statement, and however they spelt it.
import type { Client, ClientBase, Connection, Submittable } from 'pg';
import { batchClass } from './batch';
import { ConnectionError, InvalidArgumentError, OutcomeUnknownError, sqlstate } from './errors';
import { type Call, isSubmittable, type Link, plain, type Row, textOf } from './link';

/** The members of pg's client that its published types leave out. */
type Driver = Client & { processID: number; secretKey: number; readyForQuery?: boolean; _connected: boolean; _connecting: boolean };

interface CancelConnection extends Connection {
  connect(portOrPath: number | string, host?: string): void;
  cancel(processID: number, secretKey: number): void;
}

const CANCEL_TIMEOUT_MS = 2000;

/** Only its text tells ROLLBACK AND CHAIN from ROLLBACK TO: they have the same tag, and leave the same status. */
const CHAINS = /\b(?:rollback|abort)\b[^;]*\band\b(?!\s+no\b)[^;]*\bchain\b/i;

const PROBE = plain('SELECT pg_catalog.pg_backend_pid()');

export class Session implements Link {
  status: Link['status'] = 'I';
  endings = 0;
  failure: Error | undefined;
  readonly depth = 0;
  held = false;

  private readonly Batch;
  private prepared: Set<string> | undefined;
  private probed = false;
  private closing: Promise<void> | undefined;
  /** The application's statement that is running, and whether it has had the tag ROLLBACK. */
  private running: unknown;
  private rolledBack = false;
  private standbyWaitsCancelled = 0;

  private static readonly all = new WeakMap<object, Session>();

  static of(client: ClientBase): Session {
    let session = Session.all.get(client);
    // eslint-disable-next-line @typescript-eslint/no-unsafe-class-instance-assignment -- the constructor checks it
    if (!session) Session.all.set(client, (session = new Session(client as Driver)));
    return session;
  }

  private constructor(private readonly client: Driver) {
    if (!('connection' in (client as object))) {
      throw new InvalidArgumentError('pg.native is not supported: use the JavaScript client of pg');
    }
    if (!client._connected && !client._connecting) {
      throw new InvalidArgumentError('the client is not connected: call client.connect() first');
    }
    this.Batch = batchClass(client);

    // With no listener, a lost connection would end the process.
    client.on('error', (error) => (this.failure ??= error));
    client.on('notice', (notice) => {
      if (notice.routine === 'SyncRepWaitForLSN') this.standbyWaitsCancelled++;
    });
    client.connection.prependListener('readyForQuery', ({ status }: Pick<Link, 'status'>) => {
      this.status = status;
      this.rolledBack = false;
      if (status === 'I') this.endings++;
    });
    client.connection.prependListener('commandComplete', ({ text }: { text: string }) => {
      this.noteTag(text);
    });
  }

  /** A transaction can end, and another begin, between two reports of the status. */
  private noteTag(tag: string): void {
    if (tag === 'COMMIT' || tag === 'PREPARE TRANSACTION' || (this.rolledBack && (tag === 'BEGIN' || tag === 'START TRANSACTION'))) {
      this.endings++;
    } else if (tag === 'ROLLBACK') {
      this.rolledBack = true;
      if (CHAINS.test(textOf(this.running) ?? '')) this.endings++;
    } else if (tag === 'DISCARD ALL' || tag === 'DEALLOCATE ALL') {
      this.prepared?.clear();
    }
  }

  ready(): Promise<void> | undefined {
    if (!this.probed) return this.probe();
    // The application may have sent a BEGIN without waiting for it.
    return this.client.readyForQuery ? undefined : this.send([]).then(() => undefined);
  }

  private async probe(): Promise<void> {
    try {
      const [[pid] = []] = await this.send(PROBE);
      // A pooler gives out a pid of its own making, and may move us between backends.
      if (Number(pid) === this.client.processID) this.prepared ??= new Set();
      this.probed = true;
    } catch (error) {
      if (sqlstate(error) !== '25P02') throw error;
    }
  }

  send(calls: readonly Call[]): Promise<Row[]> {
    return new Promise((resolve, reject) => {
      this.submit(calls, (error, rows = []) => {
        if (!error) {
          resolve(rows);
          return;
        }
        const code = sqlstate(error);
        if (code === undefined) this.abandon(error);
        if (code === '26000') this.prepared?.clear();
        this.explain(error).catch(reject);
      });
    });
  }

  async commit(calls: readonly Call[]): Promise<Row[]> {
    if (this.failure) throw this.lost(this.failure);
    const cancelled = this.standbyWaitsCancelled;
    let rows;
    try {
      rows = await this.send(calls);
    } catch (error) {
      if (!(error instanceof ConnectionError)) throw error;
      throw new OutcomeUnknownError('the connection failed during the commit, which may have happened', { cause: error.cause });
    }
    if (this.standbyWaitsCancelled !== cancelled) {
      throw new OutcomeUnknownError('committed locally, but the wait for a synchronous standby was cancelled');
    }
    return rows;
  }

  query(config: unknown, values?: unknown): Promise<unknown> {
    this.running = config;
    if (isSubmittable(config)) {
      // A cursor or a stream reports to its owner.  We only need to know when it is over.
      this.client.query(config as Submittable);
      return this.send([]);
    }
    return this.client.query(config as string, values as unknown[]).catch((error: unknown) => {
      // pg stops waiting, but the server goes on with the statement.
      if (error instanceof Error && error.message === 'Query read timeout') this.abandon(error);
      return this.explain(error);
    });
  }

  cancel(): Promise<void> {
    const { host, port, processID, secretKey, connection } = this.client;
    const side = new (connection.constructor as new () => CancelConnection)();
    const close = () => side.stream.destroy();
    const timer = setTimeout(close, CANCEL_TIMEOUT_MS);

    side.on('error', close).on('connect', () => {
      side.cancel(processID, secretKey);
    });
    if (host.startsWith('/')) side.connect(`${host}/.s.PGSQL.${String(port)}`);
    else side.connect(port, host);
    return new Promise((resolve) => side.stream.once('close', () => {
      clearTimeout(timer);
      resolve();
    }));
  }

  abandon(reason: Error): void {
    if (this.failure) return;
    this.failure = reason;
    const close = () => {
      // A pool drops a client that has been ended, whoever releases it.
      void this.client.end();
      this.client.connection.stream.destroy();
    };
    // A backend that is running a statement would keep the key, and a pooler cancels only for a client that is still there.
    if (this.client.readyForQuery) close();
    else this.closing = this.cancel().then(close);
  }

  private submit(calls: readonly Call[], callback: (error: Error | null, rows?: Row[]) => void): void {
    this.running = undefined;
    if (this.failure) callback(this.failure);
    else this.client.query(new this.Batch(calls, this.prepared, callback));
  }

  /** pg reports an error before it is known whether the connection has survived it, and in what status. */
  private async explain(error: unknown): Promise<never> {
    const fatal = await new Promise<Error | null>((resolve) => {
      this.submit([], resolve);
    });
    if (!fatal) throw error;
    this.failure ??= fatal;
    await this.closing;
    throw this.lost(error);
  }

  private lost(cause: unknown): ConnectionError {
    return new ConnectionError(`the connection to the database failed: ${(cause as Error).message}`, { cause });
  }
}
