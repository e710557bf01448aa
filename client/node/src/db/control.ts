// Recognises the statements with which ORMs begin and end their transactions.
import { textOf } from './connection';

export interface Control {
  /** A `script` begins or ends a transaction, and has more statements after that. */
  verb: 'begin' | 'commit' | 'rollback' | 'prepare' | 'set' | 'script';
  /** What follows it, with a space in front. */
  options: string;
}

const SPACE = String.raw`(?:\s|--[^\n]*(?:\n|$)|/\*(?:[^*]|\*(?!/))*\*/)`;
const STARTS_AS_CONTROL = new RegExp(`^(?:${SPACE}|;)*(?:begin|start|commit|end|rollback|abort|prepare|set)\\b`, 'i');
const CONTROL = /^(begin|(?:start|set)(?= transaction)|commit|end|rollback|abort|prepare(?= transaction ?'))(?: work| transaction)?( [a-z ,]+| ?'')?$/;
const ENDS = /^(?:commit|end|abort|prepare transaction|rollback(?!(?: work| transaction)? to\b))\b/;

// What may hold a semicolon.  One that is not closed runs to the end.  A comment may have another in it.
const COMMENT = String.raw`--[^\r\n]*|/\*(?:[^/*]+|/\*.*?(?:\*/|$)|\*(?!/)|/)*(?:\*/)?`;
const QUOTED = String.raw`\b[eE]'(?:[^'\\]+|\\.|'')*'?|'[^']*'?|"[^"]*"?`;
const DOLLAR_QUOTED = String.raw`(?<![\w$\x80-\uFFFF])(?<tag>\$[\w\x80-\uFFFF]*\$).*?(?:\k<tag>|$)`;
const OPAQUE = new RegExp(`(${COMMENT})|${QUOTED}|${DOLLAR_QUOTED}`, 'gs');
const FUNCTION_BODY = /\bbegin atomic\b(?:.*?;)?? ?end\b/g;

const SYNONYMS: Record<string, string> = { start: 'begin', end: 'commit', abort: 'rollback' };

/** The statements of a text, in lower case, with single spaces and empty strings. */
function statementsOf(text: string): string[] {
  const bare = text.replace(OPAQUE, (_, comment) => (comment ? ' ' : "''")).replace(/\s+/g, ' ').toLowerCase();
  return bare.replace(FUNCTION_BODY, '').split(';').map((part) => part.trim()).filter(Boolean);
}

/** Whether a string has a statement that ends the transaction, at whatever place. */
export function scriptEndsTransaction(config: unknown): boolean {
  const text = textOf(config);
  return text.includes(';') && statementsOf(text).some((statement) => ENDS.test(statement));
}

export function parseControl(config: unknown): Control | undefined {
  const text = textOf(config);
  if (!STARTS_AS_CONTROL.test(text)) return undefined;

  const statements = statementsOf(text);
  const [, word, options = ''] = CONTROL.exec(String(statements[0])) ?? [];
  if (word === undefined || options.startsWith(' to ')) return undefined;

  const verb = (SYNONYMS[word] ?? word) as Control['verb'];
  if (statements.length > 1) return verb === 'set' ? undefined : { verb: 'script', options };
  return { verb, options: options === ' and no chain' ? '' : options };
}

/** What pg would have returned for it. */
export function controlResult(command: string): object {
  return { command: command.toUpperCase(), rowCount: null, oid: null, fields: [], rows: [] };
}
