// A call's request, checked.
import { InvalidArgumentError, notify } from '../errors';
import { array, duration, id, type Id, optionalId, type Payload, payloadJsonb, text } from '../values';
import type { Outcome, OutcomeHook } from './answer';

export interface KeyId {
  /** Whose key it is.  Take it from the caller's credentials. */
  scope: Id;
  key: Id;
}

export interface Request extends KeyId {
  /** The same key with another operation is a mismatch. */
  operation?: string;
  /** The same key with another payload is a mismatch. */
  payload?: Payload;
  /** Names of the payload's top-level members that a retry may change. */
  ignore?: readonly string[];
  /** How long the response is kept.  By default as the server's policy says. */
  ttlMs?: number;
  /** How long to wait for a duplicate that is running. */
  waitMs?: number;
  /** Whose data the record holds, for `idempotency.erase`. */
  subject?: Id;
  /** Is told the outcome, for logs and metrics. */
  onOutcome?: OutcomeHook;
  /** Whether calls also delete expired records, where the server does not.  By default they do. */
  purge?: boolean;
}

export const REQUEST_OPTIONS = ['scope', 'key', 'operation', 'payload', 'ignore', 'ttlMs', 'waitMs', 'subject', 'onOutcome', 'purge'] as const;

/** The SQL for the fingerprint of a payload that may be NULL. */
export function fingerprint(payload: string, ignore: string): string {
  return `CASE WHEN ${payload}::jsonb IS NOT NULL THEN idempotency.fingerprint(${payload}::jsonb, ${ignore}::text[]) END`;
}

/** A name may also be written as the middleware's are, `/name`.  A deeper path would match nothing, in silence. */
export function ignored(names: unknown = []): string {
  if (!Array.isArray(names)) throw new InvalidArgumentError("ignore must be an array of the payload's top-level names");
  return array(names.map((entry) => {
    const name = text('each of ignore', entry);
    if (!name.startsWith('/')) return name;
    if (name.includes('/', 1)) throw new InvalidArgumentError('ignore reaches only top-level members: leave a deeper one out of the payload');
    return name.slice(1).replaceAll('~1', '/').replaceAll('~0', '~');
  }));
}

export function parseRequest(request: Request) {
  const scope = id('scope', request.scope);
  const key = id('key', request.key);
  const operation = text('operation', request.operation ?? '');
  return {
    scope,
    key,
    operation,
    ttl: duration('ttlMs', request.ttlMs),
    wait: duration('waitMs', request.waitMs),
    subject: optionalId('subject', request.subject),
    payload: payloadJsonb(request.payload),
    ignore: ignored(request.ignore),
    report: (outcome: Outcome) => { notify(request.onOutcome, { scope, key, operation, outcome }); },
  };
}

export type Claim = ReturnType<typeof parseRequest>;
