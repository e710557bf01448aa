// Holds back whatever is written to a response, so that nothing is sent before COMMIT.
import type { OutgoingHttpHeader, OutgoingHttpHeaders, ServerResponse } from 'node:http';
import { isDeepStrictEqual } from 'node:util';
import type { Reply } from './replies';

type Method = (...args: unknown[]) => unknown;
type Methods = Record<(typeof OVERRIDDEN)[number], Method>;

const HEADER_SETTERS = ['setHeader', 'appendHeader', 'removeHeader'] as const;
const OVERRIDDEN = ['writeHead', 'flushHeaders', 'write', 'end', 'destroy', 'emit', ...HEADER_SETTERS] as const;

/** The arrays are copied, because appendHeader changes them in place. */
function headersOf(response: ServerResponse): OutgoingHttpHeaders {
  return Object.fromEntries(Object.entries(response.getHeaders()).map(([name, value]) => [name, Array.isArray(value) ? [...value] : value]));
}

/** The headers of `after` that differ from `before`, and as `undefined` those that it lacks. */
function changes(before: OutgoingHttpHeaders, after: OutgoingHttpHeaders): OutgoingHttpHeaders {
  const names = Object.keys({ ...before, ...after }).filter((name) => !isDeepStrictEqual(before[name], after[name]));
  return Object.fromEntries(names.map((name) => [name, after[name]]));
}

export class Capture {
  /** The methods as they were, which may be those of outer middleware. */
  private readonly outer: Methods;
  private readonly outerHeaders: OutgoingHttpHeaders;
  private chunks: Buffer[] = [];
  /** The status when the head would have been sent. */
  private headStatus: number | undefined;
  private answered = false;
  private hungUp = false;

  constructor(private readonly response: ServerResponse) {
    const methods = response as unknown as Partial<Methods>;
    this.outer = Object.fromEntries(OVERRIDDEN.map((name) => [name, methods[name]?.bind(response)])) as Methods;
    this.outerHeaders = headersOf(response);
  }

  /** Resolves with the first answer that is written from now on. */
  start(): Promise<Reply> {
    const { response, outer } = this;
    return new Promise((resolve, reject) => {
      const overrides: Partial<Methods> = {
        writeHead: (...args) => this.writeHead(args),
        flushHeaders: () => undefined,
        write: (...args) => {
          this.take(args);
          const callback = args.at(-1);
          if (typeof callback === 'function') process.nextTick(callback);
          return true;
        },
        end: (...args) => {
          this.take(args);
          const callback = args.at(-1);
          if (typeof callback === 'function') response.once('finish', callback as Method);
          if (!this.answered) resolve(this.answer());
          return response;
        },
        destroy: (error) => {
          reject(new Error('the handler destroyed the response', { cause: error }));
          return outer.destroy(error);
        },
        // A stream that is piped to the response would stop half way if it heard that the caller has gone.
        emit: (...args) => (args[0] === 'close' && !this.answered ? (this.hungUp = true) : outer.emit(...args)),
      };
      // A handler that answers after its timeout must not throw, which could end the process.
      for (const name of HEADER_SETTERS) overrides[name] = (...args) => (response.headersSent ? response : outer[name](...args));
      Object.assign(response, overrides);
    });
  }

  /** Sends `reply`, over the headers of outer middleware alone.  Whatever is written later is dropped. */
  send({ status, headers, body }: Reply): void {
    const { response, outer } = this;
    const hasBody = status !== 204 && status !== 304;
    const framing = { 'content-length': hasBody ? body.length : undefined, 'transfer-encoding': undefined, trailer: undefined };
    const wanted = { ...this.outerHeaders, ...headers, ...framing };

    this.answered = true;
    // An error handler that came too late may have set its own message.
    for (const name of ['writableEnded', 'statusMessage']) Reflect.deleteProperty(response, name);
    for (const [name, value] of Object.entries(changes(response.getHeaders(), wanted))) {
      if (value === undefined) response.removeHeader(name);
      else response.setHeader(name, value);
    }
    response.statusCode = status;
    outer.writeHead(status);
    // Some responses, such as that of Fastify's inject(), end by calling their own write.
    const { write } = response as unknown as Methods;
    Object.assign(response, { write: outer.write });
    outer.end(hasBody ? body : undefined);
    Object.assign(response, { write });
    if (this.hungUp) outer.emit('close');
  }

  private writeHead([status, ...rest]: unknown[]): ServerResponse {
    const { response } = this;
    if (this.answered) return response;
    if (!(Number(status) >= 200 && Number(status) <= 999)) throw new RangeError(`Invalid status code: ${String(status)}`);

    const headers = rest.find((each) => typeof each === 'object') ?? {};
    if (Array.isArray(headers)) {
      const list = (headers.every(Array.isArray) ? headers.flat() : headers) as string[];
      for (let i = 0; i < list.length; i += 2) response.removeHeader(String(list[i]));
      for (let i = 0; i < list.length; i += 2) response.appendHeader(String(list[i]), list[i + 1] ?? '');
    } else {
      for (const [name, value] of Object.entries(headers)) response.setHeader(name, value as OutgoingHttpHeader);
    }
    // Another status is an error handler's, which sees that nothing has been sent and starts afresh.
    if (this.headStatus !== Number(status)) this.chunks = [];
    this.headStatus = response.statusCode = Math.trunc(Number(status));
    return response;
  }

  private take([chunk, encoding]: unknown[]): void {
    if (this.answered) return;
    // As Node does, so that middleware inside ours hears of it.
    if (this.headStatus !== this.response.statusCode) this.response.writeHead(this.response.statusCode);
    if (chunk == null || typeof chunk === 'function') return;
    this.chunks.push(typeof chunk === 'string'
      ? Buffer.from(chunk, typeof encoding === 'string' ? (encoding as BufferEncoding) : 'utf8')
      : Buffer.copyBytesFrom(chunk as Uint8Array));
  }

  private answer(): Reply {
    const { response } = this;
    this.answered = true;
    // By this Fastify knows that it has replied.
    Object.defineProperty(response, 'writableEnded', { value: true, configurable: true });
    return { status: response.statusCode, headers: changes(this.outerHeaders, headersOf(response)), body: Buffer.concat(this.chunks.splice(0)) };
  }
}
