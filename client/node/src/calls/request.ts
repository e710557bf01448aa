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
  /** Members of the payload that a retry may change: top-level names, or JSON Pointers. */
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

/** The SQL for the fingerprint of a payload that may be NULL.  With no target, a request's is that of its JSON, less what is ignored. */
export function fingerprint(payload: string, ignore: string): string {
  return `CASE WHEN ${payload}::jsonb IS NULL THEN NULL WHEN ${ignore}::text[] = '{}' THEN idempotency.fingerprint(${payload}::jsonb)
    ELSE idempotency.fingerprint_request(pg_catalog.convert_to(${payload}::jsonb::text, 'UTF8'), 'application/json', '', ${ignore}::text[]) END`;
}

/** Gives each top-level name as a JSON Pointer. */
export function ignored(members: unknown = []): string {
  if (!Array.isArray(members)) throw new InvalidArgumentError("ignore must be an array of names or JSON Pointers, such as ['sent', '/meta/id']");
  return array(members.map((entry) => {
    const member = text('each of ignore', entry);
    if (member.indexOf('/') > 0) {
      throw new InvalidArgumentError("an entry of ignore could be a name or a path: write a JSON Pointer, such as '/meta/sent', with ~1 for a slash in a name");
    }
    return member.startsWith('/') ? member : `/${member.replaceAll('~', '~0')}`;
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
