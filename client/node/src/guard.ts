// The work's view of our transaction.  Statements go one at a time, so that
// none is sent after one that has ended the transaction: it would commit alone.
import { ConnectionError, TransactionEndedError, TransactionStateError } from './errors';
import { type Call, isSubmittable, type Link, plain, type Row, textOf } from './link';

const SPACE = String.raw`(?:\s|--[^\n]*(?:\n|$)|/\*(?:[^*]|\*(?!/))*\*/)`;
const STARTS_AS_CONTROL = new RegExp(`^(?:${SPACE}|;)*(?:begin|start|commit|end|rollback|abort|prepare)\\b`, 'i');
const SPACES = new RegExp(`${SPACE}+`, 'g');
const CONTROL = /^(begin|start(?= transaction)|commit|end|rollback|abort|prepare(?= transaction ?'))(?: work| transaction)?( [a-z ,]+| ?'.*')?$/;

const OVER = 'the call has ended, and so has its transaction';
const ENDED = 'the work ended the transaction that holds its key';

const INTERRUPT_MS = 2000;

const ignore = () => undefined;

/** The verb and the options, if `config` is one statement that begins or ends a transaction. */
function parseControl(config: unknown): [verb: string, options: string] | undefined {
  const text = textOf(config);
  if (text === undefined || !STARTS_AS_CONTROL.test(text)) return undefined;

  const statements = text.replace(SPACES, ' ').split(';').map((part) => part.trim()).filter(Boolean);
  const [, verb, options = ''] = (statements.length === 1 && CONTROL.exec(String(statements[0]).toLowerCase())) || [];
  return verb === undefined || options.startsWith(' to ') ? undefined : [verb, options];
}

export class Guard implements Link {
  readonly depth: number;
  held = false;

  private readonly endingsAtStart: number;
  /** Who began each of the work's own transactions that is still open, outermost first. */
  private readonly nested: object[] = [];
  private pending = 0;
  private cursors = 0;
  private last: Promise<void> | undefined;
  private closed = false;
  private refusal: Error | undefined;

  constructor(private readonly link: Link) {
    this.depth = link.depth + 1;
    this.endingsAtStart = link.endings;
  }

  get status(): Link['status'] {
    return this.link.status;
  }

  get endings(): number {
    return this.link.endings;
  }

  get failure(): Error | undefined {
    return this.link.failure;
  }

  ready(): Promise<void> {
    return this.inTurn(() => Promise.resolve());
  }

  send(calls: readonly Call[]): Promise<Row[]> {
    return this.inTurn(() => this.link.send(calls));
  }

  commit(): Promise<Row[]> {
    return Promise.reject(this.spoil(ENDED));
  }

  query(config: unknown, values?: unknown, sender: object = this): Promise<unknown> {
    if (isSubmittable(config)) {
      this.cursors++;
      return this.inTurn(() => this.link.query(config)).finally(() => this.cursors--);
    }
    const control = parseControl(config);
    return this.inTurn(() => (control ? this.nest(...control, sender) : this.link.query(config, values)));
  }

  cancel(): Promise<void> {
    return this.link.cancel();
  }

  abandon(reason: Error): void {
    this.link.abandon(reason);
  }

  /** Takes no more statements, and waits for those that the work did not wait for. */
  close(): Promise<void> | undefined {
    this.closed = true;
    if (this.pending === 0) return undefined;
    if (this.cursors === 0) return this.last;

    // One that nobody reads any more would hold the key and the connection for ever.
    const timer = setTimeout(() => {
      if (this.cursors > 0) this.link.abandon(new Error('the work left a cursor or a stream open'));
    }, INTERRUPT_MS);
    return this.last?.then(() => {
      clearTimeout(timer);
    });
  }

  /** The same, but drops those that have not been sent. */
  abort(): Promise<void> | undefined {
    this.refusal ??= new TransactionStateError(OVER);
    return this.close();
  }

  /** The same, and stops the one that is running.  Says whether the connection had to be disturbed. */
  async interrupt(): Promise<boolean> {
    const running = this.abort();
    if (!running) return false;
    void this.link.cancel();
    const timer = setTimeout(() => {
      this.link.abandon(new Error('a statement could not be cancelled'));
    }, INTERRUPT_MS);
    await running;
    clearTimeout(timer);
    return true;
  }

  /** Throws unless what the work did can be committed, or at least, with `undoing`, rolled back. */
  verify(undoing: boolean): void {
    this.check();
    if (this.held) throw new TransactionStateError('the work returned without waiting for a call that it made with tx');
    if (undoing) return;
    if (this.status === 'E') {
      throw new TransactionEndedError('a statement of the work failed, which aborted the transaction, and the work went on');
    }
    if (this.nested.length > 0) throw new TransactionStateError('the work left a transaction of its own open');
  }

  private check(): void {
    const { failure } = this.link;
    if (failure) throw new ConnectionError(`the connection to the database failed: ${failure.message}`, { cause: failure });
    if (this.link.endings !== this.endingsAtStart) this.spoil(ENDED);
    if (this.refusal) throw this.refusal;
  }

  private spoil(message: string, Type = TransactionEndedError): Error {
    return (this.refusal ??= new Type(message));
  }

  private inTurn<T>(step: () => Promise<T>): Promise<T> {
    if (this.closed) return Promise.reject(new TransactionStateError(OVER));

    const start = async () => {
      try {
        this.check();
        return await step();
      } finally {
        this.pending--;
      }
    };
    const result = this.pending++ > 0 && this.last ? this.last.then(start) : start();
    this.last = result.then(ignore, ignore);
    return result;
  }

  /** Turns the work's BEGIN, COMMIT or ROLLBACK into a savepoint's. */
  private async nest(verb: string, options: string, sender: object): Promise<unknown> {
    const savepoint = `SAVEPOINT pgidem_nested_${String(this.depth)}`;
    let command;

    if (verb === 'begin' || verb === 'start') {
      command = 'BEGIN';
      await this.link.send(plain(savepoint));
      this.nested.push(sender);
      // The server refuses an isolation level other than the transaction's own.
      if (options) await this.link.send(plain(`SET TRANSACTION${options}`));
    } else if (this.nested.length === 0 || (options && options !== ' and no chain')) {
      throw this.spoil(`the work tried to end the transaction that holds its key, with ${verb.toUpperCase()}`);
    } else if (this.nested.pop() !== sender) {
      throw this.spoil('two transactions of the work overlap: they share a connection, so run them one after the other', TransactionStateError);
    } else {
      const keep = (verb === 'commit' || verb === 'end') && this.status !== 'E';
      command = keep ? 'COMMIT' : 'ROLLBACK';
      await this.link.send(keep ? plain(`RELEASE ${savepoint}`) : plain(`ROLLBACK TO ${savepoint}`, `RELEASE ${savepoint}`));
    }
    return { command, rowCount: null, oid: null, fields: [], rows: [] };
  }
}
