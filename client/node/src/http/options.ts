import type { Pool } from 'pg';
import type { OutcomeEvent } from '../answer';
import { isPool } from '../database';
import { InvalidArgumentError } from '../errors';
import type { Attempt } from '../lease';
import type { Transaction } from '../transaction';
import type { Isolation } from '../unit';
import { array, callable, duration, type Id, integer, isolationLevel, members, text } from '../values';

export type Mode = 'transaction' | 'external';

type FromRequest<Request> = (request: Request) => Id | null | undefined | PromiseLike<Id | null | undefined>;

export interface MiddlewareOptions<Request> {
  pool: Pool;
  /** `transaction` if all of the handler's effects go through `tx`, and `external` if any is elsewhere. */
  mode: Mode;
  /** The authenticated caller, whose key it is. */
  scope: FromRequest<Request>;
  /** Whether a POST or PATCH must have a key.  By default it must. */
  required?: boolean;
  /** By default the method. */
  operation?: string;
  /** JSON Pointers to members of the body that a retry may change. */
  ignore?: readonly string[];
  /** Whose data the record holds, for `idempotency.erase`. */
  subject?: FromRequest<Request>;
  /** By default 1,048,576. */
  bodyLimitBytes?: number;
  /** How long the handler has to answer.  By default 30 s. */
  timeoutMs?: number;
  /** How long to wait for a connection.  By default 5 s. */
  poolTimeoutMs?: number;
  ttlMs?: number;
  waitMs?: number;
  /** For the mode `external`. */
  leaseMs?: number;
  /** For the mode `transaction`. */
  isolation?: Isolation;
  /** Your page on keys and their expiry, to which problems link. */
  documentationUrl?: string;
  /** Is told what each claim found, for logs and metrics. */
  onOutcome?: (event: OutcomeEvent, request: Request) => unknown;
  /** Is told why the middleware answered 500 or 503.  By default that is logged. */
  onError?: (error: unknown, request: Request) => unknown;
}

/** What a protected request's handler is given. */
export class Idempotency {
  /** @internal */
  overruled: 'keep' | 'release' | undefined;

  readonly #tx: Transaction | undefined;
  readonly #attempt: Attempt | undefined;
  readonly mode: Mode;

  /** @internal */
  constructor(readonly scope: string, readonly key: string, given: { tx?: Transaction; attempt?: Attempt }) {
    this.#tx = given.tx;
    this.#attempt = given.attempt;
    this.mode = given.tx ? 'transaction' : 'external';
  }

  /** In the mode `transaction`: the connection whose writes commit with the key. */
  get tx(): Transaction {
    if (!this.#tx) throw new InvalidArgumentError("there is a tx only in the mode 'transaction'");
    return this.#tx;
  }

  /** In the mode `external`: the lease, as `onceExternal` gives it. */
  get attempt(): Attempt {
    if (!this.#attempt) throw new InvalidArgumentError("there is a derived key and an attempt only in the mode 'external'");
    return this.#attempt;
  }

  /** In the mode `external`: the key to send downstream. */
  get derivedKey(): string {
    return this.attempt.derivedKey;
  }

  /** If the answer is a 4xx, stores it, and keeps the handler's writes. */
  readonly keep = (): void => {
    this.overruled ??= 'keep';
  };

  /** Says that nothing has happened, for certain: whatever the answer, the key is freed. */
  readonly release = (): void => {
    this.overruled = 'release';
    this.#attempt?.release();
  };
}

const checkOptions = members('the options', [
  'pool', 'mode', 'scope', 'required', 'operation', 'ignore', 'subject', 'bodyLimitBytes', 'timeoutMs', 'poolTimeoutMs',
  'ttlMs', 'waitMs', 'leaseMs', 'isolation', 'documentationUrl', 'onOutcome', 'onError',
]);

function pointers(ignore: unknown): string {
  if (!Array.isArray(ignore) || !ignore.every((entry) => /^(?:\/(?:[^~/]|~[01])*)+$/.test(text('each of ignore', entry)))) {
    throw new InvalidArgumentError("ignore must be an array of JSON Pointers, such as ['/meta/sent']");
  }
  return array(ignore as string[]);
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
    throw new InvalidArgumentError("mode must be 'transaction', if all of the handler's effects go through tx, or else 'external'");
  }
  callable('scope', options.scope);
  for (const name of ['subject', 'onOutcome', 'onError'] as const) {
    if (options[name] !== undefined) callable(name, options[name]);
  }
  for (const name of ['ttlMs', 'waitMs', 'leaseMs'] as const) duration(name, options[name]);
  isolationLevel(options.isolation);
  text('operation', options.operation ?? '');

  return {
    ...options,
    required: options.required !== false,
    ignore: pointers(options.ignore ?? []),
    bodyLimitBytes: integer('bodyLimitBytes', options.bodyLimitBytes ?? 1024 * 1024, 0),
    timeoutMs: integer('timeoutMs', options.timeoutMs ?? 30_000),
    poolTimeoutMs: integer('poolTimeoutMs', options.poolTimeoutMs ?? 5000),
    documentationUrl: url(options.documentationUrl),
  };
}
