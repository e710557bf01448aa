// What is particular to a framework.  The rest is in test/clients/http.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import { createReadStream, readFileSync } from 'node:fs';
import { connect as connectHttp2, createServer as createHttp2Server } from 'node:http2';
import { createRequire } from 'node:module';
import { connect } from 'node:net';
import { tmpdir } from 'node:os';
import { text as readText } from 'node:stream/consumers';
import { pipeline } from 'node:stream/promises';
import { it } from 'node:test';
import { fileURLToPath } from 'node:url';
import compress from '@fastify/compress';
import { serve as serveHono } from '@hono/node-server';
import compression from 'compression';
import express from 'express';
import Fastify from 'fastify';
import { Hono } from 'hono';
import multer from 'multer';
import * as imported from 'pg-idempotency';
import { idempotent } from 'pg-idempotency/express';
import { idempotent as hook } from 'pg-idempotency/fastify';
import { idempotent as wrap } from 'pg-idempotency/fetch';
import { idempotent as forHono } from 'pg-idempotency/hono';
import { admin, committed, eventually, fresh, gate, idOf, never, newPool, pay, pool, resetBackend, value, watchedPool } from './support.js';

const options = { pool, mode: 'transaction', scope: () => 'shop', purge: false, onError: () => {} };
const file = fileURLToPath(import.meta.url);

const posting = ({ key }, headers) => ({ method: 'POST', headers: { 'idempotency-key': key, ...headers } });

async function echo(req, res) {
  await pay(req.idempotency.tx, req.idempotency);
  res.status(201).json(req.body);
}

/** Serves one route, and returns a function that posts to it. */
async function serve(t, ...handlers) {
  // eslint-disable-next-line no-unused-vars -- Express counts an error handler's parameters
  const app = express().post('/', ...handlers).use((error, req, res, next) => res.status(500).send(error.message));
  const server = app.listen(0, '127.0.0.1');
  await once(server, 'listening');
  t.after(() => server.close().closeAllConnections());
  const { port } = server.address();
  return Object.assign(({ key }, body, type = 'application/json') => fetch(`http://127.0.0.1:${port}/`, {
    method: 'POST', body, headers: { 'Idempotency-Key': key, ...(typeof body === 'string' && { 'Content-Type': type }) },
  }), { port });
}

it('import and require give the same functions and classes', () => {
  const require = createRequire(import.meta.url);
  for (const [name, member] of Object.entries(require('pg-idempotency'))) assert.equal(imported[name], member, name);
  assert.deepEqual([require('pg-idempotency/express').idempotent, require('pg-idempotency/fastify').idempotent], [idempotent, hook]);
});

it('bad options are refused when the route is defined', () => {
  for (const change of [{ pool: {} }, { mode: undefined }, { scope: 'shop' }, { ignore: ['sent'] }, { timeout: 5 }, { timeoutMs: '5s' }, { header: 'Key:' }, { takeover: true }]) {
    assert.throws(() => idempotent({ ...options, ...change }), { name: 'InvalidArgumentError', message: new RegExp(Object.keys(change)[0]) });
  }
});

it('a parser after it gets the body, and compression before it is not stored', async (t) => {
  const post = await serve(t, compression(), idempotent({ ...options, subject: () => 7 }), express.json({ limit: '1mb' }), echo);
  const request = fresh();
  const body = JSON.stringify({ note: 'é'.repeat(200_000) });
  for (const answer of [await post(request, body), await post(request, body)]) {
    assert.deepEqual([answer.headers.get('content-encoding'), await answer.text()], ['gzip', body]);
  }
  const record = await imported.inspect(pool, idOf(request));
  assert.deepEqual([String(record.body), record.subject], [body, '7']);
  await committed(request, 1, 'completed');
});

it('an error after part of an answer undoes the work', async (t) => {
  const post = await serve(t, idempotent(options), async (req, res) => {
    await pay(req.idempotency.tx, req.idempotency);
    res.writeHead(201).write('half');
    throw new Error('broken');
  });
  const request = fresh();
  const answer = await post(request, '{}');
  assert.deepEqual([answer.status, await answer.text()], [500, 'broken']);
  await committed(request, 0, undefined);
});

