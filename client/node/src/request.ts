// A request, and the statements that claim and finish its key.
import { ANSWER_COLUMNS, notify, type Outcome, type OutcomeHook, type Stored, storedValues } from './answer';
import { type Call, select, type Statement, type Value } from './link';
import { duration, id, type Id, optionalId, type Payload, payloadJsonb, text } from './values';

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
  /** How long the response is kept.  By default as the server's policy says. */
  ttlMs?: number;
  /** How long to wait for a duplicate that is running. */
  waitMs?: number;
  /** Whose data the record holds, for `idempotency.erase`. */
  subject?: Id;
  /** Is told the outcome, for logs and metrics. */
  onOutcome?: OutcomeHook;
}

export const REQUEST_OPTIONS = ['scope', 'key', 'operation', 'payload', 'ttlMs', 'waitMs', 'subject', 'onOutcome'] as const;

/** An SQL expression whose parameters are written `?`, and their values. */
export type Fingerprint = readonly [sql: string, values: Value[]];

/** A request's arguments, checked. */
export class Claim {
  readonly scope: string;
  readonly key: string;
  readonly operation: string;
  readonly ttl: string | null;
  readonly wait: string | null;
  readonly subject: string | null;
  /** As JSON text. */
  readonly payload: string | null;
  readonly fingerprint: Fingerprint;

  private readonly onOutcome: OutcomeHook | undefined;

  /** With `fingerprint`, the request needs no payload. */
  constructor(request: Request, fingerprint?: Fingerprint) {
    this.scope = id('scope', request.scope);
    this.key = id('key', request.key);
    this.operation = text('operation', request.operation ?? '');
    this.ttl = duration('ttlMs', request.ttlMs);
    this.wait = duration('waitMs', request.waitMs);
    this.subject = optionalId('subject', request.subject);
    this.payload = payloadJsonb(request.payload);
    this.fingerprint = fingerprint ?? (this.payload === null ? ['NULL', []] : ['idempotency.fingerprint(?::jsonb)', [this.payload]]);
    this.onOutcome = request.onOutcome;
  }

  report(outcome: Outcome): void {
    if (this.onOutcome) notify(this.onOutcome, { scope: this.scope, key: this.key, operation: this.operation, outcome });
  }
}

/** Returns a maker of calls to one statement, which has a variant for each way to fingerprint. */
export function withFingerprint(define: (fingerprint: string) => Statement) {
  const variants = new Map<string, Statement>();
  return (values: Value[], [sql, more]: Fingerprint): Call => {
    let statement = variants.get(sql);
    if (!statement) {
      let position = values.length;
      variants.set(sql, (statement = define(sql.replaceAll('?', () => `$${String(++position)}`))));
    }
    return [statement, values.concat(more)];
  };
}

const claimInTransaction = withFingerprint((fingerprint) => select(
  [...ANSWER_COLUMNS, 'token'],
  `idempotency.claim($1, $2, ${fingerprint}, $3, $4, NULL, $5, false, $6, NULL)`));

/** The row is an answer's, and then the token. */
export function claimCall({ scope, key, operation, ttl, wait, subject, fingerprint }: Claim): Call {
  return claimInTransaction([scope, key, operation, ttl, wait, subject], fingerprint);
}

const COMPLETE = select(['idempotency.complete($1, $2, $3, $4, $5, $6)']);
const FAIL = select(['idempotency.fail($1, $2, $3, $4, $5, $6)']);

export function finishCall(scope: string, key: string, token: string, response: Stored): Call {
  return [response.failed ? FAIL : COMPLETE, [scope, key, token, ...storedValues(response)]];
}
