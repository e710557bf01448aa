import assert from 'node:assert/strict';
import { once as event } from 'node:events';
import { describe, it } from 'node:test';
import { inspect, LeaseLostError, once, onceExternal, reconcile, TransactionStateError } from 'pg-idempotency';
import {
  admin, committed, connect, eventually, fresh, inDoubt, loseNextReply, never, newPool, paying, pool, value, watchedPool,
} from './support.js';

const leaseOf = async ({ scope, key }) => (await inspect(admin, { scope, key })).leaseUntil;

async function renewed(request) {
  const before = await leaseOf(request);
  await eventually(async () => (await leaseOf(request)) > before);
}

/** Leaves a key in doubt at once. */
async function abandon(options, work = () => {}) {
  const request = fresh({ leaseMs: 600_000, ...options });
  await assert.rejects(onceExternal(pool, request, async (attempt) => never(await work(attempt))), /the work ran/);
  await admin.query('UPDATE idempotency.idempotency_keys SET lease_until = now() WHERE key = $1', [request.key]);
  return request;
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

describe('reconcile', () => {
  it('settles the keys of an operation that are in doubt, oldest first', async () => {
    const operation = 'reconciled';
    const requests = [];
    const derived = [];
    for (const step of ['complete', 'fail', 'release', 'leave']) {
      requests.push(await abandon({ operation, subject: 'ann' }, ({ saveCheckpoint, derivedKey }) => {
        derived.push(derivedKey);
        return saveCheckpoint(step);
      }));
    }
    const other = await abandon();

    const settle = ({ checkpoint, release, derivedKey, subject, attempt }) => {
      assert.deepEqual([derivedKey, subject, attempt], [derived.shift(), 'ann', 2]);
      return { complete: () => ({ status: 201 }), fail: () => ({ status: 402, failed: true }), release, leave: () => {} }[checkpoint]();
    };
    const done = [...await reconcile(pool, { operation, maxKeys: 1 }, settle), ...await reconcile(pool, { operation }, settle)];
    assert.deepEqual(done, ['completed', 'failed', 'released', 'unsettled'].map((state, i) => ({ scope: 'shop', key: requests[i].key, state })));

    const retries = await Promise.all([...requests, other].map((request) => onceExternal(pool, request, () => ({ status: 202 }))));
    assert.deepEqual(retries.map(({ outcome, status }) => `${outcome} ${status}`),
      ['replay 201', 'replay 402', 'acquired 202', 'in_progress 409', 'in_doubt 409']);
  });

  it('gives a key back if settling it throws', async () => {
    const request = await abandon({ operation: 'thrown' });
    await assert.rejects(reconcile(pool, { operation: 'thrown', leaseMs: 50 }, never), /the work ran/);
    await inDoubt(request);
  });
});