it('an error after a whole answer changes nothing of it', async (t) => {
  const post = await serve(t, idempotent(options), (req, res) => {
    res.status(201).set('Trailer', 'X-Sum').end('paid');
    res.statusMessage = 'Broken';
    throw new Error('broken');
  });
  const answer = await post(fresh(), '{}');
  assert.deepEqual([answer.status, answer.statusText, await answer.text()], [201, 'Created', 'paid']);
});

it('an upload on disk is fingerprinted, and what cannot be exact names the fix', async (t) => {
  const form = (content) => {
    const data = new FormData();
    data.append('file', new Blob([content]), 'a.txt');
    return data;
  };
  const post = await serve(t, express.json(), multer({ dest: tmpdir() }).single('file'), idempotent(options), echo);
  const request = fresh();
  for (const [content, status] of [['a', 201], ['a', 201], ['b', 422]]) assert.equal((await post(request, form(content))).status, status);
  await committed(request, 1, 'completed');

  const drained = await serve(t, (req, res, next) => req.resume().on('end', next), idempotent(options), echo);
  for (const answer of [await post(fresh(), '[9007199254740993]'), await drained(fresh(), '{}')]) {
    assert.match(await answer.text(), /put idempotent\(\) before the body parser/);
  }
});

/** Posts, and hangs up once the handler has started.  Then lets it go on, and returns the retry's answer. */
async function afterHangUp(port, started, left) {
  const request = fresh();
  const caller = connect(port, '127.0.0.1');
  caller.write(`POST / HTTP/1.1\r\nHost: a\r\nIdempotency-Key: ${request.key}\r\nContent-Length: 0\r\n\r\n`);
  await started;
  caller.resetAndDestroy();
  const retry = () => fetch(`http://127.0.0.1:${port}/`, posting(request));
  assert.equal((await retry()).status, 409);
  left.open();
  await eventually(async () => (await imported.inspect(pool, idOf(request))).state === 'completed');
  return retry();
}

for (const [name, answer] of Object.entries({ sendFile: (res) => res.sendFile(file, { dotfiles: 'allow' }), pipeline: (res) => pipeline(createReadStream(file), res) })) {
  it(`Express stores an answer by ${name} to a caller that has gone`, async (t) => {
    const [started, left] = [gate(), gate()];
    const { port } = await serve(t, idempotent({ ...options, mode: 'external' }), async (req, res) => answer(res, started.open(), await left));
    assert.equal(await (await afterHangUp(port, started, left)).text(), readFileSync(file, 'utf8'));
  });
}

/** Serves one route of Fastify's over HTTP/2. */
async function serveHttp2(t, onRequest, handler) {
  const app = Fastify({ http2: true }).post('/', { onRequest }, handler);
  const caller = callHttp2(t, await app.listen({ port: 0, host: '127.0.0.1' }));
  t.after(() => app.close());
  return caller;
}

/** `post` begins a request with a JSON body. */
function callHttp2(t, url) {
  const session = connectHttp2(url);
  t.after(() => session.destroy());
  const post = ({ key }, type = 'application/json') => session.request({ ':method': 'POST', 'idempotency-key': key, 'content-type': type });
  return {
    post,
    async answer(request, body, type) {
      const stream = post(request, type).end(body);
      const [headers] = await once(stream, 'response');
      return [headers[':status'], headers['idempotent-replayed'], await readText(stream)];
    },
    /** Resolves once the server has heard of it.  Unlike close(), destroy() does not first end the body. */
    async reset(stream, error) {
      await once(stream.destroy(error), error ? 'error' : 'close');
      await once(session.request({ ':path': '/absent' }).resume(), 'close');
    },
  };
}

