// From JavaScript's values to the server's.  The limits are the server's to
// enforce: what is refused here would reach it as something else.
import { InvalidArgumentError } from './errors';

/** Text, or an integer that stands for its decimal text. */
export type Id = string | number | bigint;

/** JSON text, as a string or as UTF-8, or a value to serialise.  `undefined` and `null` are "no payload". */
export type Payload = unknown;

/** The longest that a timer can wait. */
export const MAX_TIMER_MS = 2 ** 31 - 1;

/** An escape that is valid JSON, but that jsonb refuses, quoting the text in the server's log. */
const ESCAPES = /\\ud[89ab]..\\ud[c-f]..|\\(u0000|ud[89a-f])|\\./gi;

const UTF8 = new TextDecoder('utf-8', { fatal: true });

export function text(name: string, value: unknown): string {
  if (typeof value !== 'string') throw new InvalidArgumentError(`${name} must be a string`);
  // UTF-8 would turn every lone surrogate into the same character.
  if (!value.isWellFormed()) throw new InvalidArgumentError(`${name} holds half of a surrogate pair`);
  if (value.includes('\0')) throw new InvalidArgumentError(`${name} holds a NUL (0x00), which PostgreSQL cannot store`);
  return value;
}

export function id(name: string, value: unknown): string {
  if (typeof value === 'bigint' || Number.isSafeInteger(value)) return String(value);
  if (typeof value !== 'string' || value === '') {
    throw new InvalidArgumentError(`${name} must be a string that is not empty, or an integer`);
  }
  return text(name, value);
}

export function optionalId(name: string, value: unknown): string | null {
  return value == null ? null : id(name, value);
}

export function duration(name: string, ms: unknown): string | null {
  if (ms == null) return null;
  if (typeof ms !== 'number' || !(ms >= 0 && ms < 1e15)) {
    throw new InvalidArgumentError(`${name} must be a number of milliseconds, not negative and within 100 years`);
  }
  return `${(ms / 1000).toFixed(6)} s`;
}

export function integer(name: string, value: unknown, min = 1): number {
  if (typeof value !== 'number' || !Number.isInteger(value) || value < min || value > MAX_TIMER_MS) {
    throw new InvalidArgumentError(`${name} must be an integer from ${String(min)} to ${String(MAX_TIMER_MS)}`);
  }
  return value;
}

export function isolationLevel(level: unknown): string | undefined {
  if (level === undefined) return undefined;
  if (typeof level === 'string' && /^(read committed|repeatable read|serializable)$/i.test(level)) return level;
  throw new InvalidArgumentError("isolation must be 'read committed', 'repeatable read' or 'serializable'");
}

export function bytes(name: string, value: unknown): Buffer | null {
  if (value == null) return null;
  if (typeof value === 'string') return Buffer.from(value);
  if (value instanceof Uint8Array) return Buffer.from(value.buffer, value.byteOffset, value.byteLength);
  throw new InvalidArgumentError(`${name} must be a string or bytes: use JSON.stringify`);
}

/** JSON.stringify writes each of these as `{}`. */
const OPAQUE = [Map, Set, Promise, URLSearchParams, ArrayBuffer];

function refuseLossy(name: string, member: unknown): unknown {
  const lossy = typeof member === 'number' ? !Number.isFinite(member) : OPAQUE.some((Type) => member instanceof Type);
  if (!lossy) return member;
  const kind = typeof member === 'number' ? 'number that is not finite' : (member as object).constructor.name;
  throw new InvalidArgumentError(`${name} holds a ${kind}, which JSON.stringify cannot write`);
}

/** JSON.stringify, less the cases where it would make two values one. */
function serialise(name: string, value: unknown): string {
  let json;
  try {
    json = JSON.stringify(value) as string | undefined;
  } catch (error) {
    throw new InvalidArgumentError(`${name} cannot be written as JSON, as when it holds a BigInt or a cycle`, { cause: error });
  }
  if (json === undefined) throw new InvalidArgumentError(`${name} cannot be written as JSON`);
  // A replacer is slow, and whatever was lost has left one of these.
  if (json.includes('null') || json.includes('{}')) JSON.stringify(value, (_, member) => refuseLossy(name, member));
  return json;
}

function storable(name: string, json: string): string {
  if (json.includes('\\u') && [...json.matchAll(ESCAPES)].some(([, refused]) => refused)) {
    throw new InvalidArgumentError(`${name} holds a NUL or half of a surrogate pair, which jsonb cannot store`);
  }
  return json;
}

export function jsonb(name: string, value: unknown): string | null {
  return value === undefined ? null : storable(name, serialise(name, value));
}

/** The server would refuse malformed JSON too, but would quote it in its log. */
export function payloadJsonb(payload: Payload): string | null {
  if (typeof payload !== 'string' && !(payload instanceof Uint8Array)) return jsonb('payload', payload ?? undefined);
  let json;
  try {
    json = typeof payload === 'string' ? text('payload', payload).replace(/^\uFEFF/, '') : UTF8.decode(payload);
    JSON.parse(json);
  } catch {
    throw new InvalidArgumentError('a payload that is a string or bytes must be JSON text, in UTF-8');
  }
  return storable('payload', json);
}

export function array(elements: readonly (string | null)[]): string {
  return `{${elements.map((element) => (element === null ? 'NULL' : `"${element.replace(/["\\]/g, '\\$&')}"`)).join(',')}}`;
}

export function parseJson(column: string | null | undefined): unknown {
  return column == null ? undefined : JSON.parse(column);
}

/** Returns a check that an object has no other members: a misspelt one would be silently without effect. */
export function members(what: string, names: readonly string[]): (object: unknown) => void {
  const known = new Set(names);
  return (object) => {
    if (typeof object !== 'object' || object === null) {
      throw new InvalidArgumentError(`${what} must be an object, with any of ${names.join(', ')}`);
    }
    for (const name of Object.keys(object)) {
      if (!known.has(name)) throw new InvalidArgumentError(`${what} cannot have ${JSON.stringify(name)}, only ${names.join(', ')}`);
    }
  };
}

export function callable(name: string, value: unknown): void {
  if (typeof value !== 'function') throw new InvalidArgumentError(`${name} must be a function`);
}
