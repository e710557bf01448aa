import assert from 'node:assert/strict';
import { describe, it } from 'node:test';
import { onceExternal, reconcile } from 'pg-idempotency';
import { admin, committed, fresh, inDoubt, never, newPool, pay, pool } from './support.js';

/** Leaves a key in doubt at once. */
async function abandon(options, work = () => {}) {
  const request = fresh({ leaseMs: 600_000, ...options });
  await assert.rejects(onceExternal(pool, request, async (attempt) => never(await work(attempt))), /the work ran/);
  await admin.query('UPDATE idempotency.idempotency_keys SET lease_until = now() WHERE key = $1', [request.key]);
  return request;
}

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

  it('needs an operation that is not shared by every route', async () => {
    const payout = await abandon({ operation: 'POST' });
    await assert.rejects(reconcile(pool, {}, never), /needs an operation/);
    await assert.rejects(reconcile(pool, { operation: 'POST' }, never), /every route.*anyRoute/);
    assert.deepEqual(await reconcile(pool, { operation: 'POST /cards' }, never), []);
    await committed(payout, 0, 'processing');
    assert.equal((await reconcile(pool, { operation: 'POST', anyRoute: true }, ({ release }) => release()))[0].state, 'released');
  });

  it('commits the writes since begin() only with a response, and needs only its own level', async () => {
    const operation = 'written';
    const requests = [await abandon({ operation }), await abandon({ operation })];
    const responses = [{ status: 201, json: {} }, undefined];
    await admin.query("SELECT idempotency.grant_access('nobody', 'reconciler'); GRANT ALL ON payments, payments_id_seq TO nobody");
    const reconciler = newPool({ user: 'nobody', host: process.env.PGHOST });
    const done = await reconcile(reconciler, { operation }, async (doubt) => {
      await doubt.begin();
      await pay(reconciler, doubt);
      return responses.shift();
    });
    assert.deepEqual(done.map(({ state }) => state), ['completed', 'unsettled']);
    for (const [i, request] of requests.entries()) await committed(request, i ? 0 : 1, i ? 'processing' : 'completed');
  });
});
