// The middleware, for any framework.  The rules are the server's, in http_begin and http_finish.
import { randomUUID } from 'node:crypto';
import { purgeSoon } from '../calls/purge';
import { contexts } from '../db/context';
import type { Row, Value } from '../db/statement';
import { ConnectionError, isConflict, notify, OutcomeUnknownError, sqlstate } from '../errors';
import { id, optionalId } from '../values';
import { acceptable, type Content, enforceLimit } from './codings';
import type { Idempotency } from './idempotency';
import { external, type Handler, inTransaction } from './modes';
import type { HttpOutcome, Settings } from './options';
import { Refusal } from './problems';
import { problemReply, type Reply } from './reply';

/** One request, as an adapter gives it. */
export interface Exchange<Request> {
  readonly request: Request;
  readonly method: string;
  /** The path and query as sent, perhaps behind a scheme and a host. */
  readonly url: string;
  header(name: string): string | undefined;
  /** Reads the body, and leaves it for the handler.  Gives nothing if the caller has hung up. */
  content(limit: number): Promise<Content | undefined>;
  /** Starts the handler, unless the framework would no longer run it with its body.  Past `limit` bytes, the reply is partial. */
  run(idempotency: Idempotency, limit: number): Promise<Reply> | undefined;
  log(error: unknown): void;
}

const QUERY_CANCELED = '57014';

/** Whether a request is left alone. */
export function passes<Request>({ required }: Settings<Request>, method: string | undefined, hasKey: boolean): boolean {
  if (method === 'POST' || method === 'PATCH') return !hasKey && !required;
  return !hasKey || (method !== 'PUT' && method !== 'DELETE');
}

export function logToConsole(error: unknown): void {
  // The other members of a server's error can quote a row.
  console.error('pg-idempotency:', error instanceof Error ? error.stack : error);
}

function target(url: string): string {
  return url.replace(/^https?:\/\/[^/?]*/i, '').replace(/[\x7F-\xFF]/g, (byte) => `%${byte.charCodeAt(0).toString(16).toUpperCase()}`);
}

function refuse<Request>(settings: Settings<Request>, exchange: Exchange<Request>, error: unknown): Reply {
  const passing = error instanceof ConnectionError || isConflict(error) || sqlstate(error) === QUERY_CANCELED;
  const { code, cause } = error instanceof Refusal
    ? error
    : new Refusal(error instanceof OutcomeUnknownError ? 'outcome_unknown' : passing ? 'try_again' : 'internal_error', { cause: error });
  if (cause !== undefined) notify(settings.onError ?? exchange.log.bind(exchange), cause, exchange.request);
  return problemReply(code, settings.documentationUrl);
}

async function serve<Request>(settings: Settings<Request>, exchange: Exchange<Request>): Promise<Reply | undefined> {
  const { request, method } = exchange;
  const { operation = null, bodyLimitBytes, onOutcome } = settings;
  const header = exchange.header(settings.header)?.replace(/[^\t -~]/g, '\x7F') ?? null;
  const scope = id('what scope() returns', await settings.scope(request));
  const subject = settings.subject ? optionalId('what subject() returns', await settings.subject(request)) : null;

  let content: Content | [null, null] | undefined = [null, null];
  try {
    if (header !== null) {
      enforceLimit(Number(exchange.header('content-length')), bodyLimitBytes);
      content = await exchange.content(bodyLimitBytes);
    }
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    return refuse(settings, exchange, error);
  }
  if (!content) return undefined;

  const values: Value[] = [
    scope, header, method, target(exchange.url), content[1], content[0], operation, settings.ignore,
    settings.ttl, settings.lease, settings.wait, String(settings.takeover === true), subject, settings.documentationUrl ?? null, randomUUID(),
  ];
  const report = (outcome: string | null | undefined, key: string | null | undefined) => {
    if (onOutcome) notify(onOutcome, { scope, key: key ?? '', operation: operation ?? method, outcome: outcome as HttpOutcome }, request);
  };
  const handler: Handler = (idempotency, limit) => {
    report('acquired', idempotency.key);
    return exchange.run(idempotency, limit)?.catch((error: unknown) => refuse(settings, exchange, error));
  };

  let served: Reply | Row;
  try {
    purgeSoon(settings.pool, settings);
    served = await (settings.mode === 'transaction' ? inTransaction : external)(settings, scope, values, handler);
  } catch (error) {
    return refuse(settings, exchange, error);
  }
  if (!Array.isArray(served)) return served;

  const [outcome, key, status, headers, body] = served;
  const reply: Reply = { status: Number(status), headers: JSON.parse(String(headers)) as Reply['headers'], body: Buffer.from(body ?? '', 'hex') };
  report(outcome, key);
  return reply.headers['content-encoding'] === undefined ? reply : acceptable(reply, exchange.header('accept-encoding'));
}

/**
 * Gives the reply to send, with or without the handler, or nothing if the caller has gone.
 * Rejects, before any claim, with errors that are the framework's to report.
 */
export function protect<Request>(settings: Settings<Request>, exchange: Exchange<Request>): Promise<Reply | undefined> {
  // A library's callback may have brought us here in the context of another request.
  return contexts.run(undefined, () => serve(settings, exchange));
}
