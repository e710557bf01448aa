// The application's side of the key's transaction.  Its statements go one at a
// time, so that none is sent after one that has ended the transaction: it would
// commit alone.  Its own transactions become savepoints.
import type { Pool, QueryArrayConfig } from 'pg';
import { IdempotencyError, isConflict, sqlstate, TransactionEndedError, TransactionStateError } from '../errors';
import { Client, type Transaction, workOf } from './client';
import { type Connection, isSubmittable, textOf } from './connection';
import { type Control, controlResult, parseControl } from './control';
import { plain } from './statement';
import { Turns } from './turns';

const OVER = 'the call has ended, and so has its transaction';
const UNDONE = "the key's transaction was rolled back, so this statement would commit without the key: if it should, wrap it in outside()";
const ABORTED = "a statement of the work failed, which aborted the key's transaction, and the work went on: wrap that statement in a nested transaction, or in outside()";
const MIXED = 'a nested transaction was rolled back, and with it a statement that was sent around it: send that statement through the nested transaction, or before or after it';
const SCRIPT = "a string of several statements cannot begin or end a transaction inside the key's: send BEGIN, COMMIT and ROLLBACK as statements of their own";
const UNJOINED = "Prisma may merge this query with another request's: make every query on the client that $extends(joinTransactions) returns";
const NOT_NESTED = "this statement cannot run inside the key's transaction: for an isolation level, pass it as the option isolation, and otherwise use outside()";

const ROLLS_BACK = /(?:^|;|\*\/)\s*rollback\b/im;

/** How long a cursor, a stream or a nested transaction may outlive the work. */
const GRACE_MS = 2000;

const ignore = () => undefined;

/** Names the fix for an error that the statement would not have met on a connection of its own. */
function explain(cause: unknown): unknown {
  const code = cause instanceof IdempotencyError ? undefined : sqlstate(cause);
  if (code === '25P02') return new TransactionEndedError(ABORTED, { cause });
  return code === '25001' ? new TransactionStateError(NOT_NESTED, { cause }) : cause;
}

/** Whether it is a query as Prisma's adapter writes it.  Those with which it begins a transaction have no values. */
function isPrismas(config: unknown): boolean {
  const { name, values, rowMode, types } = Object(config) as Partial<QueryArrayConfig>;
  return rowMode === 'array' && types !== undefined && Boolean(values?.length) && name === undefined && 'name' in (config as object);
}

export class Work {
  /** Whether its writes are final, as far as this call can make them.  Its pool then serves it as usual. */
  committed = false;
  /** Whether its last statement lost a race.  An ORM's error may not say so. */
  conflicted = false;
  /** Whether Prisma's queries come to it through `joinTransactions`. */
  prismaJoined = false;

  private readonly endingsAtStart: number;
  private readonly turns = new Turns();
  /** How many transactions the holder of the turn has open, and whether others' statements have landed in them. */
  private depth = 0;
  private mixed = false;
  private lostStatement = false;
  private pending = 0;
  private cursors = 0;
  private last: Promise<unknown> | undefined;
  private closed = false;
  private refusal: Error | undefined;
  private onQuiet: (() => void) | undefined;
  /** Those who wait to hear how it ended, until it has. */
  private listeners: (() => void)[] | undefined = [];
  private ownClient: Transaction | undefined;

  constructor(private readonly connection: Connection, readonly pool: Pool | undefined) {
    this.endingsAtStart = connection.endings;
  }

  get tx(): Transaction {
    return (this.ownClient ??= this.client());
  }

  /** A handler may answer inside a nested transaction, which can then still end. */
  get open(): boolean {
    return !this.closed || (this.turns.holder !== undefined && !this.refusal);
  }

  client(): Transaction {
    const client: Client = new Client((config, values) => this.query(client, config, values));
    workOf.set(client, this);
    return client as unknown as Transaction;
  }

  /** Resolves if its writes commit. */
  async ended(): Promise<void> {
    const { listeners } = this;
    if (listeners) await new Promise<void>((resolve) => listeners.push(resolve));
    if (!this.committed) throw new TransactionEndedError(UNDONE);
  }

  /** Records how the transaction ended.  The first word counts. */
  end(committed: boolean): void {
    if (!this.listeners) return;
    this.committed = committed;
    for (const listener of this.listeners) listener();
    this.listeners = undefined;
  }

  /** `pooled` says that `sender` believes it has a connection to itself. */
  query(sender: object, config: unknown, values?: unknown, pooled = false): Promise<unknown> {
    if (!this.open) return Promise.reject(new TransactionStateError(OVER));
    if (!this.prismaJoined && isPrismas(config)) return Promise.reject(this.spoil(UNJOINED, TransactionStateError));
    const turn = this.turns.awaitedBy(sender);
    if (turn) return turn.then(() => this.query(sender, config, values, pooled));

    const control = parseControl(config);
    if (control?.verb === 'begin') return this.begin(sender, control);
    if (control?.verb === 'script') return Promise.reject(this.spoil(SCRIPT, TransactionStateError));
    // Outside any transaction, the server would only warn.
    const stray = () => control && pooled && this.turns.holder !== sender && Promise.resolve(controlResult(control.verb));
    if (control && control.verb !== 'set') return this.inOrder(() => stray() || this.finishNested(sender, control));

    const result = this.inOrder(() => {
      this.note(sender, config);
      this.conflicted = false;
      return stray() || this.connection.query(config, values).catch((error: unknown) => {
        this.conflicted = isConflict(error);
        throw error;
      });
    });
    if (!isSubmittable(config)) return result;
    this.cursors++;
    return result.finally(() => this.cursors--);
  }

