// A database for this process, and ways to watch and disturb it.
//
// EDITION=portable connects as a role that may not create the extension.  DRIVER names the copy of pg,
// PIPELINE=on makes it pipeline, and under with-pgbouncer it goes through that.
import assert from 'node:assert/strict';
import { randomUUID } from 'node:crypto';
import { after } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';
import { install } from 'pg-idempotency';

const { EDITION = 'extension', DRIVER = 'pg', PIPELINE, POOLER, PGHOST } = process.env;

export const { default: pg } = await import(DRIVER);
export const edition = EDITION;
export const pooled = POOLER !== undefined;

const pools = [];
after(() => Promise.all(pools.map((each) => each.ending || each.end())));

function track(options) {
  const created = new pg.Pool(options);
  pools.push(created);
  return created;
}

const superuser = track({ user: 'postgres', max: 1 });

export async function createDatabase() {
  const name = `test_${randomUUID().slice(0, 8)}`;
  await superuser.query(`CREATE DATABASE ${name} OWNER owner`);
  return name;
}

export const config = {
  database: await createDatabase(),
  user: edition === 'portable' ? 'owner' : 'postgres',
  host: POOLER ?? PGHOST,
  pipeline: PIPELINE === 'on',
};

export const newPool = (options) => track({ ...config, ...options });
export const pool = newPool();

/** The superuser, past any pooler. */
export const admin = track({ user: 'postgres', database: config.database });

export const installation = await install(pool, { purged: true });
await pool.query(`
  CREATE TABLE payments (id serial PRIMARY KEY, tag text NOT NULL, derived_key uuid);
  CREATE TABLE refused (n integer UNIQUE DEFERRABLE INITIALLY DEFERRED);
  CREATE FUNCTION pay(request jsonb) RETURNS jsonb LANGUAGE sql AS $$
    INSERT INTO payments (tag) VALUES (request ->> 'tag') RETURNING jsonb_build_object('id', id) $$;
  CREATE FUNCTION raise(code text) RETURNS void LANGUAGE plpgsql AS $$
    BEGIN RAISE USING ERRCODE = code, MESSAGE = 'as planned'; END $$`);

export async function value(text, values, db = admin) {
  return (await db.query({ text, values, rowMode: 'array' })).rows[0]?.[0];
}

/** It prompts no purge, which would disturb the tests that count. */
export const fresh = (options) => ({ scope: 'shop', key: randomUUID(), purge: false, ...options });

export const idOf = ({ scope, key }) => ({ scope, key });

export const pay = (db, { key }) => db.query('INSERT INTO payments (tag) VALUES ($1)', [key]);

/** Work that pays, and answers 201. */
export const paying = (request, db) => async (tx) => {
  await pay(db ?? tx, request);
  return { status: 201, body: 'paid' };
};

export const never = () => assert.fail('the work ran');

/** Asserts what has been committed for a request: how many payments, and its key's state. */
export async function committed({ scope, key }, payments, state) {
  assert.deepEqual({
    payments: await value('SELECT count(*)::integer FROM payments WHERE tag = $1', [key]),
    state: await value('SELECT state::text FROM idempotency.idempotency_keys WHERE (scope, key) = ($1, $2)', [scope, key]),
  }, { payments, state });
}

export async function eventually(condition) {
  for (const deadline = Date.now() + 30_000; !(await condition()); await sleep(10)) {
    assert.ok(Date.now() < deadline, `never true: ${condition}`);
  }
}

export function inDoubt({ key }) {
  return eventually(() => value('SELECT true FROM idempotency.in_doubt WHERE key = $1', [key]));
}

/** A promise, and the function that resolves it. */
export function gate() {
  let open;
  const opened = new Promise((resolve) => (open = resolve));
  return Object.assign(opened, { open });
}

/** A connection of its own, which is closed with the test. */
export async function connect(t) {
  const client = new pg.Client(config);
  await client.connect();
  t.after(() => client.end());
  return client;
}

/** Ends the backend that is serving a transaction. */
export async function terminate(tx) {
  await admin.query('SELECT pg_terminate_backend($1, 30000)', [await value('SELECT pg_backend_pid()', [], tx)]);
}

/** The server will do what the client sends next, but the connection dies before the reply is read. */
export function loseNextReply({ connection: { stream } }) {
  // Part of the reply may come early.  Its end is ReadyForQuery.
  stream.removeAllListeners('data').on('data', (chunk) => chunk.includes('Z\0\0\0\x05') && stream.destroy());
}

/** Drops the backend's prepared statements, unseen by the client, as a pooler's reset does. */
export const resetBackend = (db) => db.query("DO $$BEGIN EXECUTE 'DEALLOCATE ALL'; END$$");

/** A pool of one, whose connection has been used already. */
export async function watchedPool(use) {
  const single = newPool({ max: 1 });
  let client;
  single.once('connect', (connected) => (client = connected));
  await use(single);
  return [single, client];
}
