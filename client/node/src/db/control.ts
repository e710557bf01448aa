// Recognises the statements with which ORMs begin and end their transactions.
import { textOf } from './connection';
import { statementsOf } from './lexer';

export interface Control {
  /** A `script` has several statements, of which one begins or ends a transaction. */
  verb: 'begin' | 'commit' | 'rollback' | 'prepare' | 'set' | 'script';
  /** What follows it, with a space in front. */
  options: string;
}

/** Most SQL has none of these words at a place where a statement could start, and need not be read. */
const MAY_CONTROL = /(?:^|[;\r\n]|\*\/)[ \t\f\v]*(?:begin|start|commit|end|rollback|abort|prepare|set)\b/i;
const CONTROL = /^(begin|(?:start|set)(?= transaction)|commit|end|rollback|abort|prepare(?= transaction ?'))(?: work| transaction)?( [a-z ,]+| ?'')?$/;

const SYNONYMS: Record<string, string> = { start: 'begin', end: 'commit', abort: 'rollback' };

function controlOf(statement: string): Control | undefined {
  const [, word, options = ''] = CONTROL.exec(statement) ?? [];
  if (word === undefined || options.startsWith(' to ')) return undefined;
  return { verb: (SYNONYMS[word] ?? word) as Control['verb'], options: options === ' and no chain' ? '' : options };
}

export function parseControl(config: unknown): Control | undefined {
  const text = textOf(config);
  if (!MAY_CONTROL.test(text)) return undefined;

  const controls = statementsOf(text).map(controlOf);
  if (controls.length === 1) return controls[0];
  return controls.some((control) => control && control.verb !== 'set') ? { verb: 'script', options: '' } : undefined;
}

/** What pg would have returned for it. */
export function controlResult(command: string): object {
  return { command: command.toUpperCase(), rowCount: null, oid: null, fields: [], rows: [] };
}