  /** Rolls back what a client has left open. */
  release(sender: object): void {
    if (this.turns.holder === sender) this.query(sender, 'ROLLBACK', undefined, true).catch(ignore);
  }

  /** Gives the turn to a call of ours inside the work, until it calls `done`. */
  async lend(): Promise<{ connection: Connection; done: () => void }> {
    const { connection } = this;
    const sender = {};
    const inOrder = <T>(step: () => Promise<T>) => (this.open ? this.inOrder(step) : Promise.reject(new TransactionStateError(OVER)));

    await inOrder(() => Promise.resolve());
    await this.turns.take(sender);
    await inOrder(() => Promise.resolve((this.mixed = false)));
    return {
      connection: {
        get status() { return connection.status; },
        get endings() { return connection.endings; },
        get failure() { return connection.failure; },
        get busy() { return connection.busy; },
        savepoint: `${connection.savepoint}_`,
        send: (calls) => inOrder(() => {
          for (const [statement] of calls) this.note(sender, statement);
          return connection.send(calls);
        }),
        query: (config, values) => inOrder(() => {
          this.note(sender, config);
          return connection.query(config, values);
        }),
        abandon: (reason) => connection.abandon(reason),
      },
      done: () => { this.passTurn(); },
    };
  }

  /** Takes no more statements, and waits for those that the work did not wait for.  Throws unless it can be committed, or with `undoing` rolled back. */
  async close(undoing = false): Promise<void> {
    this.closed = true;
    if (!this.quiet) await this.drain();
    this.check();
    if (undoing) return this.abort();
    if (this.turns.holder) throw new TransactionStateError('the work left a transaction of its own open, or did not wait for a call that it made');
    if (this.connection.status === 'E') throw new TransactionEndedError(ABORTED);
    if (this.lostStatement) throw new TransactionStateError(MIXED);
  }

  /** Drops the statements that have not been sent, and waits for the one that has. */
  abort(): Promise<void> | undefined {
    this.closed = true;
    this.turns.refuse((this.refusal ??= new TransactionEndedError(UNDONE)));
    this.end(false);
    return this.quiet ? undefined : this.drain();
  }

  private get quiet(): boolean {
    return this.pending === 0 && !this.open;
  }

  private async drain(): Promise<void> {
    let timer;
    await new Promise<void>((resolve) => {
      this.onQuiet = resolve;
      timer = setTimeout(resolve, GRACE_MS);
    });
    clearTimeout(timer);
    // One that nobody reads any more would hold the key and the connection for ever.
    if (this.pending > 0 && this.cursors > 0) await this.connection.abandon(new Error('the work left a cursor or a stream open'));
    while (this.pending > 0) await this.last;
  }

  private check(): void {
    if (this.connection.failure) throw this.connection.failure;
    if (this.connection.endings !== this.endingsAtStart) this.spoil('the work ended the transaction that holds its key');
    if (this.refusal) throw this.refusal;
  }

  /** The holder's rollback, even to a savepoint of its own, may undo what others have sent meanwhile. */
  private note(sender: object, config: unknown): void {
    if (sender !== this.turns.holder) this.mixed = true;
    else this.lostStatement ||= this.mixed && ROLLS_BACK.test(textOf(config));
  }

  private spoil(message: string, Type = TransactionEndedError): Error {
    return (this.refusal ??= new Type(message));
  }

  private inOrder<T>(step: () => Promise<T>): Promise<T> {
    const start = async () => {
      try {
        this.check();
        return await step();
      } catch (cause) {
        throw explain(cause);
      } finally {
        this.pending--;
        if (this.quiet) this.onQuiet?.();
      }
    };
    const result = this.pending++ > 0 && this.last ? this.last.then(start) : start();
    this.last = result.then(ignore, ignore);
    return result;
  }

  private passTurn(): void {
    this.turns.pass();
    if (this.quiet) this.onQuiet?.();
  }

  private begin(sender: object, { options }: Control): Promise<unknown> {
    if (this.turns.holder === sender && this.pending > 0) {
      return Promise.reject(this.spoil('two transactions overlap on one client: begin each on the pool, where they take turns', TransactionStateError));
    }
    const savepoint = () => this.inOrder(async () => {
      await this.connection.send(plain(`SAVEPOINT ${this.connection.savepoint}_nested`)).catch((error: unknown) => {
        if (this.depth === 0) this.passTurn();
        throw error;
      });
      if (this.depth++ === 0) this.mixed = false;
      // The server refuses an isolation level other than the transaction's own.
      if (options) {
        await this.connection.send(plain(`SET TRANSACTION${options}`)).catch(async (error: unknown) => {
          await this.finishNested(sender, { verb: 'rollback', options: '' });
          throw error;
        });
      }
      return controlResult('begin');
    });
    return this.turns.take(sender)?.then(savepoint) ?? savepoint();
  }

  private async finishNested(sender: object, { verb, options }: Control): Promise<unknown> {
    if (this.turns.holder !== sender || options) {
      throw this.spoil(`the work tried to end the transaction that holds its key, with ${verb.toUpperCase()}`);
    }
    const savepoint = `SAVEPOINT ${this.connection.savepoint}_nested`;
    const keep = verb === 'commit' && this.connection.status !== 'E';
    await this.connection.send(keep ? plain(`RELEASE ${savepoint}`) : plain(`ROLLBACK TO ${savepoint}`, `RELEASE ${savepoint}`));
    this.lostStatement ||= !keep && this.mixed;
    if (--this.depth === 0) this.passTurn();
    return controlResult(keep ? 'commit' : 'rollback');
  }
}
