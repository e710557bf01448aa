import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { describe, it } from 'node:test';
import { inspect, install, NotInstalledError, once, onceExternal, run, UpdateRequiredError } from 'pg-idempotency';
import { admin, createDatabase, edition, eventually, fresh, installation, never, newPool, value } from './support.js';

const purges = edition === 'extension';

function warnings(t) {
  const { mock } = t.mock.method(process, 'emitWarning', () => {});
  return () => mock.calls.map((call) => call.arguments[0]).join('\n');
}

const install10 = (db) => db.query(edition === 'extension'
  ? "CREATE EXTENSION pg_idempotency VERSION '1.0'"
  : readFileSync(`${process.env.SOURCE}/sql/released/portable--1.0.sql`, 'utf8'));

describe('install', () => {
  it('creates the extension if it may, and else the portable edition', () => {
    assert.deepEqual(installation, { edition, version: '1.1', action: 'installed', purges });
  });

  it('installs once when instances start together', async (t) => {
    const warned = warnings(t);
    const db = newPool({ database: await createDatabase() });
    await assert.rejects(once(db, fresh(), never), NotInstalledError);
    const results = await Promise.all([1, 2, 3, 4].map(() => install(db)));
    assert.deepEqual(results.map(({ action }) => action).sort(), ['installed', 'none', 'none', 'none']);
    assert.equal(/nothing will delete expired keys/.test(warned()), !purges);
  });

  for (const [action, isolation] of ['installed', 'updated'].flatMap((each) => [[each, 'READ COMMITTED'], [each, 'REPEATABLE READ']])) {
    it(`sees what was ${action} while it waited, in ${isolation}`, async () => {
      const options = { update: true, purged: true };
      const database = await createDatabase();
      const db = newPool({ database });
      if (action === 'updated') await install10(db);
      const [first, second] = [await db.connect(), await db.connect()];
      try {
        await first.query('BEGIN');
        assert.equal((await install(first, options)).action, action);

        // The backend now has it in its cache that there is no such function.
        await second.query(`BEGIN ISOLATION LEVEL ${isolation}; SELECT to_regproc('idempotency.api_version')`);
        const waiting = install(second, options);
        await eventually(() => value("SELECT true FROM pg_stat_activity WHERE datname = $1 AND wait_event = 'advisory'", [database]));
        const [found] = await Promise.all([waiting, first.query('COMMIT')]);

        assert.deepEqual(found, { ...installation, action: 'none' });
        assert.equal(await value('SELECT idempotency.api_version()', [], second), '1.1');
      } finally {
        for (const client of [first, second]) client.release(true);
      }
    });
  }

  it("does not take a team's own functions for a release", async () => {
    const db = newPool({ database: await createDatabase() });
    await db.query('CREATE SCHEMA idempotency; CREATE FUNCTION idempotency.claim(key text) RETURNS boolean RETURN true');
    await assert.rejects(install(db), /not safe to install into/);
  });

  it("runs none of the functions that it finds, which may be another role's", async () => {
    const db = newPool({ database: await createDatabase() });
    await db.query(`CREATE SCHEMA idempotency; CREATE FUNCTION idempotency._request() RETURNS boolean RETURN true;
      CREATE FUNCTION idempotency.api_version() RETURNS text LANGUAGE plpgsql AS $$ BEGIN RAISE '1.1'; END $$`);
    assert.equal((await install(db, { purged: true })).action, 'none');
  });

  it('needs no rights when there is nothing to do, and keeps the edition', async () => {
    const reader = newPool({ user: 'nobody', host: process.env.PGHOST, options: '-c default_transaction_read_only=on' });
    for (const db of [reader, admin]) {
      assert.deepEqual(await install(db, { update: true, purged: true }), { ...installation, action: 'none' });
    }
  });

  it("accepts a newer release, and joins a migration's transaction", async () => {
    const client = await admin.connect();
    await client.query(`BEGIN; UPDATE pg_extension SET extversion = '1.10' WHERE extname = 'pg_idempotency';
      CREATE OR REPLACE FUNCTION idempotency.api_version() RETURNS text RETURN '1.10'`);
    const found = await install(client, { update: true, purged: true }).finally(() => client.query('ROLLBACK').then(() => client.release()));
    assert.deepEqual(found, { ...installation, version: '1.10', action: 'none' });
  });

  it('serves a database of 1.0, and updates it only when asked', async (t) => {
    const warned = warnings(t);
    const db = newPool({ database: await createDatabase() });
    await install10(db);
    await db.query("SELECT idempotency.grant_access('nobody', 'application')");

    assert.deepEqual(await install(db, { purged: true }), { edition, version: '1.0', action: 'none', purges });
    assert.match(warned(), /has pg_idempotency 1\.0.*update: true/);
    const request = fresh({ payload: { amount: 10 } });
    await once(db, request, () => ({ status: 201 }));
    assert.equal((await onceExternal(db, request, never)).status, 201);
    await assert.rejects(run(db, request, 'to_jsonb'), UpdateRequiredError);
    await assert.rejects(inspect(db, fresh()), UpdateRequiredError);

    assert.deepEqual(await install(db, { update: true, purged: true }), { edition, version: '1.1', action: 'updated', purges });
    assert.equal((await once(db, request, never)).status, 201);
    assert.ok(await value("SELECT has_function_privilege('nobody', 'idempotency.run'::regproc, 'EXECUTE')", [], db));
  });
});
