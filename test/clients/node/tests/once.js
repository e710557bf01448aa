import assert from 'node:assert/strict';
import { describe, it } from 'node:test';
import { inspect, install, InvalidArgumentError, once, onceExternal, outside, TooLargeError } from 'pg-idempotency';
import {
  admin, committed, createDatabase, eventually, fresh, idOf, never, newPool, pay, paying, pool, pooled, resetBackend, value, watchedPool,
} from './support.js';

describe('once', () => {
  it('runs once, and replays the same answer', async () => {
    const request = fresh({ operation: 'pay', payload: { amount: 10 } });
    const body = Buffer.from(Array.from({ length: 256 }, (_, i) => i));
    const first = await once(pool, request, async (tx) => {
      await pay(tx, request);
      return { status: 201, body, result: { at: new Date(0), note: 'é\\u0000' } };
    });
    assert.deepEqual(first, {
      outcome: 'acquired', status: 201, body, result: { at: '1970-01-01T00:00:00.000Z', note: 'é\\u0000' }, failed: false,
    });
    assert.deepEqual(await once(pool, request, never), { ...first, outcome: 'replay' });
    await committed(request, 1, 'completed');
  });

  it('gives the first answer the member order of its replay', async () => {
    for (const call of [once, onceExternal]) {
      const request = fresh();
      const first = await call(pool, request, () => ({ result: { total: 5, id: 1, items: [{ sku: 'a', n: 2 }] } }));
      assert.equal(JSON.stringify(first.result), JSON.stringify((await call(pool, request, never)).result));
    }
  });

  it('ignores the members that it is told to', async () => {
    const request = fresh({ payload: { amount: 10, sent: 1, 'a/b': 1, '~': 1 }, ignore: ['sent', '/a~1b', '~'] });
    await once(pool, request, () => {});
    assert.equal((await once(pool, { ...request, payload: { amount: 10, sent: 2 }, ignore: ['/sent', '/a~1b'] }, never)).outcome, 'replay');
    assert.equal((await once(pool, { ...request, payload: { amount: 11 } }, never)).outcome, 'mismatch');
  });

  it('ignores a member at any depth, as if it had been left out', async () => {
    const request = fresh({ payload: { amount: 10, meta: { sent: 1, by: 'é' } }, ignore: ['/meta/sent'] });
    await once(pool, request, () => {});
    assert.equal((await once(pool, { ...request, payload: { amount: 10, meta: { by: 'é' } }, ignore: [] }, never)).outcome, 'replay');
    assert.equal((await once(pool, { ...request, payload: { amount: 10, meta: { by: 'e' } } }, never)).outcome, 'mismatch');
  });

  it('stores a final error, and work that returns nothing', async () => {
    for (const [response, expected] of [[{ status: 402, failed: true }, [402, true]], [undefined, [200, false]]]) {
      const request = fresh();
      for (const { status, failed, body } of [await once(pool, request, () => response), await once(pool, request, never)]) {
        assert.deepEqual([status, failed, body.length], [...expected, 0]);
      }
    }
  });

  it('frees the key if the work throws', async () => {
    const request = fresh();
    const error = new Error('declined');
    await assert.rejects(once(pool, request, (tx) => pay(tx, request).then(() => Promise.reject(error))), error);
    await committed(request, 0, undefined);
    assert.equal((await once(pool, request, paying(request))).outcome, 'acquired');
  });

  it('returns the other outcomes as problems, and tells the hook', async () => {
    const told = [];
    const request = fresh({ operation: 'pay', payload: [1], onOutcome: (event) => told.push(event) });
    const answers = [];
    await once(pool, request, async () => void answers.push(await outside(() => once(pool, request, never))));
    answers.push(await once(pool, { ...request, payload: [2] }, never), await once(pool, { ...request, payload: undefined }, never));
    await admin.query('SELECT idempotency.erase($1, $2)', [request.scope, request.key]);
    answers.push(await once(pool, request, never));

    assert.deepEqual(answers.map(({ outcome, status, body }) => [outcome, status, JSON.parse(body).code]), [
      ['in_progress', 409, 'in_progress'], ['mismatch', 422, 'mismatch'], ['mismatch', 422, 'mismatch'], ['erased', 410, 'erased'],
    ]);
    assert.equal(answers[0].retryAfterMs, 1000);
    assert.deepEqual(told, ['in_progress', 'acquired', 'mismatch', 'mismatch', 'erased']
      .map((outcome) => ({ scope: 'shop', key: request.key, operation: 'pay', outcome })));
  });

  it('keeps its answer when the hook throws', async (t) => {
    const warning = t.mock.method(process, 'emitWarning', () => {});
    const request = fresh({ onOutcome: never });
    assert.equal((await once(pool, request, paying(request))).status, 201);
    assert.match(warning.mock.calls[0].arguments[0], /a hook failed/);
  });

  it('pays once for 30 duplicates at a time', async () => {
    const request = fresh({ waitMs: 30_000 });
    const answers = await Promise.all(Array.from({ length: 30 }, () => once(pool, request, paying(request))));
    assert.deepEqual(answers.map(({ outcome }) => outcome).sort(), ['acquired', ...Array(29).fill('replay')]);
    await committed(request, 1, 'completed');
  });

  it('takes every spelling of a payload for one, as the server does', async () => {
    const request = fresh({ payload: { b: 10, a: 'é' } });
    await once(pool, request, paying(request));
    for (const payload of ['{"a":"\\u00e9",\r\n"b":1e1}', '\uFEFF{"a":"é","b":10.0}', Buffer.from('\uFEFF {"a":"é","b":10}\n')]) {
      assert.equal((await once(pool, { ...request, payload }, never)).outcome, 'replay');
    }
    assert.equal(await value("SELECT outcome::text FROM idempotency.verify($1, $2, idempotency.fingerprint($3))",
      [request.scope, request.key, request.payload]), 'replay');

    const long = fresh({ payload: '[9007199254740993]' });
    await once(pool, long, () => {});
    assert.equal((await once(pool, { ...long, payload: '[9007199254740992]' }, never)).outcome, 'mismatch');
  });

  it("passes its options on, and users' text as text", async () => {
    const request = { scope: 42n, key: `'); -- $1 ? \\ é ${fresh().key}` };
    await once(pool, { ...request, ttlMs: 90_000, subject: 7, isolation: 'serializable' }, async (tx) => ({
      body: await value('SHOW transaction_isolation', [], tx),
    }));
    const record = await inspect(pool, { scope: '42', key: request.key });
    assert.deepEqual([record.subject, String(record.body), record.state], ['7', 'serializable', 'completed']);
    assert.ok(Math.abs(record.expiresAt - record.createdAt - 100_000) <= 10_000);
    assert.equal(await inspect(pool, idOf(fresh())), undefined);
  });

  it('refuses bad input, names it, and takes no key', async () => {
    const request = fresh();
    for (const [change, message] of [
      [{ scope: undefined }, /scope must/], [{ scope: '' }, /scope must/], [{ scope: {} }, /scope must/], [{ scope: 2 ** 53 }, /scope must/],
      [{ key: '\uD800' }, /key holds half/], [{ key: 'a\0' }, /0x00/], [{ ttl: 5 }, /cannot have "ttl"/], [{ ttlMs: '1h' }, /ttlMs must/],
      [{ ttlMs: 0 }, /ttl must/], [{ isolation: 'serializable; COMMIT' }, /isolation must/], [{ retries: -1 }, /retries must/],
      [{ payload: '{"card": 4242' }, /^a payload.*must be JSON text, in UTF-8$/], [{ payload: Buffer.from([0x22, 0xff, 0x22]) }, /UTF-8/],
      [{ payload: ['\0'] }, /payload holds a NUL/], [{ payload: { a: NaN } }, /not finite/], [{ payload: new Map() }, /holds a Map/],
      [{ payload: [1n] }, /a BigInt/], [{ payload: {}, ignore: ['/~2'] }, /not a JSON Pointer/], [{ ignore: 'sent' }, /ignore must/],
      [{ payload: {}, ignore: ['meta/sent'] }, /a name or a path/],
    ]) {
      await assert.rejects(once(pool, { ...request, ...change }, never), { name: 'InvalidArgumentError', message });
    }
    await assert.rejects(once(pool, { ...request, key: 'k'.repeat(256) }, never), TooLargeError);
    await assert.rejects(once('postgres://', request, never), InvalidArgumentError);
    for (const response of [{ id: 1 }, { body: {} }, { status: '201' }, 'paid']) {
      await assert.rejects(once(pool, request, (tx) => pay(tx, request).then(() => response)), InvalidArgumentError);
    }
    await committed(request, 0, undefined);
  });

  it('undoes work whose response is too large', async () => {
    const request = fresh();
    await assert.rejects(once(pool, request, (tx) => pay(tx, request).then(() => ({ body: Buffer.alloc(2 ** 24 + 1) }))), TooLargeError);
    await committed(request, 0, undefined);
  });

  it('runs the transaction again after a conflict, as often as it may', async () => {
    const request = fresh();
    let tries = 0;
    const work = async (tx) => {
      await pay(tx, request);
      if (++tries < 4) await tx.query("SELECT raise('40001')");
    };
    await assert.rejects(once(pool, { ...request, retries: 1 }, work), { code: '40001' });
    assert.equal(tries, 2);
    await once(pool, request, work);
    await committed(request, 1, 'completed');
  });

  it('is not misled by type parsers', async () => {
    const odd = newPool({ types: { getTypeParser: () => () => 'odd' } });
    const request = fresh();
    await once(odd, request, paying(request));
    assert.equal(String((await once(odd, request, never)).body), 'paid');
  });

  it('answers a replay after one round trip', async () => {
    const request = fresh();
    const [single, client] = await watchedPool((db) => once(db, request, paying(request)));
    let trips = 0;
    client.connection.on('readyForQuery', () => trips++);
    assert.deepEqual([(await once(single, request, never)).outcome, trips], ['replay', 1]);
    await eventually(() => single.idleCount === 1);
  });

  it("sends no query that Hyperdrive would cache", async () => {
    const [single, client] = await watchedPool((db) => db.query('SELECT'));
    const texts = [];
    const { parse } = client.connection;
    client.connection.parse = (query) => (texts.push(query.text), parse.call(client.connection, query));
    const request = fresh();
    await once(single, request, () => {});
    await onceExternal(single, fresh(), ({ deriveKey }) => deriveKey('fee').then(() => {}));
    await inspect(single, idOf(request));

    const queries = texts.filter((text) => text.startsWith('SELECT'));
    assert.ok(queries.length >= 5);
    assert.deepEqual(queries.filter((text) => !text.includes('pg_catalog.now()')), []);
  });

  it('prepares its statements, and survives their loss', async () => {
    const single = newPool({ max: 1 });
    const prepared = "FROM pg_prepared_statements WHERE name LIKE 'pgidem%'";
    const oneByOne = `DO $$DECLARE each text; BEGIN FOR each IN SELECT name ${prepared} AND statement <> 'BEGIN'
      LOOP EXECUTE 'DEALLOCATE ' || each; END LOOP; END$$`;
    for (const loss of ['SELECT', 'DEALLOCATE ALL', 'DISCARD ALL', oneByOne]) {
      await single.query(loss);
      const request = fresh();
      await once(single, request, paying(request));
      await committed(request, 1, 'completed');
      if (loss === 'DISCARD ALL' && !pooled) assert.ok(await value(`SELECT count(*) > 0 ${prepared}`, [], single));
    }
  });

  it('goes on when a pooler resets its backend after each transaction', async () => {
    const single = newPool({ max: 1 });
    for (const request of [fresh(), fresh(), fresh()]) {
      await once(single, request, paying(request));
      await committed(request, 1, 'completed');
      await resetBackend(single);
    }
  });

  it('fails only once if a statement that follows the work is lost', { skip: pooled }, async () => {
    const single = newPool({ max: 1 });
    for (const request of [fresh(), fresh()]) await once(single, request, () => {});
    await single.query(`DEALLOCATE ${await value("SELECT name FROM pg_prepared_statements WHERE statement = 'COMMIT'", [], single)}`);
    const request = fresh();
    await assert.rejects(once(single, request, paying(request)), { code: '26000' });
    await once(single, request, paying(request));
    await committed(request, 1, 'completed');
  });

  it('goes on when a pooler moves it to a backend that has none of them', { skip: !pooled }, async (t) => {
    // In a database of its own, no other client has prepared them.
    const database = await createDatabase();
    await install(newPool({ database, host: process.env.PGHOST }), { purged: true });
    const [single, others] = [newPool({ database, max: 1 }), newPool({ database })];
    const backend = async () => (await once(single, fresh(), async (tx) => ({ result: await value('SELECT pg_backend_pid()', [], tx) }))).result;
    const occupy = async () => {
      const squatter = await others.connect();
      t.after(() => squatter.release(true));
      await squatter.query('BEGIN');
    };

    // With the pooler's three spare backends taken, it stays on a fourth for long enough to prepare them.
    for (let spare = 0; spare < 3; spare++) await occupy();
    const first = await backend();
    assert.equal(await backend(), first);
    await occupy();
    assert.notEqual(await backend(), first);
  });
});
