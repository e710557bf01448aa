import assert from 'node:assert/strict';
import { once as event } from 'node:events';
import { describe, it } from 'node:test';
import { inspect, LeaseLostError, once, onceExternal, outside, TransactionStateError } from 'pg-idempotency';
import {
  admin, committed, connect, eventually, fresh, gate, loseNextReply, never, newPool, pay, paying, pool, value, watchedPool,
} from './support.js';

const leaseOf = async ({ scope, key }) => (await inspect(admin, { scope, key })).leaseUntil;

async function renewed(request) {
  const before = await leaseOf(request);
  await eventually(async () => (await leaseOf(request)) > before);
}

describe('onceExternal', () => {
  it('commits its claim first, and gives the derived keys', async () => {
    const request = fresh({ payload: { amount: 10 } });
    const first = await onceExternal(pool, request, async ({ derivedKey, deriveKey, attempt }) => {
      await committed(request, 0, 'processing');
      const duplicate = await onceExternal(pool, request, never);
      assert.deepEqual([duplicate.outcome, duplicate.retryAfterMs > 1000, attempt], ['in_progress', true, 1]);
      return { status: 201, result: [derivedKey, await deriveKey('fee')] };
    });
    assert.deepEqual(first.result, await value(
      "SELECT ARRAY[idempotency.derive_key($1, $2), idempotency.derive_key($1, $2, 'fee')]::text[]", [request.scope, request.key]));
    assert.deepEqual(await once(pool, request, never), { ...first, outcome: 'replay' });
  });

  it('refuses an open transaction', async (t) => {
    const client = await connect(t);
    const request = fresh();
    await once(pool, fresh(), (tx) => assert.rejects(onceExternal(tx, request, never), TransactionStateError));
    await client.query('BEGIN');
    await assert.rejects(onceExternal(client, request, never), TransactionStateError);
    await client.query('COMMIT');
    await committed(request, 0, undefined);
    assert.equal((await onceExternal(client, request, paying(request, admin))).status, 201);
  });

  for (const leaseMs of [150, undefined]) {
    it(`renews a lease of ${leaseMs ?? "the policy's"} ms, and finishes, while the pool is busy`, async () => {
      const request = fresh({ leaseMs, operation: `short ${leaseMs}` });
      await admin.query("INSERT INTO idempotency.policies (operation, lease) VALUES ($1, '200 ms')", [request.operation]);
      const single = newPool({ max: 1 });
      let taken;
      await onceExternal(single, request, async () => {
        taken = await single.connect();
        await renewed(request);
        await renewed(request);
      }).finally(() => taken.release());
      await committed(request, 0, 'completed');
    });
  }

  it('shares one client among calls, renewals and checkpoints', async (t) => {
    const client = await connect(t);
    const requests = [fresh({ leaseMs: 30 }), fresh({ leaseMs: 30 })];
    await Promise.all(requests.map((request) => onceExternal(client, request, async ({ saveCheckpoint }) => {
      await Promise.all([saveCheckpoint(1), saveCheckpoint(2), renewed(request)]);
    })));
    const last = fresh({ leaseMs: 30 });
    await onceExternal(client, last, ({ begin }) => renewed(last).then(begin).then(paying(last)));
    for (const request of [...requests, last]) await committed(request, request === last ? 1 : 0, 'completed');
  });

  it('renews many leases on a few connections', async () => {
    const single = newPool({ max: 1 });
    const requests = Array.from({ length: 30 }, () => fresh({ leaseMs: 900 }));
    const [started, finish] = [requests.map(gate), gate()];
    let [open, most] = [0, 0];
    single.on('connect', (client) => (most = Math.max(most, ++open), client.once('end', () => open--)));
    const calls = requests.map((request, i) => onceExternal(single, request, () => (started[i].open(), finish)));
    await Promise.all(started);
    for (const request of requests.slice(-3)) await renewed(request);
    finish.open();
    await Promise.all(calls);
    assert.ok(most <= 3, `${most} connections`);
  });

  it('leaves the key in doubt if the work throws', async () => {
    const request = fresh({ leaseMs: 100, waitMs: 30_000 });
    await assert.rejects(onceExternal(pool, request, never), /the work ran/);
    const { outcome, status } = await onceExternal(pool, request, never);
    assert.deepEqual([outcome, status], ['in_doubt', 409]);
  });

  it('frees the key if the work says so, and keeps its checkpoint', async () => {
    const request = fresh();
    await assert.rejects(onceExternal(pool, request, async ({ saveCheckpoint, release }) => {
      await saveCheckpoint({ step: 1 });
      never(release());
    }));
    assert.equal((await onceExternal(pool, request, ({ release }) => ({ status: 503, body: release() }))).status, 503);
    await committed(request, 0, 'released');
    const { result } = await onceExternal(pool, request, ({ attempt, checkpoint }) => ({ result: [attempt, checkpoint] }));
    assert.deepEqual(result, [3, { step: 1 }]);
  });

  it('lets a retry take over if asked', async () => {
    const request = fresh({ leaseMs: 50, takeover: true });
    await assert.rejects(onceExternal(pool, request, never));
    const answer = await onceExternal(pool, { ...request, leaseMs: undefined, waitMs: 30_000 }, ({ attempt }) => ({ result: attempt }));
    assert.equal(answer.result, 2);
  });

  it('tells work that has lost its lease, and stores nothing', async () => {
    const request = fresh({ leaseMs: 100 });
    await assert.rejects(onceExternal(pool, request, async ({ signal }) => {
      await Promise.all([
        event(signal, 'abort'),
        admin.query('UPDATE idempotency.idempotency_keys SET token = gen_random_uuid() WHERE key = $1', [request.key]),
      ]);
    }), LeaseLostError);
    await committed(request, 0, 'processing');
  });

  for (const lost of ['claim', 'finish']) {
    it(`survives the loss of the reply to its ${lost}`, async () => {
      const request = fresh({ leaseMs: 60_000 });
      const [single, client] = await watchedPool((db) => once(db, fresh(), () => {}));
      if (lost === 'claim') loseNextReply(client);
      const answer = await onceExternal(single, request, () => {
        if (lost === 'finish') loseNextReply(client);
        return paying(request, admin)();
      });
      assert.deepEqual([answer.outcome, client.connection.stream.destroyed], ['acquired', true]);
      await committed(request, 1, 'completed');
    });
  }
});

