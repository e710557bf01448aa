// One call's transaction: our own on an idle connection, else a savepoint in the caller's.
import { explainLockTimeout, isConflict, sqlstate, TransactionEndedError, TransactionStateError } from '../errors';
import { integer, isolationLevel } from '../values';
import { borrow, type Borrowed, type BorrowOptions, type Database } from './borrow';
import type { Transaction } from './client';
import { type Connection, PgConnection } from './connection';
import { contexts, enter } from './context';
import { LOCK_TIMEOUT } from './pool';
import { type Call, command, plain, type Row } from './statement';
import { Work } from './work';

export type Isolation = 'read committed' | 'repeatable read' | 'serializable';

export interface TransactionOptions extends BorrowOptions {
  /** For a transaction that the call begins.  By default the server's. */
  isolation?: Isolation;
  /** How often such a transaction is run again after a serialization failure or a deadlock.  By default 5. */
  retries?: number;
}

export const TRANSACTION_OPTIONS = ['isolation', 'retries', 'poolTimeoutMs'] as const;

const DEFAULT_RETRIES = 5;

const BEGIN: Call = [command('BEGIN')];
const COMMIT: Call = [command('COMMIT')];

export class CallTransaction {
  /** Whether the transaction is the caller's. */
  readonly joined: boolean;
  readonly connection: Connection;
  /** Is set once the application's work has been started. */
  work: Work | undefined;

  /** The connection, if the transaction is ours. */
  private readonly own: PgConnection | undefined;
  private open = false;
  /** The end of an empty transaction, if that is under way. */
  private leaving: Promise<unknown> | undefined;

  private constructor(private readonly borrowed: Borrowed, private readonly isolation: string | undefined) {
    const { connection } = borrowed;
    this.connection = connection;
    this.own = connection instanceof PgConnection && connection.status === 'I' ? connection : undefined;
    this.joined = !this.own;
  }

  /** Borrows a connection, until `release`. */
  static async on(db: Database, options: TransactionOptions): Promise<CallTransaction> {
    const isolation = isolationLevel(options.isolation);
    if (options.poolTimeoutMs !== undefined) integer('poolTimeoutMs', options.poolTimeoutMs);
    const borrowed = await borrow(db, options);
    const { status } = borrowed.connection;

    if (status === 'I' || (status === 'T' && !options.apart)) return new CallTransaction(borrowed, isolation);
    borrowed.release();
    throw new TransactionStateError(status === 'E'
      ? 'the transaction has failed already: roll it back first'
      : 'this call cannot be part of a transaction, as it must commit by itself: pass a pool');
  }

  /** Begins, in the same round trip as `calls`. */
  begin(calls: Call[]): Promise<Row[]> {
    this.open = true;
    if (!this.own) {
      return this.connection.send([...this.savepoint('SAVEPOINT'), ...calls]).catch((error: unknown) => {
        if (sqlstate(error) !== '25P01') throw error;
        throw new TransactionStateError('the query function must run its statements in one open transaction', { cause: error });
      });
    }
    const begin: Call = this.isolation ? [{ text: `BEGIN ISOLATION LEVEL ${this.isolation}` }] : BEGIN;
    return this.own.begin(begin, this.borrowed.beside ? [...LOCK_TIMEOUT, ...calls] : calls);
  }

  /** Commits, in the same round trip as `calls`, and as BEGIN if that has not been sent. */
  async commit(calls: Call[] = []): Promise<Row[]> {
    const all = [...calls, ...(this.joined ? this.savepoint('RELEASE') : [COMMIT])];
    const send = () => (this.open ? this.connection.send(all) : this.begin(all));
    try {
      const rows = await (this.own ? this.own.commit(send) : send());
      this.open = false;
      this.work?.end(true);
      return rows;
    } catch (error) {
      // We hold the key, so only the work can have undone or settled its claim.
      if (!this.work || !['ID001', 'ID002', 'ID005', '25P01', '3B001'].includes(sqlstate(error) ?? '')) throw error;
      throw new TransactionEndedError('the work ended the transaction that holds its key, or settled the key itself', { cause: error });
    }
  }

  /** Runs a statement that writes nothing, so that its outcome is never unknown. */
  read(call: Call): Promise<Row[]> {
    return this.joined ? this.commit([call]) : this.connection.send([call]);
  }

  /** Ends a transaction that has written nothing, so that it does not matter how, and nobody need wait. */
  leave(): void {
    this.leaving = this.commit().catch(() => this.rollback());
  }

  startWork(): Work {
    return (this.work = new Work(this.connection, this.borrowed.pool));
  }

  /** Runs the application's work, which the pool joins. */
  async perform<T>(body: (tx: Transaction) => T | PromiseLike<T>): Promise<T> {
    const work = this.startWork();
    const result = await enter({ parent: contexts.getStore(), work }, () => body(work.tx));
    await work.close();
    return result;
  }

  /** Stops whatever is running, for a timeout. */
  async interrupt(reason: Error): Promise<void> {
    await Promise.all([this.work?.abort(), this.connection.busy && this.connection.abandon(reason)]);
  }

  /** Never throws, so as not to hide the error that led here. */
  async rollback(): Promise<void> {
    await this.work?.abort();
    if (!this.open) return;
    this.open = false;
    try {
      if (this.joined) await this.connection.send(this.savepoint('ROLLBACK TO', 'RELEASE'));
      else if (this.connection.status !== 'I') await this.connection.send(plain('ROLLBACK'));
    } catch (error) {
      // A caller's transaction is now aborted, and can commit nothing.
      if (!this.joined) await this.connection.abandon(error);
    }
  }

  /** Returns a promise only if the caller must wait: a pool's connection is nobody else's until it is given back. */
  release(): Promise<void> | undefined {
    const { release } = this.borrowed;
    const released = this.leaving?.then(release);
    if (!released) release();
    return this.borrowed.pool && !this.joined ? undefined : released;
  }

  /** Rolls back, and gives the error to throw. */
  async fail(error: unknown): Promise<never> {
    await (this.leaving ?? this.rollback());
    if (this.borrowed.beside) explainLockTimeout(error);
    throw error;
  }

  private savepoint(...verbs: string[]): Call[] {
    return plain(...verbs.map((verb) => `${verb} ${this.connection.savepoint}_call`));
  }
}

/**
 * Lends `body` a transaction, and rolls back if it throws.  Without
 * `repeatable`, a conflict is tried again only if the work has not been started.
 */
export async function transact<T>(db: Database, options: TransactionOptions, body: (transaction: CallTransaction) => Promise<T>, repeatable = true): Promise<T> {
  let retries = integer('retries', options.retries ?? DEFAULT_RETRIES, 0);
  const transaction = await CallTransaction.on(db, options);
  try {
    for (; ; transaction.work = undefined) {
      try {
        return await body(transaction);
      } catch (error) {
        const again = (isConflict(error) || transaction.work?.conflicted) && retries-- > 0 && !transaction.joined && (repeatable || !transaction.work);
        await (again ? transaction.rollback() : transaction.fail(error));
      }
    }
  } finally {
    const releasing = transaction.release();
    if (releasing) await releasing;
  }
}

/**
 * Commits `calls` by themselves.  At this level, no change since the snapshot can fail them.
 *
 * @internal
 */
export function autocommit(db: Database, calls: Call[], { poolTimeoutMs, apart = true }: BorrowOptions = {}): Promise<Row[]> {
  return transact(db, { isolation: 'read committed', poolTimeoutMs, apart, brief: true }, (transaction) => transaction.commit(calls));
}
