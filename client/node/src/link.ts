import { createHash } from 'node:crypto';

export type Value = string | Buffer | null;

/** A row's columns as text, so that no type parser of the application's can change them. */
export type Row = (string | null)[];

export interface Statement {
  readonly text: string;
  /** The name to prepare it by.  One that must work whatever has been deallocated has none. */
  readonly name?: string;
  /** The same query, for a driver that would convert its columns. */
  readonly asText?: string;
}

export type Call = readonly [statement: Statement, values?: Value[]];

/** Whatever our statements can be sent through: a connection, or a transaction on one. */
export interface Link {
  /** As the protocol has it: idle, in a transaction, or in one that has failed. */
  readonly status: 'I' | 'T' | 'E';
  /** Changes whenever a transaction ends. */
  readonly endings: number;
  /** Why the connection is of no more use. */
  readonly failure: Error | undefined;
  /** How many of our calls are around this one. */
  readonly depth: number;
  /** Whether one of our calls has a transaction or a savepoint open on it. */
  held: boolean;

  /** Brings the members above up to date, and returns nothing if they are. */
  ready(): Promise<void> | undefined;
  /** Runs statements up to the first error, in one round trip if it can, and returns all their rows. */
  send(calls: readonly Call[]): Promise<Row[]>;
  /** The same, for statements whose end is a commit. */
  commit(calls: readonly Call[]): Promise<Row[]>;
  /** Runs a statement of the application's, given as the driver takes it. */
  query(config: unknown, values?: unknown): Promise<unknown>;
  /** Asks the server to stop the running statement. */
  cancel(): Promise<void>;
  /** Closes the connection, which rolls back whatever is open on it. */
  abandon(reason: Error): void;
}

/** The SQL of a statement of the application's. */
export function textOf(config: unknown): string | undefined {
  const text = typeof config === 'string' ? config : (config as { text?: unknown } | undefined)?.text;
  return typeof text === 'string' ? text : undefined;
}

/** Whether a statement of the application's is a cursor or a stream, which has the connection until its owner ends it. */
export function isSubmittable(config: unknown): boolean {
  return typeof (config as { submit?: unknown } | undefined)?.submit === 'function';
}

function nameFor(text: string): string {
  return `pgidem_${createHash('sha256').update(text).digest('hex').slice(0, 16)}`;
}

/** A statement without a result, to be prepared where that is safe. */
export function command(text: string): Statement {
  return { text, name: nameFor(text) };
}

/** A query, to be prepared where that is safe. */
export function select(columns: string[], from = ''): Statement {
  const rest = from && ` FROM ${from}`;
  return {
    ...command(`SELECT ${columns.join(', ')}${rest}`),
    asText: `SELECT ${columns.map((column, i) => `(${column})::text AS c${String(i)}`).join(', ')}${rest}`,
  };
}

/** Statements that are not worth preparing. */
export function plain(...texts: string[]): Call[] {
  return texts.map((text) => [{ text }]);
}