describe('begin()', () => {
  it('commits the writes with the response, through tx and the pool', async () => {
    const request = fresh();
    await onceExternal(newPool({ max: 1 }), request, async ({ begin, deriveKey, saveCheckpoint }) => {
      const tx = await begin();
      assert.equal(await begin(), tx);
      await pay(tx, request);
      await deriveKey('fee');
      await assert.rejects(saveCheckpoint(1), /before begin/);
      await committed(request, 0, 'processing');
    });
    await committed(request, 1, 'completed');
  });

  it('holds back writes that did not wait for it', async () => {
    const request = fresh();
    await assert.rejects(onceExternal(pool, request, async ({ begin }) => {
      begin();
      const onClient = pool.connect().then((client) => pay(client, request).finally(() => client.release()));
      await Promise.all([pay(pool, request), onClient, once(pool, fresh(), paying(request))]);
      never();
    }), /the work ran/);
    await committed(request, 0, 'processing');
  });

  it('does not leave outside() waiting for the connection that it is taking', async () => {
    const request = fresh();
    const single = newPool({ max: 1, connectionTimeoutMillis: 5000 });
    await onceExternal(single, request, ({ begin }) => Promise.all([begin(), outside(() => pay(single, request))]).then(() => {}));
    await committed(request, 1, 'completed');
  });

  it('refuses the writes of work that goes on after it has failed', async () => {
    const request = fresh({ poolTimeoutMs: 2000 });
    const single = newPool({ max: 1 });
    await assert.rejects(onceExternal(single, request, async ({ begin }) => {
      const taken = await single.connect();
      await begin().catch(() => taken.release());
      await pay(single, request);
    }), /no free connection/);
    await committed(request, 0, 'processing');
  });

  for (const [ending, end, state] of [['throws', never, 'processing'], ['releases the key', ({ release }) => release(), 'released']]) {
    it(`keeps no write if the work ${ending}`, async () => {
      const request = fresh();
      const single = newPool({ max: 1 });
      await onceExternal(single, request, async (attempt) => end(attempt, await attempt.begin(), await pay(single, request))).catch(() => {});
      await committed(request, 0, state);
      assert.equal(await value('SELECT 1', [], single), 1);
    });
  }

  it('is not failed by a renewal, and may outlast the lease', async () => {
    const request = fresh({ leaseMs: 600, isolation: 'repeatable read' });
    const blocker = await admin.connect();
    await onceExternal(pool, request, async ({ begin }) => {
      // The renewal is under way when begin() is called, and commits after that.
      await blocker.query('BEGIN');
      await blocker.query('SELECT FROM idempotency.idempotency_keys WHERE key = $1 FOR UPDATE', [request.key]);
      await eventually(() => value("SELECT true FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND datname = current_database()"));
      const beginning = begin();
      await value('SELECT pg_sleep(0.1)');
      await blocker.query('COMMIT');
      await pay(await beginning, request);
      await eventually(() => value("SELECT lease_until < clock_timestamp() FROM idempotency.idempotency_keys WHERE key = $1", [request.key]));
      assert.equal((await onceExternal(admin, { ...request, takeover: true }, never)).outcome, 'in_progress');
    }).finally(() => blocker.release());
    await committed(request, 1, 'completed');
  });

  it('fails if the key has been taken over, and once the attempt is over', async () => {
    const request = fresh();
    await assert.rejects(onceExternal(pool, request, async ({ begin }) => {
      await admin.query('UPDATE idempotency.idempotency_keys SET token = gen_random_uuid() WHERE key = $1', [request.key]);
      never(await begin());
    }), LeaseLostError);
    let late;
    await onceExternal(pool, fresh(), ({ begin }) => void (late = begin));
    await assert.rejects(late(), /has ended/);
  });
});