for (const [name, status, text, answer] of [
  ['a stream', 200, readFileSync(file, 'utf8'), () => createReadStream(file)],
  ['a web stream', 200, 'paid', () => new Blob(['paid']).stream()],
  ['a bare 204', 204, '', (reply) => void reply.code(204)],
]) {
  it(`Fastify stores ${name} for a caller that has gone`, async (t) => {
    const [started, left] = [gate(), gate()];
    const app = Fastify({ forceCloseConnections: true });
    app.post('/', { onRequest: hook({ ...options, mode: 'external' }) }, async (request, reply) => answer(reply, started.open(), await left));
    await app.listen({ port: 0, host: '127.0.0.1' });
    t.after(() => app.close());
    const retry = await afterHangUp(app.server.address().port, started, left);
    assert.deepEqual([retry.status, await retry.text()], [status, text]);
  });

  it(`Fastify stores ${name} for a caller that has reset its stream of HTTP/2`, async (t) => {
    const [started, left, request] = [gate(), gate(), fresh()];
    const server = await serveHttp2(t, hook({ ...options, mode: 'external' }), async (_, reply) => answer(reply, started.open(), await left));
    const stream = server.post(request).end('[1]');
    await started;
    await server.reset(stream, new Error('gone'));
    left.open();
    await eventually(async () => (await imported.inspect(pool, idOf(request))).state === 'completed');
    assert.deepEqual(await server.answer(request, '[1]'), [status, 'true', text]);
  });
}

for (const mode of ['transaction', 'external']) {
  it(`a body that is cut short over HTTP/2 takes no key, in the mode ${mode}`, async (t) => {
    const [arrived, request] = [gate(), fresh()];
    const bodies = [];
    const server = await serveHttp2(t, hook({ ...options, mode, scope: () => (arrived.open(), 'shop') }), async ({ body }) => (bodies.push(body), [body]));
    const stream = server.post(request);
    await new Promise((resolve) => stream.write('12', resolve));
    await arrived;
    await server.reset(stream, new Error('gone'));
    assert.deepEqual([await server.answer(request, '1200'), bodies], [[200, undefined, '[1200]'], [1200]]);
  });

  it(`the handler gets its body after a reset of HTTP/2 during the claim, in the mode ${mode}`, async (t) => {
    const [single, request] = [newPool({ max: 1 }), fresh()];
    const squatter = await single.connect();
    const server = await serveHttp2(t, hook({ ...options, mode, pool: single }), async ({ body }) => body);
    const stream = server.post(request).end('[1]');
    await eventually(() => single.waitingCount > 0);
    await server.reset(stream, new Error('gone'));
    squatter.release();
    await eventually(async () => (await imported.inspect(pool, idOf(request)))?.state === 'completed');
    assert.deepEqual(await server.answer(request, '[1]'), [200, 'true', '[1]']);
  });
}

it('Fastify serves an empty body of HTTP/2 that ends while the scope is awaited', { timeout: 20_000 }, async (t) => {
  const scope = async ({ raw }) => (await eventually(() => raw.stream.readableEnded), 'shop');
  const server = await serveHttp2(t, hook({ ...options, scope }), async () => 'cancelled');
  assert.deepEqual(await server.answer(fresh(), undefined, 'text/plain'), [200, undefined, 'cancelled']);
});

for (const isRead of [false, true]) {
  it(`in Hono, a body that is cut short takes no key${isRead ? ', also once it has been read' : ''}`, async (t) => {
    const [arrived, left, over, request] = [gate(), gate(), gate(), fresh()];
    const bodies = [];
    const app = new Hono().post('/', async (c, next) => {
      arrived.open();
      await (isRead ? c.req.text() : left);
      await next();
      over.open();
    }, forHono(options), async (c) => (bodies.push(await c.req.text()), c.text('paid')));
    const listener = serveHono({ fetch: app.fetch, port: 0, hostname: '127.0.0.1', createServer: createHttp2Server, overrideGlobalObjects: false });
    await once(listener, 'listening');
    const server = callHttp2(t, `http://127.0.0.1:${listener.address().port}`);
    t.after(() => listener.close());

    const stream = server.post(request);
    await new Promise((resolve) => stream.write('12', resolve));
    await arrived;
    await server.reset(stream);
    left.open();
    await over;
    assert.deepEqual([await server.answer(request, '1200'), bodies], [[200, undefined, 'paid'], ['1200']]);
  });
}

it("the key is free if Fastify's handlerTimeout comes before the handler", async () => {
  const single = newPool({ max: 1 });
  const claimed = gate();
  const onRequest = hook({ ...options, pool: single, mode: 'external', poolTimeoutMs: 60_000, onOutcome: claimed.open });
  const app = Fastify().post('/', { onRequest, handlerTimeout: 50 }, never);
  const request = fresh();
  const taken = await single.connect();
  assert.equal((await app.inject({ url: '/', ...posting(request) })).json().code, 'FST_ERR_HANDLER_TIMEOUT');
  taken.release();
  await claimed;
  await eventually(async () => !(await imported.inspect(pool, idOf(request))));
});

