// Plain handlers of Node's own Request and Response, as in Next.js.
import { serve } from '@hono/node-server';
import { currentIdempotency } from 'pg-idempotency';
import { idempotent } from 'pg-idempotency/fetch';
import { announce, obey, respond, routes, textOf } from './plan.js';

async function bodyOf(request, path) {
  if (path === '/parsed') return null;
  return path.startsWith('/json/') ? textOf(await request.json()) : Buffer.from(await request.arrayBuffer());
}

const handlers = new Map(routes(({ headers }, name) => headers.get(name)).map(([path, options]) => [path, idempotent(options, async (request) =>
  respond(await obey({ header: (name) => request.headers.get(name), current: currentIdempotency, body: await bodyOf(request, path) })))]));

async function fetch(request) {
  const response = await handlers.get(new URL(request.url).pathname)(request);
  if (request.headers.has('Test-Outer')) response.headers.set('Test-Outer', request.headers.get('Test-Outer'));
  return response;
}

const server = serve({ fetch, port: 0, hostname: '127.0.0.1', overrideGlobalObjects: false }, () => announce(server));
