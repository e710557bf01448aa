// The package's own statements.
import { translate } from '../errors';

export type Value = string | Buffer | null;

/** A row's columns as text, so that no type parser of the application's can change them. */
export type Row = (string | null)[];

export interface Statement {
  /** Each parameter has a cast. */
  readonly text: string;
  /** The same query, with text for each parameter, and a letter in front of each column, so that no ORM takes it for JSON. */
  readonly asText?: string;
  /** Gives its type to an error that the server raised for it. */
  readonly translate?: (error: unknown) => unknown;
}

export type Call = readonly [statement: Statement, values?: Value[]];

/** A query.  It calls now(), because Hyperdrive would otherwise answer it from a cache. */
export function select(columns: string[], from = ''): Statement {
  const query = (list: string[]) => `SELECT ${list.join(', ')}${from && ` FROM ${from}`} WHERE pg_catalog.now() IS NOT NULL`;
  return {
    text: query(columns),
    asText: query(columns.map((column, i) => `'t' || (${column})::text AS c${String(i)}`)).replace(/\$\d+/g, '$&::text'),
    translate,
  };
}

/** Statements without parameters or a result. */
export function plain(...texts: string[]): Call[] {
  return texts.map((text) => [{ text }]);
}