it('a replay of what @fastify/compress made has a coding that the retry accepts', async () => {
  const text = 'paid '.repeat(1000);
  const app = Fastify();
  await app.register(compress);
  app.post('/', { onRequest: hook(options) }, async () => text);
  const request = fresh();
  for (const [accepted, coding] of [['br', 'br'], ['identity'], ['gzip, BR;q=0'], ['gzip, *', 'br']]) {
    const { headers, body } = await app.inject({ url: '/', ...posting(request, { 'accept-encoding': accepted }) });
    assert.deepEqual([headers['content-encoding'], body === text], [coding, !coding]);
  }
});

it("a redirect is a route's finished work, but not that of middleware", async (t) => {
  const app = express().use(idempotent(options), (req, res, next) => (req.path === '/old' ? res.redirect(308, '/') : next()));
  const server = app.post('/', (req, res) => res.redirect(307, '/done')).listen(0, '127.0.0.1');
  await once(server, 'listening');
  t.after(() => server.close().closeAllConnections());
  const request = fresh();
  for (const [path, state] of [['/old'], ['/', 'completed']]) {
    await fetch(`http://127.0.0.1:${server.address().port}${path}`, { ...posting(request), redirect: 'manual' });
    await committed(request, 0, state);
  }
});

it('a handler may answer inside its own transaction, and go on after its answer', async (t) => {
  const done = gate();
  const post = await serve(t, idempotent(options), async ({ idempotency }, res) => {
    const client = await pool.connect();
    await client.query('BEGIN');
    res.sendStatus(201);
    await pay(client, idempotency);
    await client.query('COMMIT');
    await pay(pool, idempotency);
    await pay(client, idempotency);
    done.open(client.release());
  });
  const request = fresh();
  assert.equal((await post(request, '{}')).status, 201);
  await done;
  await committed(request, 3, 'completed');
});

it('the pool joins behind whatever reads the body', async (t) => {
  const form = new FormData();
  form.append('file', new Blob(['a'.repeat(200_000)]), 'a.txt');
  for (const reader of [multer({ dest: tmpdir() }).any(), (req, res, next) => req.on('data', () => {}).on('end', next)]) {
    const post = await serve(t, idempotent(options), reader, async (req, res) => res.sendStatus((await pay(pool, req.idempotency), 500)));
    const request = fresh();
    assert.equal((await post(request, form)).status, 500);
    await committed(request, 0, undefined);
  }
});

it('Fastify serves HTTP/2', async (t) => {
  const server = await serveHttp2(t, hook(options), async ({ idempotency, body }) => (await pay(pool, idempotency), body));
  const request = fresh();
  for (const replayed of [undefined, 'true']) assert.deepEqual(await server.answer(request, '[1]'), [200, replayed, '[1]']);
  await committed(request, 1, 'completed');
});

it('a request takes two round trips more than its own statements', async (t) => {
  const [single, client] = await watchedPool((db) => imported.once(db, fresh(), () => {}));
  const post = await serve(t, idempotent({ ...options, pool: single }), express.json(), echo);
  const redirect = await serve(t, idempotent({ ...options, pool: single }), (request, response) => response.sendStatus(300));
  let trips = 0;
  client.connection.on('readyForQuery', () => trips++);
  assert.deepEqual([(await post(fresh(), '{}')).status, trips], [201, 3]);
  trips = 0;
  assert.deepEqual([(await redirect(fresh(), '{}')).status, trips], [300, 2]);
});

for (const mode of ['transaction', 'external']) {
  it(`the timeout covers the claim, in the mode ${mode}`, async (t) => {
    const post = await serve(t, idempotent({ ...options, pool: newPool(), mode, timeoutMs: 200, waitMs: 600_000 }), never);
    const request = fresh();
    await imported.firstTime(pool, request, async () => {
      assert.equal((await (await post(request, '{}')).json()).code, 'try_again');
      assert.equal(await value("SELECT count(*)::integer FROM pg_stat_activity WHERE state = 'active' AND query ~ 'http_[b]egin' AND datname = current_database()"), 0);
    });
  });
}

