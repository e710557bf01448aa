import type { Outcome, OutcomeEvent } from '../calls/answer';
import { type AnyPool, isPool } from '../db/pool';
import type { Isolation } from '../db/transaction';
import { InvalidArgumentError } from '../errors';
import { array, callable, duration, type Id, integer, isolationLevel, members, text } from '../values';
import type { Mode } from './idempotency';

/** What a claim found, or what was wrong with the header.  In that case the event's key is empty. */
export type HttpOutcome = Outcome | `key_${'missing' | 'empty' | 'too_long' | 'not_ascii' | 'malformed' | 'multiple'}`;

type FromRequest<Request> = (request: Request) => Id | null | undefined | PromiseLike<Id | null | undefined>;

export interface MiddlewareOptions<Request> {
  pool: AnyPool;
  /** `transaction` if all of the handler's effects go through the pool, and `external` if any is elsewhere. */
  mode: Mode;
  /** The authenticated caller, whose key it is. */
  scope: FromRequest<Request>;
  /** Whether a POST or PATCH must have a key.  By default it must. */
  required?: boolean;
  /** The header that holds the key.  By default `Idempotency-Key`. */
  header?: string;
  /** The route's name, by which its reconciler finds its keys.  By default the method. */
  operation?: string;
  /** JSON Pointers to members of the body that a retry may change. */
  ignore?: readonly string[];
  /** Whose data the record holds, for `idempotency.erase`. */
  subject?: FromRequest<Request>;
  /** By default 1,048,576. */
  bodyLimitBytes?: number;
  /** How long the claim and the handler have to answer.  By default 30 s. */
  timeoutMs?: number;
  /** How long to wait for a connection.  By default 5 s. */
  poolTimeoutMs?: number;
  ttlMs?: number;
  waitMs?: number;
  /** For the mode `external`. */
  leaseMs?: number;
  /** For the mode `external`: lets a retry run the handler again.  Only for a service that honours the derived key. */
  takeover?: boolean;
  isolation?: Isolation;
  /** Whether requests also delete expired records, where the server does not.  By default they do. */
  purge?: boolean;
  /** Your page on keys and their expiry, to which problems link. */
  documentationUrl?: string;
  /** Is told what each claim found, for logs and metrics. */
  onOutcome?: (event: OutcomeEvent<HttpOutcome>, request: Request) => unknown;
  /** Is told why the middleware answered 500 or 503.  By default that is logged. */
  onError?: (error: unknown, request: Request) => unknown;
}

const checkOptions = members('the options', [
  'pool', 'mode', 'scope', 'required', 'header', 'operation', 'ignore', 'subject', 'bodyLimitBytes', 'timeoutMs', 'poolTimeoutMs',
  'ttlMs', 'waitMs', 'leaseMs', 'takeover', 'isolation', 'purge', 'documentationUrl', 'onOutcome', 'onError',
]);

function pointers(ignore: unknown): string | null {
  if (!Array.isArray(ignore) || !ignore.every((entry) => /^(?:\/(?:[^~/]|~[01])*)+$/.test(text('each of ignore', entry)))) {
    throw new InvalidArgumentError("ignore must be an array of JSON Pointers, such as ['/meta/sent']");
  }
  return ignore.length > 0 ? array(ignore as string[]) : null;
}

function headerName(value: unknown): string {
  const name = text('header', value).trim().toLowerCase();
  if (!/^[\w!#$%&'*+.^`|~-]+$/.test(name)) throw new InvalidArgumentError("header must be a header's name, such as 'X-Request-Key'");
  return name;
}

function url(value: unknown): string | undefined {
  if (value === undefined || /^[!#-;=?-~]+$/.test(text('documentationUrl', value))) return value as string | undefined;
  throw new InvalidArgumentError('documentationUrl must be a URL, with spaces and what is not ASCII percent-encoded');
}

export type Settings<Request> = ReturnType<typeof toSettings<Request>>;

/** Checks the options when the route is defined, not at its first request, and fills in the defaults. */
export function toSettings<Request>(options: MiddlewareOptions<Request>) {
  checkOptions(options);
  if (!isPool(options.pool)) throw new InvalidArgumentError('pool must be a pool of pg');
  if (!['transaction', 'external'].includes(options.mode)) {
    throw new InvalidArgumentError("mode must be 'transaction', if all of the handler's effects go through the pool, or else 'external'");
  }
  callable('scope', options.scope);
  for (const name of ['subject', 'onOutcome', 'onError'] as const) {
    if (options[name] !== undefined) callable(name, options[name]);
  }
  if (options.takeover && options.mode !== 'external') throw new InvalidArgumentError("takeover is for the mode 'external'");
  isolationLevel(options.isolation);
  text('operation', options.operation ?? '');

  return {
    ...options,
    required: options.required !== false,
    header: headerName(options.header ?? 'Idempotency-Key'),
    ttl: duration('ttlMs', options.ttlMs),
    wait: duration('waitMs', options.waitMs),
    lease: duration('leaseMs', options.leaseMs),
    ignore: pointers(options.ignore ?? []),
    bodyLimitBytes: integer('bodyLimitBytes', options.bodyLimitBytes ?? 1024 * 1024, 0),
    timeoutMs: integer('timeoutMs', options.timeoutMs ?? 30_000),
    poolTimeoutMs: integer('poolTimeoutMs', options.poolTimeoutMs ?? 5000),
    documentationUrl: url(options.documentationUrl),
  };
}
