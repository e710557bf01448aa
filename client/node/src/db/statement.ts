// The package's own statements.
import { createHash } from 'node:crypto';
import { translate } from '../errors';

export type Value = string | Buffer | null;

/** A row's columns as text, so that no type parser of the application's can change them. */
export type Row = (string | null)[];

export interface Statement {
  /** Each parameter has a cast. */
  readonly text: string;
  /** The name to prepare it by.  One that must work whatever has been deallocated has none. */
  readonly name?: string;
  /** The same query, with text for each parameter, and a letter in front of each column, so that no ORM takes it for JSON. */
  readonly asText?: string;
  /** Gives its type to an error that the server raised for it. */
  readonly translate?: (error: unknown) => unknown;
}

export type Call = readonly [statement: Statement, values?: Value[]];

/** A statement without a result, to be prepared where that is safe. */
export function command(text: string): Statement {
  return { text, name: `pgidem_${createHash('sha256').update(text).digest('hex').slice(0, 16)}` };
}

/** A query, to be prepared where that is safe.  It names now(), which the planner drops, or Hyperdrive would answer it from a cache. */
export function select(columns: string[], from = ''): Statement {
  const query = (list: string[]) => `SELECT ${list.join(', ')}${from && ` FROM ${from}`} WHERE true OR pg_catalog.now() IS NULL`;
  return {
    ...command(query(columns)),
    asText: query(columns.map((column, i) => `'t' || (${column})::text AS c${String(i)}`)).replace(/\$\d+/g, '$&::text'),
    translate,
  };
}

/** Statements that are not worth preparing. */
export function plain(...texts: string[]): Call[] {
  return texts.map((text) => [{ text }]);
}
