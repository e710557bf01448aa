import type { Request, RequestHandler } from 'express';
import { passes, protect } from './http/core';
import { type Idempotency, type MiddlewareOptions, toSettings } from './http/options';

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

function log(error: unknown): void {
  // The other members of a server's error can quote a row.
  console.error('pg-idempotency:', error instanceof Error ? error.stack : error);
}

/** Middleware for Express 4 and 5.  Put it after authentication, and before the body parser. */
export function idempotent(options: Options): RequestHandler {
  const settings = toSettings(options);
  return (request, response, next) => {
    if (passes(settings, request)) next();
    else protect(settings, { request, incoming: request, response, proceed: next, log }).catch(next);
  };
}
