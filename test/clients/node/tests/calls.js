// run, the calls for messages and for support, and the purge.
import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { describe, it } from 'node:test';
import { promisify } from 'node:util';
import {
  eraseScope, firstTime, firstTimeBatch, firstTimeExternal, forget, inspect, listKeys, MismatchError, once, OutcomeUnknownError, outside,
  purge, run, startPurging, TransactionStateError, UnfinishedError,
} from 'pg-idempotency';
import {
  admin, committed, config, connect, edition, eventually, fresh, idOf, loseNextReply, never, newPool, pay, pool, value, watchedPool,
} from './support.js';

function payment() {
  const request = fresh();
  return { ...request, payload: { tag: request.key } };
}

describe('run', () => {
  it('runs once, in one round trip, and any call replays it', async () => {
    const told = [];
    const request = { ...payment(), onOutcome: ({ outcome }) => told.push(outcome) };
    const [single, client] = await watchedPool((db) => run(db, payment(), 'pay'));
    let trips = 0;
    client.connection.on('readyForQuery', () => trips++);

    const first = await run(single, request, 'pay');
    const id = await value('SELECT id FROM payments WHERE tag = $1', [request.key]);
    assert.deepEqual(first, { outcome: 'acquired', status: 200, body: Buffer.alloc(0), result: { id }, failed: false });
    assert.deepEqual(await run(single, request, 'public.pay'), { ...first, outcome: 'replay' });
    assert.equal(trips, 2);
    assert.deepEqual(await once(pool, request, never), { ...first, outcome: 'replay' });
    assert.equal((await run(pool, { ...request, payload: {} }, 'pay')).status, 422);
    assert.deepEqual(told, ['acquired', 'replay', 'replay', 'mismatch']);
    await committed(request, 1, 'completed');
  });

  it("leaves the work's errors as they are, and the key free", async () => {
    await pool.query("CREATE FUNCTION refuse(jsonb) RETURNS jsonb LANGUAGE sql AS $$ SELECT pay($1), raise('22023'); SELECT $1 $$");
    const request = payment();
    await assert.rejects(run(pool, request, 'refuse'), { name: 'error', code: '22023' });
    await assert.rejects(run(pool, request, 'absent'), { name: 'error', code: '42883' });
    await assert.rejects(run(pool, { ...request, ttlMs: 0 }, 'pay'), { code: '22023', message: /ttl/ });
    await assert.rejects(run(pool, request, never), /work must be/);
    await committed(request, 0, undefined);
  });

  it("joins the caller's transaction, which survives its failure", async (t) => {
    const client = await connect(t);
    const request = payment();
    await client.query('BEGIN');
    await assert.rejects(run(client, { ...request, payload: {} }, 'pay'), { code: '23502' });
    await run(client, request, 'pay');
    await committed(request, 0, undefined);
    await client.query('COMMIT');
    await committed(request, 1, 'completed');
  });

  it('has an unknown outcome if its reply is lost', async () => {
    const request = payment();
    const [single, client] = await watchedPool((db) => run(db, payment(), 'pay'));
    loseNextReply(client);
    await assert.rejects(run(single, request, 'pay'), OutcomeUnknownError);
    assert.equal((await run(single, request, 'pay')).outcome, 'replay');
    await committed(request, 1, 'completed');
  });
});

describe('firstTime', () => {
  it('consumes a key with its work, or not at all', async () => {
    const request = payment();
    await assert.rejects(firstTime(pool, request, (tx) => pay(tx, request).then(never)));
    assert.equal(await firstTime(pool, request, (tx) => pay(tx, request)), true);
    assert.equal(await firstTime(pool, request, never), false);
    await committed(request, 1, 'completed');
  });

  it('needs work, or an open transaction', async (t) => {
    const client = await connect(t);
    const request = fresh();
    for (const db of [pool, client]) await assert.rejects(firstTime(db, request), TransactionStateError);
    await client.query('BEGIN');
    assert.deepEqual([await firstTime(client, request), await firstTime(client, request)], [true, false]);
    await client.query('ROLLBACK');
    await committed(request, 0, undefined);
  });

  it('throws for a message that must not be acknowledged', async () => {
    const request = payment();
    await firstTime(pool, request, () => assert.rejects(outside(() => firstTime(pool, { ...request, waitMs: 0 }, never)), UnfinishedError));
    await assert.rejects(firstTime(pool, { ...request, payload: [] }, never), MismatchError);
  });

  it('filters a batch', async () => {
    const scope = fresh().key;
    const messages = [{ key: 'z', payload: { a: '"\\,' } }, { key: 'seen' }, { key: 'NULL', offset: 2 }, { key: '{"\\}, ' }, { key: 7 }];
    await firstTime(pool, { scope, key: 'seen' }, () => {});
    await assert.rejects(firstTimeBatch(pool, { scope, messages }, never), /the work ran/);

    const told = [];
    let given;
    const request = { scope, messages: [...messages, { key: '7' }], onOutcome: ({ outcome }) => told.push(outcome) };
    const found = await firstTimeBatch(pool, request, (tx, batch) => (given = batch));
    assert.deepEqual([found, given], [messages.toSpliced(1, 1), found]);
    assert.deepEqual(told, ['acquired', 'replay', 'acquired', 'acquired', 'acquired', 'replay']);

    for (const { key, payload } of messages) assert.equal(await firstTime(pool, { scope, key, payload }, never), false);
    for (const batch of [messages, []]) assert.deepEqual(await firstTimeBatch(pool, { scope, messages: batch }, never), []);
    await assert.rejects(firstTimeBatch(pool, { scope, messages: [{ key: 'z' }] }, never), MismatchError);
  });
});

