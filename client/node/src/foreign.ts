// A transaction whose connection we cannot see, only send statements through.
import { InvalidArgumentError, TransactionStateError } from './errors';
import type { Call, Link, Row } from './link';

/** Runs one statement, with `$1` placeholders, in an open transaction, and returns its rows. */
export type QueryFunction = (text: string, values: unknown[]) => PromiseLike<object[]>;

export class ForeignTransaction implements Link {
  // If there is no transaction, or it ends, the server refuses our savepoint.
  readonly status = 'T';
  readonly endings = 0;
  readonly failure = undefined;
  readonly depth = 0;
  held = false;

  constructor(private readonly execute: QueryFunction) {}

  ready(): undefined {
    return undefined;
  }

  async send(calls: readonly Call[]): Promise<Row[]> {
    let rows: Row[] = [];
    for (const [statement, values = []] of calls) {
      const found = await this.execute(statement.asText ?? statement.text, values);
      rows = rows.concat(found.map((row) => Object.values(row) as Row));
    }
    return rows;
  }

  commit(): Promise<Row[]> {
    return Promise.reject(new TransactionStateError('only its owner can commit this transaction'));
  }

  async query(config: unknown, values?: unknown): Promise<unknown> {
    if (typeof config !== 'string') {
      throw new InvalidArgumentError('in this kind of transaction, tx.query takes only text and values');
    }
    return { rows: await this.execute(config, (values ?? []) as unknown[]) };
  }

  cancel(): Promise<void> {
    return Promise.resolve();
  }

  abandon(): void {
    // The connection is its owner's.
  }
}
