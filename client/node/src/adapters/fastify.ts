import type { FastifyReply, FastifyRequest } from 'fastify';
import { passes } from '../http/core';
import type { Idempotency } from '../http/idempotency';
import { type MiddlewareOptions, toSettings } from '../http/options';
import { type Framework, NodeExchange } from './node/exchange';

declare module 'fastify' {
  interface FastifyRequest {
    /** Is set on a request that `idempotent` protects, and on no other. */
    idempotency: Idempotency;
  }
}

export type Options = MiddlewareOptions<FastifyRequest>;

export type Hook = (request: FastifyRequest, reply: FastifyReply, done: (error?: Error) => void) => void;

const FASTIFY: Framework<FastifyRequest> = {
  routed: (request) => !request.is404,
  // Without a handlerTimeout, asking for the signal would make one.
  expired: (request) => request.routeOptions.handlerTimeout > 0 && (request.signal.reason as { code?: string } | undefined)?.code === 'FST_ERR_HANDLER_TIMEOUT',
  log: (error, request) => { request.log.error(`pg-idempotency: ${String(error)}`); },
};

/** A hook for Fastify, to follow authentication: in `onRequest`, before the body parser, or else in `preHandler`. */
export function idempotent(options: Options): Hook {
  const settings = toSettings(options);
  return (request, reply, done) => {
    if (passes(settings, request.method, request.headers[settings.header] !== undefined)) {
      done();
      return;
    }
    // Fastify keeps the headers that earlier hooks set apart from Node's.
    for (const [name, value] of Object.entries(reply.getHeaders())) {
      if (value !== undefined) reply.raw.setHeader(name, value);
    }
    new NodeExchange(FASTIFY, request, request.raw, reply.raw, done).serve(settings).catch(done);
  };
}