it("a reconciler's answer reaches the caller of a route", async (t) => {
  const post = await serve(t, idempotent({ ...options, mode: 'external', operation: 'charge' }), never);
  const named = await serve(t, idempotent({ ...options, mode: 'external', operation: 'POST /cards' }), never);
  const settled = async (send, operation, settlement) => {
    const request = fresh();
    await send(request, '{}');
    await admin.query('UPDATE idempotency.idempotency_keys SET lease_until = now() WHERE key = $1', [request.key]);
    await imported.reconcile(pool, { operation }, () => settlement);
    const answer = await send(request, '{}');
    return [answer.status, answer.headers.get('content-type'), answer.headers.get('location'), await answer.text()];
  };
  assert.deepEqual(await settled(post, 'charge', { status: 201, json: { id: 1 }, headers: { Location: '/1' } }), [201, 'application/json', '/1', '{"id":1}']);
  assert.deepEqual(await settled(post, 'charge', { status: 402, body: 'no', headers: { 'Content-Type': 'text/plain' } }), [402, 'text/plain', null, 'no']);
  assert.deepEqual(await settled(post, 'charge', { status: 201, result: { id: 1 } }), [201, null, null, '{"id":1}']);
  await assert.rejects(settled(named, 'POST /cards', { status: 201, result: { id: 1 } }), /return json/);
});

it("Hono undoes a handler that threw, whatever its error handler answers", async () => {
  const app = new Hono().onError((error, c) => c.json({ ok: false }));
  app.post('/', forHono(options), async (c) => never(await pay(pool, c.var.idempotency)));
  const request = fresh();
  assert.deepEqual(await (await app.request('/', posting(request))).json(), { ok: false });
  await committed(request, 0, undefined);
});

it('a fetch handler keeps its own Request and arguments, and may throw only a Response', async () => {
  class FrameworkRequest extends Request {}
  const handler = wrap(options, async (request, { thrown }) => {
    assert.ok(request instanceof FrameworkRequest);
    await pay(pool, imported.currentIdempotency());
    throw thrown;
  });
  for (const [thrown, status, payments, state] of [[Response.redirect('http://127.0.0.1/', 303), 303, 1, 'completed'], [new Error('REDIRECT'), 500, 0]]) {
    const request = fresh();
    assert.equal((await handler(new FrameworkRequest('http://127.0.0.1/', posting(request)), { thrown })).status, status);
    await committed(request, payments, state);
  }
  assert.equal(imported.currentIdempotency(), undefined);
});

it('Fastify serves inject(), with a handler that returns its answer', async () => {
  const app = Fastify().post('/', { onRequest: hook(options) }, async ({ idempotency, body }) => (await pay(idempotency.tx, idempotency), body));
  const request = fresh();
  for (const replayed of [undefined, 'true']) {
    const answer = await app.inject({ method: 'POST', url: '/', headers: { 'idempotency-key': request.key }, payload: { amount: 10 } });
    assert.deepEqual([answer.json(), answer.headers['idempotent-replayed']], [{ amount: 10 }, replayed]);
  }
  await committed(request, 1, 'completed');
});

it('gives no connection back to the pool if it times out while it begins again', async () => {
  const [single, client] = await watchedPool(async (db) => {
    for (const request of [fresh(), fresh()]) await imported.once(db, request, () => {});
    await resetBackend(db);
  });
  // Once BEGIN has failed, what follows waits, as in the queue of a pooler.
  const { stream } = client.connection;
  client.connection.prependOnceListener('readyForQuery', () => stream.cork());

  const [late, other] = [fresh(), fresh()];
  const handler = wrap({ pool: single, mode: 'transaction', scope: () => 'shop', timeoutMs: 500, purge: false, onError() {} }, never);
  const response = await handler(new Request('http://127.0.0.1/', { method: 'POST', headers: { 'Idempotency-Key': late.key } }));
  assert.equal(response.status, 503);

  stream.uncork();
  await single.query('SELECT');
  await pay(single, other);
  await committed(other, 1, undefined);
});
