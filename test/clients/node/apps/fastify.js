import { Readable } from 'node:stream';
import { buffer } from 'node:stream/consumers';
import formbody from '@fastify/formbody';
import multipart from '@fastify/multipart';
import Fastify from 'fastify';
import { idempotent } from 'pg-idempotency/fastify';
import { announce, obey, routes, slowly } from './plan.js';

const app = Fastify({ logger: { level: 'error' } });
const method = ['POST', 'PATCH', 'PUT', 'GET'];

app.addHook('onRequest', async ({ headers }, reply) => {
  if (headers['test-outer']) reply.header('Test-Outer', headers['test-outer']);
});

async function handler(request, reply) {
  const plan = await obey(request, request.url === '/parsed' ? null : (request.body ?? Buffer.alloc(0)));
  reply.code(plan.status).header('Content-Type', 'application/json');
  for (const [name, value] of plan.headers) {
    const earlier = name === 'Set-Cookie' ? undefined : reply.getHeader(name);
    reply.header(name, earlier ? [earlier, value].flat() : value);
  }

  reply.send(plan.answer === 'stream' ? Readable.from(slowly(plan)) : plan.body);
  if (plan.answer === 'twice') reply.code(500).send({ second: true });
  return reply;
}

app.register(async (raw) => {
  raw.removeAllContentTypeParsers();
  raw.addContentTypeParser('*', (request, payload) => buffer(payload));
  for (const [url, options] of routes) {
    if (url !== '/parsed') raw.route({ method, url, onRequest: idempotent(options), handler });
  }
});

app.register(async (parsed) => {
  await parsed.register(formbody).register(multipart, { attachFieldsToBody: true });
  parsed.route({ method, url: '/parsed', preHandler: idempotent(new Map(routes).get('/parsed')), handler });
});

await app.listen({ port: 0, host: '127.0.0.1' });
announce(app.server);
