// pg as tracers, serverless drivers and cloud connectors change it.
import assert from 'node:assert/strict';
import { once as event } from 'node:events';
import { createRequire } from 'node:module';
import { connect, Socket } from 'node:net';
import { it } from 'node:test';
import { neonConfig, Pool as NeonPool } from '@neondatabase/serverless';
import { PgInstrumentation } from '@opentelemetry/instrumentation-pg';
import { InMemorySpanExporter, NodeTracerProvider, SimpleSpanProcessor } from '@opentelemetry/sdk-trace-node';
import Cursor from 'pg-cursor';
import { once, onceExternal, outside } from 'pg-idempotency';
import { idempotent } from 'pg-idempotency/fetch';
import WebSocket, { createWebSocketStream, WebSocketServer } from 'ws';
import { admin, committed, config, fresh, never, newPool, pay, paying, pool } from './support.js';

const socketPath = `${config.host}/.s.PGSQL.${process.env.PGPORT}`;

async function exercise(db) {
  const [request, audit, external] = [fresh({ payload: { card: '4242' } }), fresh(), fresh()];
  await assert.rejects(once(db, request, async () => never(await pay(db, request), await outside(() => pay(db, audit)))), /the work ran/);
  await once(db, request, paying(request, db));
  assert.equal(String((await once(db, request, never)).body), 'paid');
  await onceExternal(db, external, ({ begin }) => begin().then(paying(external, db)));
  await committed(request, 1, 'completed');
  await committed(audit, 1, undefined);
  await committed(external, 1, 'completed');
}

it("works on Neon's Pool", async (t) => {
  const proxy = new WebSocketServer({ host: '127.0.0.1', port: 0 }).on('connection', (websocket) => {
    const [caller, server] = [createWebSocketStream(websocket), connect(socketPath)];
    caller.on('error', () => {}).pipe(server).on('error', () => {}).pipe(caller);
  });
  await event(proxy, 'listening');
  Object.assign(neonConfig, {
    webSocketConstructor: WebSocket, wsProxy: () => `127.0.0.1:${proxy.address().port}`, useSecureWebSocket: false, pipelineConnect: false,
  });
  const neon = new NeonPool({ ...config, host: '127.0.0.1', password: 'unused' });
  t.after(() => neon.end().then(() => proxy.close()));
  await exercise(neon);
});

it("stops a statement at the timeout through pg's stream option", async () => {
  // As in Cloud SQL's connector, the socket knows where to go, and the pool's host means nothing.
  const stream = () => Object.assign(new Socket(), { connect() { return Socket.prototype.connect.call(this, socketPath); } });
  const connected = newPool({ host: `${config.host}/nowhere`, stream });
  const handler = idempotent({ pool: connected, mode: 'transaction', scope: () => 'shop', timeoutMs: 1000, onError: () => {} },
    () => connected.query('SELECT pg_sleep(600)'));
  const request = fresh();
  await connected.query('SELECT');
  assert.equal((await handler(new Request('http://127.0.0.1/', { method: 'POST', headers: { 'idempotency-key': request.key } }))).status, 503);
  assert.equal((await once(pool, { ...request, waitMs: 10_000 }, () => {})).outcome, 'acquired');
});

it('answers at the timeout even if the statement cannot be stopped', { timeout: 60_000 }, async (t) => {
  const holder = await admin.connect();
  t.after(() => holder.release(true));
  await holder.query('SELECT pg_advisory_lock(1)');
  const wait = (db) => db.query('SELECT pg_advisory_xact_lock(1)');
  const stuck = newPool();
  await stuck.query('SELECT');
  // As behind a pooler with no backend to spare, a further connection opens and gets no answer.
  stuck.on('connect', (client) => wait(client).catch(() => {}));
  const handler = idempotent({ pool: stuck, mode: 'transaction', scope: () => 'shop', timeoutMs: 1000, purge: false, onError: () => {} }, () => wait(stuck));
  assert.equal((await handler(new Request('http://127.0.0.1/', { method: 'POST', headers: { 'idempotency-key': fresh().key } }))).status, 503);
});

it('reads a cursor in the transaction', async () => {
  const request = fresh();
  await once(pool, request, async () => {
    await pay(pool, request);
    const client = await pool.connect();
    const cursor = client.query(new Cursor('SELECT tag FROM payments WHERE tag = $1', [request.key]));
    assert.deepEqual(await cursor.read(1), [{ tag: request.key }]);
    await cursor.close();
    client.release();
  });
  await committed(request, 1, 'completed');
});

it("works under OpenTelemetry's instrumentation, whose spans hold no payload", async () => {
  const spans = new InMemorySpanExporter();
  new NodeTracerProvider({ spanProcessors: [new SimpleSpanProcessor(spans)] }).register();
  const instrumentation = new PgInstrumentation({ addSqlCommenterCommentToQueries: true, enhancedDatabaseReporting: true });
  // It patches pg as that is loaded.
  const require = createRequire(import.meta.url);
  for (const name of Object.keys(require.cache).filter((path) => /node_modules\/pg(-pool)?\//.test(path))) delete require.cache[name];
  const traced = new (require('pg').Pool)(config);

  await exercise(traced).finally(() => traced.end());
  instrumentation.disable();
  const recorded = JSON.stringify(spans.getFinishedSpans().map(({ attributes }) => attributes));
  assert.match(recorded, /idempotency\.claim/);
  assert.doesNotMatch(recorded, /"card|\\"card/);
});
