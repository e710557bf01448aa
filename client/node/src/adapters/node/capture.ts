// Holds back whatever is written to a response, so that nothing is sent before COMMIT.
import type { OutgoingHttpHeader, ServerResponse } from 'node:http';
import type { Reply } from '../../http/reply';

type Method = (...args: unknown[]) => unknown;
type Methods = Record<'writeHead' | 'flushHeaders' | 'write' | 'end' | 'destroy' | 'setHeader' | 'appendHeader' | 'removeHeader', Method>;
type Headers = Reply['headers'];

/** The arrays are copied, because appendHeader changes them in place. */
function headersOf(response: ServerResponse): Headers {
  const headers: Headers = {};
  for (const name of response.getHeaderNames()) {
    const value = response.getHeader(name);
    headers[name] = Array.isArray(value) ? [...value] : value;
  }
  return headers;
}

function differ(a: Headers[string], b: Headers[string]): boolean {
  return a !== b && !(Array.isArray(a) && JSON.stringify(a) === JSON.stringify(b));
}

/** The headers of `after` that differ from `before`, and as `undefined` those that it lacks. */
function changes(before: Headers, after: Headers): Headers {
  const changed: Headers = {};
  for (const name in before) if (!(name in after)) changed[name] = undefined;
  for (const name in after) if (differ(before[name], after[name])) changed[name] = after[name];
  return changed;
}

export class Capture {
  /** Whether the handler has been started. */
  started = false;

  /** The methods as they were, which may be those of outer middleware. */
  private readonly outer: Methods;
  private readonly outerHeaders: Headers;
  /** Past the limit, the handler is asked to pause until the key is settled, and then it streams. */
  private state: 'buffering' | 'paused' | 'streaming' | 'over' = 'buffering';
  private chunks: Buffer[] = [];
  private length = 0;
  private ended = false;
  /** The status when the head would have been sent. */
  private headStatus: number | undefined;

  constructor(private readonly response: ServerResponse) {
    const { writeHead, flushHeaders, write, end, destroy, setHeader, appendHeader, removeHeader } = response as unknown as Methods;
    this.outer = { writeHead, flushHeaders, write, end, destroy, setHeader, appendHeader, removeHeader };
    this.outerHeaders = headersOf(response);
  }

  /** Resolves with the first answer that is written from now on. */
  start(limit: number): Promise<Reply> {
    const { response, outer } = this;
    // A handler that answers after its timeout must not throw, which could end the process.
    const unlessSent = (method: Method): Method => (...args) => (response.headersSent ? response : method.apply(response, args));
    this.started = true;

    // V8 would make a function that is assigned to a member in its old generation, where it would keep the whole request alive.
    return new Promise((resolve, reject) => void Object.assign<object, Methods>(response, {
      writeHead: (...args) => this.writeHead(args),
      flushHeaders: () => undefined,
      write: (...args) => {
        if (this.state === 'streaming') return outer.write.apply(response, args);
        this.take(args);
        if (this.state === 'buffering' && this.length > limit) resolve(this.answer(true));
        const callback = args.at(-1);
        if (typeof callback === 'function') process.nextTick(callback);
        return this.state === 'buffering';
      },
      end: (...args) => {
        if (this.state === 'streaming') return outer.end.apply(response, args);
        this.take(args);
        this.ended = true;
        const callback = args.at(-1);
        if (typeof callback === 'function') response.once('finish', callback as Method);
        if (this.state === 'buffering') resolve(this.answer(false));
        return response;
      },
      destroy: (error) => {
        reject(new Error('the handler destroyed the response', { cause: error }));
        return outer.destroy.call(response, error);
      },
      setHeader: unlessSent(outer.setHeader),
      appendHeader: unlessSent(outer.appendHeader),
      removeHeader: unlessSent(outer.removeHeader),
    }));
  }

  /** Sends `reply`, over the headers of outer middleware alone.  Unless it is partial, whatever is written later is dropped. */
  send({ status, headers, body, partial }: Reply): void {
    const { response, outer } = this;
    const methods = response as unknown as Methods;
    const hasBody = status !== 204 && status !== 304;
    const wanted = Object.assign({}, this.outerHeaders, headers);
    if (!partial) {
      wanted['content-length'] = hasBody ? String(body.length) : undefined;
      wanted['transfer-encoding'] = wanted.trailer = undefined;
    }

    if (this.started) {
      if (this.state !== 'buffering') Reflect.deleteProperty(response, this.state === 'paused' ? 'headersSent' : 'writableEnded');
      // An error handler that came too late may have set its own message.
      Reflect.deleteProperty(response, 'statusMessage');
    }
    this.state = 'over';
    for (const [name, value] of Object.entries(changes(headersOf(response), wanted))) {
      if (value === undefined) response.removeHeader(name);
      else response.setHeader(name, value);
    }
    response.statusCode = status;
    outer.writeHead.call(response, status);

    const chunks = this.chunks.splice(0);
    if (partial) {
      this.state = 'streaming';
      const flowing = [body, ...chunks].map((chunk) => response.write(chunk)).at(-1);
      if (this.ended) response.end();
      else if (flowing) response.emit('drain');
      return;
    }
    // Some responses, such as that of Fastify's inject(), end by calling their own write.
    const { write } = methods;
    if (this.started) methods.write = outer.write;
    outer.end.call(response, hasBody ? body : undefined);
    if (this.started) methods.write = write;
  }

  private writeHead([status, ...rest]: unknown[]): ServerResponse {
    const { response } = this;
    if (this.state !== 'buffering') return response;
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
    if (this.headStatus !== Number(status)) [this.chunks, this.length] = [[], 0];
    this.headStatus = response.statusCode = Math.trunc(Number(status));
    return response;
  }

  private take([chunk, encoding]: unknown[]): void {
    if (this.state === 'over' || this.ended) return;
    // As Node does, so that middleware inside ours hears of it.
    if (this.headStatus !== this.response.statusCode) this.response.writeHead(this.response.statusCode);
    if (chunk == null || typeof chunk === 'function') return;
    const bytes = typeof chunk === 'string'
      ? Buffer.from(chunk, typeof encoding === 'string' ? (encoding as BufferEncoding) : 'utf8')
      : Buffer.copyBytesFrom(chunk as Uint8Array);
    this.chunks.push(bytes);
    this.length += bytes.length;
  }

  private answer(partial: boolean): Reply {
    const { response } = this;
    this.state = partial ? 'paused' : 'over';
    // By these a framework knows that it is too late for another answer.
    Object.defineProperty(response, partial ? 'headersSent' : 'writableEnded', { value: true, configurable: true });
    return { status: response.statusCode, headers: changes(this.outerHeaders, headersOf(response)), body: Buffer.concat(this.chunks.splice(0)), partial };
  }
}
