import { Readable } from 'node:stream';
import { buffer } from 'node:stream/consumers';
import formbody from '@fastify/formbody';
import multipart from '@fastify/multipart';
import Fastify from 'fastify';
import { idempotent } from 'pg-idempotency/fastify';
import { announce, obey, routes, textOf } from './plan.js';

const app = Fastify({ logger: { level: 'error' } });
const method = ['POST', 'PATCH', 'PUT', 'DELETE', 'GET'];
const all = routes(({ headers }, name) => headers[name]);

app.addHook('onRequest', async ({ headers }, reply) => {
  if (headers['test-outer']) reply.header('Test-Outer', headers['test-outer']);
});

async function handler(request, reply) {
  const body = request.url === '/parsed' ? null : request.url.startsWith('/json/') ? textOf(request.body) : (request.body ?? Buffer.alloc(0));
  const plan = await obey({ header: (name) => request.headers[name], current: () => request.idempotency, body });
  reply.code(plan.status).header('Content-Type', 'application/json');
  for (const [name, value] of plan.headers) {
    const earlier = name === 'Set-Cookie' ? undefined : reply.getHeader(name);
    reply.header(name, earlier ? [earlier, value].flat() : value);
  }

  reply.send(plan.body ?? Readable.from(plan.pieces));
  if (plan.answer === 'twice') reply.code(500).send({ second: true });
  return reply;
}

app.register(async (raw) => {
  raw.removeAllContentTypeParsers();
  raw.addContentTypeParser('*', (request, payload) => buffer(payload));
  for (const [url, options] of all) {
    if (!/^\/(parsed|json)/.test(url)) raw.route({ method, url, onRequest: idempotent(options), handler });
  }
});

app.register(async (parsed) => {
  await parsed.register(formbody).register(multipart, { attachFieldsToBody: true });
  parsed.route({ method, url: '/parsed', preHandler: idempotent(new Map(all).get('/parsed')), handler });
  for (const [url, options] of all) {
    if (url.startsWith('/json/')) parsed.route({ method, url, onRequest: idempotent(options), handler });
  }
});

await app.listen({ port: 0, host: '127.0.0.1' });
announce(app.server);
