import type { FastifyReply, FastifyRequest } from 'fastify';
import { passes, protect } from './http/core';
import { type Idempotency, type MiddlewareOptions, toSettings } from './http/options';

declare module 'fastify' {
  interface FastifyRequest {
    /** Is set on a request that `idempotent` protects, and on no other. */
    idempotency: Idempotency;
  }
}

export type Options = MiddlewareOptions<FastifyRequest>;

export type Hook = (request: FastifyRequest, reply: FastifyReply, done: (error?: Error) => void) => void;

/** A hook for Fastify, to follow authentication: in `onRequest`, before the body parser, or else in `preHandler`. */
export function idempotent(options: Options): Hook {
  const settings = toSettings(options);
  return (request, reply, done) => {
    if (passes(settings, request.raw)) {
      done();
      return;
    }
    // Fastify keeps the headers that earlier hooks set apart from Node's.
    for (const [name, value] of Object.entries(reply.getHeaders())) {
      if (value !== undefined) reply.raw.setHeader(name, value);
    }
    const log = (error: unknown) => {
      request.log.error(`pg-idempotency: ${String(error)}`);
    };
    protect(settings, { request, incoming: request.raw, response: reply.raw, proceed: done, log }).catch(done);
  };
}
