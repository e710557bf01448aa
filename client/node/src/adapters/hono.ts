import type { Context, Env, MiddlewareHandler } from 'hono';
import { InvalidArgumentError } from '../errors';
import { type Content, enforceLimit } from '../http/codings';
import { logToConsole, passes, protect } from '../http/core';
import type { Idempotency } from '../http/idempotency';
import { type MiddlewareOptions, toSettings } from '../http/options';
import type { Reply } from '../http/reply';
import { contentOf, discard, toReply, toResponse } from './web';

declare module 'hono' {
  interface ContextVariableMap {
    /** Is set on a request that `idempotent` protects, and on no other. */
    idempotency: Idempotency;
  }
}

export type Options<E extends Env = Env> = MiddlewareOptions<Context<E>>;

/** The body that a validator has read, from Hono's copy.  A form is encoded anew, with another boundary. */
async function cachedContent({ req }: Context, limit: number): Promise<Content | undefined> {
  // It may then have read only a part.
  if (req.raw.signal.aborted) return undefined;
  const type = req.header('content-type') ?? null;
  const copy = /^\s*multipart\//i.test(type ?? '') ? new Response(await req.formData()) : undefined;
  const body = Buffer.from(await (copy ?? req).arrayBuffer());
  enforceLimit(body.length, limit);
  return [body, copy?.headers.get('content-type') ?? type];
}

/** Middleware for Hono.  Put it after authentication.  The handler finds the key in `c.var.idempotency`. */
// eslint-disable-next-line @typescript-eslint/no-explicit-any -- as in Hono's own middleware, so that it fits any application
export function idempotent<E extends Env = any>(options: Options<E>): MiddlewareHandler<E> {
  const settings = toSettings(options);

  return async (c, next) => {
    const { req } = c;
    if (passes(settings, req.method, req.header(settings.header) !== undefined)) return next();
    if (c.get('idempotency') as unknown) throw new InvalidArgumentError('idempotent() is on this route twice');

    const outer = new Headers(c.res.headers);
    let own: Reply | undefined;
    const reply = await protect(settings, {
      request: c,
      method: req.method,
      url: req.url,
      header: (name) => req.header(name),
      content: (limit) => (req.raw.bodyUsed ? cachedContent(c, limit) : contentOf(req.raw, limit)),
      run: async (idempotency, limit) => {
        c.set('idempotency', idempotency);
        await next();
        if (!c.finalized) throw new InvalidArgumentError('the handler returned no response');
        // Hono catches what the handler throws, and has its error handler answer.
        return (own = Object.assign(await toReply(c.res, limit, outer), { thrown: c.error !== undefined }));
      },
      log: logToConsole,
    });
    if (reply !== own) discard(own);
    // Hono would otherwise put the headers of the last response over ours.
    c.res = undefined;
    c.res = toResponse(reply, outer);
  };
}
