// One call's transaction: our own on an idle connection, else a savepoint in the caller's.
import { borrow, type Database, isPool } from './database';
import { isConflict, sqlstate, TransactionEndedError, TransactionStateError, translate } from './errors';
import { Guard } from './guard';
import { type Call, command, type Link, plain, type Row } from './link';
import { Transaction } from './transaction';
import { integer, isolationLevel } from './values';

export type Isolation = 'read committed' | 'repeatable read' | 'serializable';

export interface TransactionOptions {
  /** For a transaction that the call begins.  By default the server's. */
  isolation?: Isolation;
  /** How often such a transaction is run again after a serialization failure or a deadlock.  By default 5. */
  retries?: number;
  /** How long to wait for a connection from a pool.  By default as long as the pool does. */
  poolTimeoutMs?: number;
}

export const TRANSACTION_OPTIONS = ['isolation', 'retries', 'poolTimeoutMs'] as const;

const DEFAULT_RETRIES = 5;

const BEGIN: Call = [command('BEGIN')];
const COMMIT: Call = [command('COMMIT')];
const ROLLBACK: Call = [command('ROLLBACK')];

export function rethrow(error: unknown): never {
  throw translate(error);
}

export class Unit {
  /** Whether the transaction is the caller's. */
  readonly joined: boolean;
  /** Whether the work has been started. */
  started = false;
  /** Whether a cancel request may still be on its way to the connection. */
  disturbed = false;
  /** The end of an empty transaction, if that is under way. */
  leaving: Promise<unknown> | undefined;

  private open = false;
  private guard: Guard | undefined;

  constructor(readonly link: Link, private readonly isolation: string | undefined) {
    this.joined = link.status !== 'I';
  }

  private get savepoint(): string {
    return `SAVEPOINT pgidem_call_${String(this.link.depth)}`;
  }

  private opening(): Call {
    if (this.joined) return [{ text: this.savepoint }];
    return this.isolation ? [{ text: `BEGIN ISOLATION LEVEL ${this.isolation}` }] : BEGIN;
  }

  /** Begins, in the same round trip as `calls`. */
  begin(calls: Call[]): Promise<Row[]> {
    this.open = true;
    return this.link.send([this.opening(), ...calls]).catch((error: unknown) => {
      if (sqlstate(error) !== '25P01') rethrow(error);
      throw new TransactionStateError('the query function must run its statements in one open transaction', { cause: error });
    });
  }

  /** Commits, in the same round trip as `calls`. */
  async commit(calls: Call[] = []): Promise<Row[]> {
    try {
      const rows = await (this.joined
        ? this.link.send([...calls, ...plain(`RELEASE ${this.savepoint}`)])
        : this.link.commit([...calls, COMMIT]));
      this.open = false;
      return rows;
    } catch (error) {
      // We hold the key, so only the work can have undone or settled its claim.
      if (!this.started || !['ID001', 'ID002', 'ID005', '25P01', '3B001'].includes(sqlstate(error) ?? '')) rethrow(error);
      throw new TransactionEndedError('the work ended the transaction that holds its key, or settled the key itself', { cause: error });
    }
  }

  /** Ends a transaction that has written nothing, so that it does not matter how. */
  leave(): void {
    this.leaving = this.commit().catch(() => this.rollback());
  }

  /** Begins, runs `call` and commits, in one round trip. */
  only(call: Call): Promise<Row[]> {
    if (!this.joined && !this.isolation) return this.link.commit([call]).catch(rethrow);
    this.open = true;
    return this.commit([this.opening(), call]);
  }

  /** The same, for a statement that writes nothing, so that its outcome is never unknown. */
  read(call: Call): Promise<Row[]> {
    return this.joined ? this.only(call) : this.link.send([call]).catch(rethrow);
  }

  /** Begins, runs `call` and rolls back, in one round trip.  Not for a joined transaction. */
  async rehearse(call: Call): Promise<Row[]> {
    const rows = await this.begin([call, ROLLBACK]);
    this.open = false;
    return rows;
  }

  /** Runs the application's work.  `undoes` says of its result that its writes will be rolled back. */
  async perform<T>(work: (tx: Transaction) => T | PromiseLike<T>, undoes?: (result: T) => boolean): Promise<T> {
    const guard = (this.guard = new Guard(this.link));
    this.started = true;
    const result = await work(new Transaction(guard));
    const draining = guard.close();
    if (draining) await draining;
    guard.verify(undoes?.(result) ?? false);
    return result;
  }

  /** Stops work that has not returned. */
  async interrupt(): Promise<void> {
    if (await this.guard?.interrupt()) this.disturbed = true;
  }

  /** Never throws, so as not to hide the error that led here. */
  async rollback(): Promise<void> {
    await this.guard?.abort();
    if (!this.open) return;
    this.open = false;
    try {
      if (this.joined) await this.link.send(plain(`ROLLBACK TO ${this.savepoint}`, `RELEASE ${this.savepoint}`));
      else if (this.link.status !== 'I') await this.link.send(plain('ROLLBACK'));
    } catch (error) {
      // A caller's transaction is now aborted, and can commit nothing.
      if (!this.joined) this.link.abandon(error as Error);
    }
  }
}

export function refuseIfHeld(link: Link): void {
  if (link.held) {
    throw new TransactionStateError('the connection is in use by another call: wait for that, or inside its work pass tx');
  }
}

/**
 * Lends `body` a unit, and rolls back if it throws.  Without `repeatable`, a
 * conflict is tried again only if the work has not been started.
 */
export async function inUnit<T>(db: Database, options: TransactionOptions, body: (unit: Unit) => Promise<T>, repeatable = true): Promise<T> {
  const isolation = isolationLevel(options.isolation);
  let retries = integer('retries', options.retries ?? DEFAULT_RETRIES, 0);
  const loan = await borrow(db, options.poolTimeoutMs);
  const { link } = loan;

  refuseIfHeld(link);
  if (link.status === 'E') throw new TransactionStateError('the transaction has failed already: roll it back first');
  link.held = true;
  let unit = new Unit(link, isolation);
  const giveBack = () => {
    link.held = false;
    loan.giveBack(unit.disturbed);
  };

  try {
    for (; ; unit = new Unit(link, isolation)) {
      try {
        return await body(unit);
      } catch (error) {
        await (unit.leaving ?? unit.rollback());
        const again = isConflict(error) && retries-- > 0 && !unit.joined && (repeatable || !unit.started);
        if (!again) throw error;
      }
    }
  } finally {
    // A pool's connection is nobody else's until we give it back, so the answer need not wait.
    if (!unit.leaving) giveBack();
    else if (isPool(db)) void unit.leaving.then(giveBack);
    else await unit.leaving.then(giveBack);
  }
}
