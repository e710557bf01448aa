// Node's own request and response, on which Express and Fastify are built.
import type { IncomingMessage, ServerResponse } from 'node:http';
import { InvalidArgumentError } from '../../errors';
import { type Content, enforceLimit, inflate } from '../../http/codings';
import { type Exchange, protect } from '../../http/core';
import type { Idempotency } from '../../http/idempotency';
import type { Settings } from '../../http/options';
import type { Reply } from '../../http/reply';
import { Capture } from './capture';
import { holdHangUp } from './hang-up';
import { type Parsed, reencode } from './parsed';
import { peek } from './peek';

interface FrameworkRequest extends Parsed {
  originalUrl: string;
  idempotency?: Idempotency;
}

/** What is particular to a framework. */
export interface Framework<Request> {
  /** Whether the request has reached a route, and not only middleware. */
  routed(request: Request): boolean;
  /** Whether the framework has given up on the request, and is answering by itself. */
  expired?(request: Request): boolean;
  log(error: unknown, request: Request): void;
}

export class NodeExchange<Request extends FrameworkRequest> implements Exchange<Request> {
  readonly method: string;
  readonly url: string;

  private readonly capture: Capture;
  private letHangUp: (() => void) | undefined;

  constructor(
    private readonly framework: Framework<Request>,
    readonly request: Request,
    private readonly incoming: IncomingMessage,
    private readonly response: ServerResponse,
    private readonly proceed: () => void,
  ) {
    this.method = String(incoming.method);
    this.url = request.originalUrl;
    this.capture = new Capture(response);
  }

  async serve(settings: Settings<Request>): Promise<void> {
    if (this.request.idempotency) throw new InvalidArgumentError('idempotent() is on this route twice');
    let reply;
    try {
      reply = await protect(settings, this);
    } finally {
      this.letHangUp?.();
    }
    if (!reply || (!this.capture.started && this.answered)) return;
    this.capture.send(reply);
    if (!this.capture.started) this.incoming.resume();
  }

  header(name: string): string | undefined {
    const value = this.incoming.headers[name];
    return Array.isArray(value) ? value.join(',') : value;
  }

  async content(limit: number): Promise<Content | undefined> {
    const { request, incoming } = this;
    const type = this.header('content-type') ?? null;
    const parsed = incoming.readableDidRead;
    const body = parsed || incoming.readableEnded ? Buffer.alloc(0) : await peek(incoming, limit);
    this.letHangUp = body && holdHangUp(incoming, this.response);
    if (!body || !this.letHangUp) return undefined;

    if (!parsed) return inflate([body, type], this.header('content-encoding'), limit);
    const content = await reencode({ body: request.body, file: request.file, files: request.files }, type);
    enforceLimit(content[0].length, limit);
    return content;
  }

  run(idempotency: Idempotency, limit: number): Promise<Reply> | undefined {
    const { request, incoming } = this;
    if (this.answered || (incoming.destroyed && !incoming.readableEnded)) return undefined;

    const answering = this.capture.start(limit);
    request.idempotency = idempotency;
    this.proceed();
    return answering.then((reply) => {
      // The caller will bring the same key to another path.
      if ((reply.status === 307 || reply.status === 308) && !this.framework.routed(request)) idempotency.release();
      return reply;
    });
  }

  log(error: unknown): void {
    this.framework.log(error, this.request);
  }

  /** Whether something other than the handler has answered, such as a timeout. */
  private get answered(): boolean {
    return this.response.headersSent || this.response.writableEnded || this.framework.expired?.(this.request) === true;
  }
}
