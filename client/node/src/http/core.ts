// The middleware itself, on Node's own request and response.
import type { IncomingMessage, ServerResponse } from 'node:http';
import { notify } from '../answer';
import { InvalidArgumentError } from '../errors';
import { Claim } from '../request';
import { id, optionalId } from '../values';
import { type Content, decode, enforceLimit, peek } from './body';
import { Capture } from './capture';
import { parseKey } from './key';
import { external, type Handler, inTransaction, refusalFor } from './modes';
import type { Idempotency, Settings } from './options';
import { type Parsed, reencode } from './parsed';
import { Refusal } from './problems';
import { duplicateReply, problemReply } from './replies';

interface FrameworkRequest extends Parsed {
  /** The path and query as sent. */
  originalUrl: string;
  idempotency?: Idempotency;
}

/** What a framework's adapter provides. */
export interface Exchange<Request> {
  request: Request;
  incoming: IncomingMessage;
  response: ServerResponse;
  /** Goes on to the handler. */
  proceed: () => void;
  log: (error: unknown) => void;
}

const FINGERPRINT = 'idempotency.fingerprint_request(?, ?, ?, ?)';

/** Whether the request is left alone. */
export function passes<Request>({ required }: Settings<Request>, { method, headers }: IncomingMessage): boolean {
  return (method !== 'POST' && method !== 'PATCH') || (!required && headers['idempotency-key'] === undefined);
}

function target(url: string): string {
  return url.replace(/^https?:\/\/[^/?]*/i, '').replace(/[\x7F-\xFF]/g, (byte) => `%${byte.charCodeAt(0).toString(16).toUpperCase()}`);
}

async function contentOf(request: Parsed, incoming: IncomingMessage, limit: number): Promise<Content | undefined> {
  const type = incoming.headers['content-type'] ?? null;
  enforceLimit(Number(incoming.headers['content-length']), limit);

  if (incoming.readableDidRead) {
    const content = await reencode({ body: request.body, file: request.file, files: request.files }, type);
    enforceLimit(content[0].length, limit);
    return content;
  }
  if (incoming.readableEnded) return [Buffer.alloc(0), type];
  const body = await peek(incoming, limit);
  return body && decode(incoming, body, limit);
}

/** Returns nothing if the caller hung up before it had sent all. */
async function claimFor<Request extends FrameworkRequest>(settings: Settings<Request>, { request, incoming }: Exchange<Request>) {
  const { operation = incoming.method, ttlMs, waitMs, onOutcome } = settings;
  const header = incoming.headers['idempotency-key'];
  if (request.idempotency) throw new InvalidArgumentError('idempotent() is on this route twice');
  if (header === undefined) throw new Refusal('key_missing');

  const key = parseKey(String(header));
  const scope = id('what scope() returns', await settings.scope(request));
  const subject = optionalId('what subject() returns', await settings.subject?.(request)) ?? undefined;
  const content = await contentOf(request, incoming, settings.bodyLimitBytes);
  return content && new Claim(
    { scope, key, operation, subject, ttlMs, waitMs, onOutcome: onOutcome && ((event) => onOutcome(event, request)) },
    [FINGERPRINT, [...content, target(request.originalUrl), settings.ignore]]);
}

/** Answers the request, with or without its handler.  Rejects, before any claim, with errors that are the framework's to report. */
export async function protect<Request extends FrameworkRequest>(settings: Settings<Request>, exchange: Exchange<Request>): Promise<void> {
  const { request, incoming, response } = exchange;
  const { documentationUrl } = settings;
  const capture = new Capture(response);

  const refuse = ({ code, cause }: Refusal) => {
    if (cause !== undefined) notify(settings.onError ?? exchange.log, cause, request);
    capture.send(problemReply(code, documentationUrl));
    incoming.resume();
  };

  const claim = await claimFor(settings, exchange).catch((error: unknown) => {
    if (!(error instanceof Refusal)) throw error;
    refuse(error);
  });
  if (!claim) return;

  const handler: Handler = (given) => {
    claim.report('acquired');
    // Node drops the unread body of a caller that has gone, and the handler must not run without it.
    if (incoming.destroyed && !incoming.readableEnded) {
      given.release();
      return Promise.resolve(problemReply('try_again', documentationUrl));
    }
    const reply = capture.start();
    request.idempotency = given;
    exchange.proceed();
    return reply;
  };

  let served;
  try {
    served = await (settings.mode === 'transaction' ? inTransaction : external)(settings, claim, handler);
  } catch (error) {
    refuse(refusalFor(error));
    return;
  }
  if ('outcome' in served) claim.report(served.outcome);
  capture.send('outcome' in served ? duplicateReply(served, documentationUrl) : served);
}