describe('firstTimeExternal', () => {
  it("runs once, and keeps the key as long as firstTime's", async () => {
    const request = fresh({ payload: { id: 1, sent: 1 }, ignore: ['sent'] });
    assert.equal(await firstTimeExternal(pool, request, () => pay(pool, request)), true);
    for (const call of [firstTime, firstTimeExternal]) assert.equal(await call(pool, { ...request, payload: { id: 1, sent: 2 } }, never), false);
    await committed(request, 1, 'completed');

    const { createdAt, expiresAt } = await inspect(admin, idOf(request));
    assert.equal(Math.round((expiresAt - createdAt) / 86_400_000), 30);
    await admin.query('SELECT idempotency.erase($1, $2)', [request.scope, request.key]);
    assert.equal(await firstTimeExternal(pool, request, never), false);
  });

  it('throws for a message that must not be acknowledged', async () => {
    const request = fresh({ payload: [1], waitMs: 0 });
    await assert.rejects(firstTimeExternal(pool, request, ({ release }) => release()), UnfinishedError);
    await assert.rejects(firstTimeExternal(pool, { ...request, takeover: true }, never), /the work ran/);
    await assert.rejects(firstTimeExternal(pool, request, never), /the work ran/);
    await assert.rejects(firstTimeExternal(pool, request, never), UnfinishedError);
    await assert.rejects(firstTimeExternal(pool, { ...request, payload: [2] }, never), MismatchError);
    await admin.query('SELECT idempotency.erase($1, $2)', [request.scope, request.key]);
    await assert.rejects(firstTimeExternal(pool, request, never), UnfinishedError);
  });
});

describe('support', () => {
  it("lists, forgets and erases a scope's keys", async () => {
    const scope = fresh().key;
    for (const key of ['c', 'a', 'b']) await once(pool, { scope, key, subject: key === 'b' ? 7 : undefined }, () => ({ body: key }));
    const listed = async (options) => (await listKeys(pool, { scope, ...options })).map(({ key, body }) => `${key}=${body ?? ''}`).join();

    assert.deepEqual([await listed(), await listed({ afterKey: 'a', maxKeys: 1 }), await listed({ subject: 7 })], ['a=a,b=b,c=c', 'b=b', 'b=b']);
    assert.deepEqual([await forget(pool, { scope, key: 'a' }), await forget(pool, { scope, key: 'a' })], [true, false]);
    assert.deepEqual([await eraseScope(pool, { scope }), await listed()], [2, 'b=,c=']);
  });
});

describe('purging', () => {
  async function expired(count) {
    const scope = fresh().key;
    await firstTimeBatch(pool, { scope, purge: false, ttlMs: 0.001, messages: Array.from({ length: count }, (_, key) => ({ key })) }, () => {});
    return () => value('SELECT count(*) = 0 FROM idempotency.idempotency_keys WHERE scope = $1', [scope]);
  }

  it('deletes every expired record, in batches', async () => {
    const isGone = await expired(25);
    assert.equal(await purge(pool, { batchSize: 10 }), 25);
    assert.ok(await isGone());
  });

  it('follows a first call where the server has no worker, in transactions of its own', { skip: edition === 'extension' }, async () => {
    const isGone = await expired(2100);
    const single = newPool({ max: 1 });
    await assert.rejects(once(single, fresh({ purge: undefined }), async () => never(await eventually(isGone))), /the work ran/);
    assert.ok(await isGone());
  });

  it('can be turned off, and keeps no process alive', { skip: edition === 'extension' }, async () => {
    const isGone = await expired(1);
    const program = (options, rest) => promisify(execFile)('node', ['-e', `
      const pool = new (require('pg').Pool)({ ...${JSON.stringify(config)}, allowExitOnIdle: true });
      require('pg-idempotency').once(pool, ${JSON.stringify(fresh(options))}, () => {}).then(() => { ${rest} })`], { timeout: 30_000 });
    await program({ purge: false }, 'setTimeout(() => {}, 1500)');
    assert.equal(await isGone(), false);
    await program({ purge: true }, '');
  });

  it('goes on until it is stopped, also after an error', async () => {
    const purging = startPurging(pool, { intervalMs: 5 });
    for (let round = 0; round < 2; round++) await eventually(await expired(1));
    await purging.stop();

    let errors = 0;
    const failing = startPurging(newPool({ port: 1 }), { intervalMs: 5, onError: () => errors++ });
    await eventually(() => errors > 1);
    await failing.stop();
  });
});
