import type { Request, RequestHandler } from 'express';
import { logToConsole, passes } from '../http/core';
import type { Idempotency } from '../http/idempotency';
import { type MiddlewareOptions, toSettings } from '../http/options';
import { type Framework, NodeExchange } from './node/exchange';

declare global {
  // eslint-disable-next-line @typescript-eslint/no-namespace -- Express's types are extended in this way
  namespace Express {
    interface Request {
      /** Is set on a request that `idempotent` protects, and on no other. */
      idempotency: Idempotency;
    }
  }
}

export type Options = MiddlewareOptions<Request>;

const EXPRESS: Framework<Request> = { routed: (request) => request.route !== undefined, log: logToConsole };
const PREFERS_DICTIONARIES = parseInt(process.versions.node) < 24;

/**
 * Express changes the prototype of each request and response, after which V8
 * builds a new hidden class for every member that we add.  Taking out a member
 * that is not the last makes the object a dictionary, which is far cheaper.
 * From Node 24 on, the hidden classes are the cheaper of the two.
 */
function toDictionary<T extends object>(object: T, member: keyof T): void {
  const value = object[member];
  Reflect.deleteProperty(object, member);
  object[member] = value;
}

/** Middleware for Express 4 and 5.  Put it after authentication, and before the body parser. */
export function idempotent(options: Options): RequestHandler {
  const settings = toSettings(options);
  return (request, response, next) => {
    if (passes(settings, request.method, request.headers[settings.header] !== undefined)) {
      next();
      return;
    }
    if (PREFERS_DICTIONARIES) {
      toDictionary(request, 'method');
      toDictionary(response, 'sendDate');
    }
    new NodeExchange(EXPRESS, request, request, response, next).serve(settings).catch(next);
  };
}
