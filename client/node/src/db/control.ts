// Recognises the statements with which ORMs begin and end their transactions.
import { textOf } from './connection';

export interface Control {
  verb: 'begin' | 'commit' | 'rollback' | 'prepare' | 'set';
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
  const [, verb, options = ''] = (statements.length === 1 && CONTROL.exec(String(statements[0]).toLowerCase())) || [];
  if (verb === undefined || options.startsWith(' to ')) return undefined;
  return { verb: (SYNONYMS[verb] ?? verb) as Control['verb'], options: options === ' and no chain' ? '' : options };
}

/** What pg would have returned for it. */
export function controlResult(command: string): object {
  return { command: command.toUpperCase(), rowCount: null, oid: null, fields: [], rows: [] };
}
