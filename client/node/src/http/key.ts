// The Idempotency-Key header: a Structured Field string (RFC 9651), or the bare key.
import { Refusal } from './problems';

const MAX_LENGTH = 255;

const ITEM = [
  /-?\d{1,12}\.\d{1,3}|@?-?\d{1,15}/, // decimal, date, integer
  /"(?:[ !#-[\]-~]|\\["\\])*"/,
  /[A-Za-z*][\w!#$%&'*+.^`|~:/-]*/, // token
  /:[A-Za-z0-9+/=]*:/,
  /\?[01]/,
  /%"(?:[ !#$&-~]|%[0-9a-f]{2})*"/, // display string
].map(({ source }) => source).join('|');

const PARAMETERS = new RegExp(`^(?:; *[a-z*][a-z0-9_.*-]*(?:=(?:${ITEM}))?)*`);

// Each matches as far as the key is in order.
const QUOTED = /^"((?:[ !#-[\]-~]|\\["\\])*)/;
const BARE = /^(?!')[ !#-+\--~]*/;

function refuseAt(character: string | undefined): never {
  if (character === ',') throw new Refusal('key_multiple');
  throw new Refusal(character === undefined || /[ -~]/.test(character) ? 'key_malformed' : 'key_not_ascii');
}

/** `header` is as Node gives it: trimmed, and joined with its repeats.  The leftmost fault names the problem. */
export function parseKey(header: string): string {
  const quoted = QUOTED.exec(header);
  const [start = '', inner] = quoted ?? BARE.exec(header) ?? [];
  const key = inner?.replace(/\\(.)/g, '$1') ?? start;
  const next = header[start.length];

  if (key.length > MAX_LENGTH) throw new Refusal('key_too_long');
  if (next !== (quoted ? '"' : undefined)) refuseAt(next);
  const rest = header.slice(start.length + 1).replace(PARAMETERS, '');
  if (rest) throw new Refusal(/^ *,/.test(rest) ? 'key_multiple' : 'key_malformed');
  if (!key) throw new Refusal('key_empty');
  return key;
}
