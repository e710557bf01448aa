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
const SPACES = new RegExp(`${SPACE}+`, 'g');
const CONTROL = /^(begin|(?:start|set)(?= transaction)|commit|end|rollback|abort|prepare(?= transaction ?'))(?: work| transaction)?( [a-z ,]+| ?'.*')?$/;

const SYNONYMS: Record<string, string> = { start: 'begin', end: 'commit', abort: 'rollback' };

export function parseControl(config: unknown): Control | undefined {
  const text = textOf(config);
  if (!STARTS_AS_CONTROL.test(text)) return undefined;

  const statements = text.replace(SPACES, ' ').split(';').map((part) => part.trim()).filter(Boolean);
  const [, word, options = ''] = CONTROL.exec(String(statements[0]).toLowerCase()) ?? [];
  if (word === undefined || options.startsWith(' to ')) return undefined;

  const verb = (SYNONYMS[word] ?? word) as Control['verb'];
  if (statements.length > 1) return verb === 'set' ? undefined : { verb: 'script', options };
  return { verb, options: options === ' and no chain' ? '' : options };
}

/** What pg would have returned for it. */
export function controlResult(command: string): object {
  return { command: command.toUpperCase(), rowCount: null, oid: null, fields: [], rows: [] };
}
