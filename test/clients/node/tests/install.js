import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { describe, it } from 'node:test';
import { install, listKeys, NotInstalledError, once, UpdateRequiredError } from 'pg-idempotency';
import { admin, createDatabase, edition, eventually, fresh, installation, never, newPool, value } from './support.js';

const purges = edition === 'extension';

const version = /"version": "(\d+\.\d+)/.exec(readFileSync(`${process.env.SOURCE}/client/node/package.json`, 'utf8'))[1];

const installOld = (db, release = '1.1') => db.query(edition === 'extension'
  ? `CREATE EXTENSION pg_idempotency VERSION '${release}'`
  : readFileSync(`${process.env.SOURCE}/sql/released/portable--${release}.sql`, 'utf8'));

describe('install', () => {
  it('creates the extension if it may, and else the portable edition', () => {
    assert.deepEqual(installation, { edition, version, action: 'installed', purges });
  });

  it('installs once when instances start together', async () => {
    const db = newPool({ database: await createDatabase() });
    await assert.rejects(once(db, fresh(), never), NotInstalledError);
    const results = await Promise.all([1, 2, 3, 4].map(() => install(db)));
    assert.deepEqual(results.map(({ action }) => action).sort(), ['installed', 'none', 'none', 'none']);
  });

  for (const [action, isolation] of ['installed', 'updated'].flatMap((each) => [[each, 'READ COMMITTED'], [each, 'REPEATABLE READ']])) {
    it(`sees what was ${action} while it waited, in ${isolation}`, async () => {
      const options = { update: true, purged: true };
      const database = await createDatabase();
      const db = newPool({ database });
      if (action === 'updated') await installOld(db);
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
        assert.equal(await value('SELECT idempotency.api_version()', [], second), version);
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
      CREATE FUNCTION idempotency.api_version() RETURNS text LANGUAGE plpgsql AS $$ BEGIN RAISE '${version}'; END $$`);
    assert.equal((await install(db, { purged: true })).action, 'none');
  });

  it('needs no rights when there is nothing to do, and keeps the edition', async () => {
    const reader = newPool({ user: 'nobody', host: process.env.PGHOST, options: '-c default_transaction_read_only=on' });
    for (const db of [reader, admin]) {
      assert.deepEqual(await install(db, { update: true, purged: true }), { ...installation, action: 'none' });
    }
  });

  it('repairs a portable edition that has lost its rights', async () => {
    const db = newPool({ database: await createDatabase() });
    await db.query(readFileSync(`${process.env.SOURCE}/sql/portable.sql`, 'utf8'));
    await db.query('GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA idempotency TO PUBLIC');
    await assert.rejects(once(db, fresh({ purge: false }), never), /refuses calls/);

    assert.equal((await install(db, { purged: true })).action, 'updated');
    assert.equal((await install(db)).action, 'none');
    assert.equal((await once(db, fresh(), () => {})).outcome, 'acquired');
  });

  it("accepts a newer release, and joins a migration's transaction", async () => {
    const client = await admin.connect();
    await client.query(`BEGIN; UPDATE pg_extension SET extversion = '1.10' WHERE extname = 'pg_idempotency';
      CREATE OR REPLACE FUNCTION idempotency.api_version() RETURNS text RETURN '1.10'`);
    const found = await install(client, { update: true, purged: true }).finally(() => client.query('ROLLBACK').then(() => client.release()));
    assert.deepEqual(found, { ...installation, version: '1.10', action: 'none' });
  });

  for (const release of ['1.0', '1.1']) {
    it(`refuses a database of ${release}, and updates it only when asked`, async () => {
      const db = newPool({ database: await createDatabase() });
      await installOld(db, release);
      await db.query("SELECT idempotency.grant_access('nobody', 'application'), idempotency.first_time('shop', 'old')");

      await assert.rejects(install(db), { name: 'UpdateRequiredError', message: new RegExp(`has pg_idempotency ${release}.*update: true`) });
      await assert.rejects(listKeys(db, { scope: 'shop' }), UpdateRequiredError);

      assert.deepEqual(await install(db, { update: true }), { edition, version, action: 'updated', purges });
      assert.equal((await once(db, fresh({ key: 'old' }), never)).outcome, 'replay');
      assert.ok(await value("SELECT has_function_privilege('nobody', 'idempotency.http_begin'::regproc, 'EXECUTE')", [], db));
    });
  }
});
