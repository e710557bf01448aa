import { logToConsole, passes, protect } from '../http/core';
import { type MiddlewareOptions, toSettings } from '../http/options';
import type { Reply } from '../http/reply';
import { contentOf, discard, toReply, toResponse } from './web';

export type Options<R extends Request = Request> = MiddlewareOptions<R>;

/**
 * Wraps a handler that takes a Request and returns a Response, such as a route
 * handler of Next.js.  In it, `currentIdempotency()` gives the key.
 */
export function idempotent<R extends Request, Rest extends unknown[]>(
  options: Options<R>,
  handler: (request: R, ...rest: Rest) => Response | PromiseLike<Response>,
): (request: R, ...rest: Rest) => Promise<Response> {
  const settings = toSettings(options);

  return async (request, ...rest) => {
    if (passes(settings, request.method, request.headers.has(settings.header))) return handler(request, ...rest);

    const respond = async () => {
      try {
        return await handler(request, ...rest);
      } catch (thrown) {
        // Anything else becomes a 500 here: a framework might answer it with a redirect, although the work is undone.
        if (thrown instanceof Response) return thrown;
        throw thrown;
      }
    };
    let own: Reply | undefined;
    const reply = await protect(settings, {
      request,
      method: request.method,
      url: request.url,
      header: (name) => request.headers.get(name) ?? undefined,
      content: (limit) => contentOf(request, limit),
      run: async (_, limit) => (own = await toReply(await respond(), limit)),
      log: logToConsole,
    });
    if (reply !== own) discard(own);
    return toResponse(reply);
  };
}
