// A reply: as it is stored, as it is replayed, and as a problem.
import { type OutgoingHttpHeaders, validateHeaderName, validateHeaderValue } from 'node:http';
import type { Answer, Stored } from '../answer';
import { problem, type ProblemCode } from './problems';

export interface Reply {
  status: number;
  /** Over those of outer middleware, with names in lower case.  One that is `undefined` is removed. */
  headers: OutgoingHttpHeaders;
  body: Buffer;
}

const NEVER_STORED = [
  'set-cookie', 'date', 'content-length', 'idempotent-replayed', 'connection', 'keep-alive', 'proxy-authenticate',
  'proxy-authorization', 'proxy-connection', 'te', 'trailer', 'transfer-encoding', 'upgrade',
];

const MAX_RETRY_AFTER_S = 5;

function canSend(name: string, value: unknown): boolean {
  try {
    validateHeaderName(name);
    return [value].flat().every((each) => typeof each === 'string' && (validateHeaderValue(name, each), true));
  } catch {
    return false;
  }
}

/** The headers that go with every copy of a reply. */
function lasting(headers: [name: string, value: unknown][]): OutgoingHttpHeaders {
  const sendable = headers.filter(([name, value]) => canSend(name, value)).map(([name, value]) => [name.toLowerCase(), value] as const);
  const hopByHop = String(sendable.find(([name]) => name === 'connection')?.[1]).toLowerCase().split(',').map((name) => name.trim());
  return Object.fromEntries(sendable.filter(([name]) => !NEVER_STORED.includes(name) && !hopByHop.includes(name))) as OutgoingHttpHeaders;
}

export function toStore({ status, headers, body }: Reply): Stored {
  const asText = Object.entries(headers).flatMap(([name, value]): [string, unknown][] => {
    const values = [value ?? []].flat().map(String);
    return values.length === 0 ? [] : [[name, values.length === 1 ? values[0] : values]];
  });
  return { status, body, result: JSON.stringify({ headers: lasting(asText) }), failed: status >= 400 };
}

/** What is stored in place of a response that is too large. */
export function withoutBody(stored: Stored): Stored {
  return { ...stored, body: null, result: '{"too_large": true}' };
}

export function problemReply(code: ProblemCode, documentationUrl: string | undefined, retryAfterMs = 0): Reply {
  const { status, body } = problem(code, documentationUrl);
  const headers: OutgoingHttpHeaders = { 'content-type': 'application/problem+json' };
  if (documentationUrl) headers.link = `<${documentationUrl}>; rel="describedby"`;
  if (code === 'in_progress' || status === 503) {
    headers['retry-after'] = String(Math.min(Math.max(Math.ceil(retryAfterMs / 1000), 1), MAX_RETRY_AFTER_S));
  }
  return { status, headers, body };
}

/** The reply to a duplicate.  Its record may have been imported, so `result` can be anything. */
export function duplicateReply({ outcome, status, body, result, retryAfterMs }: Answer, documentationUrl: string | undefined): Reply {
  if (outcome !== 'replay' && outcome !== 'acquired') return problemReply(outcome, documentationUrl, retryAfterMs);
  const { headers, too_large: tooLarge } = (result ?? {}) as { headers?: unknown; too_large?: unknown };
  if (tooLarge === true && body.length === 0) return problemReply('erased', documentationUrl);

  const stored = typeof headers === 'object' && !Array.isArray(headers) ? Object.entries(headers ?? {}) : [];
  return { status, headers: { ...lasting(stored), 'idempotent-replayed': 'true' }, body };
}
