// What is particular to Express and Fastify.  The rest is in test/clients/http.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import { createRequire } from 'node:module';
import { connect } from 'node:net';
import { tmpdir } from 'node:os';
import { it } from 'node:test';
import compression from 'compression';
import express from 'express';
import Fastify from 'fastify';
import multer from 'multer';
import * as imported from 'pg-idempotency';
import { idempotent } from 'pg-idempotency/express';
import { idempotent as hook } from 'pg-idempotency/fastify';
import { committed, eventually, fresh, pay, pool } from './support.js';

const options = { pool, mode: 'transaction', scope: () => 'shop' };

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
  for (const change of [{ pool: {} }, { mode: undefined }, { scope: 'shop' }, { ignore: ['sent'] }, { timeout: 5 }, { timeoutMs: '5s' }]) {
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
  const record = await imported.inspect(pool, request);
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

it('a handler does not run without the body of a caller that has gone', async (t) => {
  const request = fresh();
  let socket;
  let acquired = false;
  const post = await serve(t, idempotent({
    ...options, mode: 'external', waitMs: 30_000, onOutcome: () => (acquired = true),
    scope: (req) => ((socket = req.socket), 'shop'),
  }), express.json(), (req, res) => res.sendStatus(req.body ? 201 : 400));

  // The claim waits for ours, until the caller has gone.
  await assert.rejects(imported.once(pool, request, async () => {
    const caller = connect(post.port, '127.0.0.1');
    caller.write(`POST / HTTP/1.1\r\nHost: a\r\nIdempotency-Key: ${request.key}\r\nContent-Type: application/json\r\nContent-Length: 2\r\n\r\n{}`);
    await eventually(() => pool.totalCount - pool.idleCount === 2);
    caller.destroy();
    await once(socket, 'close');
    throw new Error('gone');
  }), /gone/);
  await eventually(() => acquired);
  assert.equal((await post(request, '{}')).status, 201);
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
