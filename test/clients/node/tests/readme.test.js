// The README's examples, taken from the page, compiled in strict mode, and run as written.
import assert from 'node:assert/strict';
import { execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import { cpSync, mkdirSync, symlinkSync, writeFileSync } from 'node:fs';
import { resolve } from 'node:path';
import { before, it } from 'node:test';
import { createDatabase, newPool, value } from './support.js';

const [setup, server, orms, schema, checkout, fastify, hono, ...calls] = execFileSync('bash', ['-c', `
  cd "$SOURCE"
  test/tools/doc-block client/node/README.md "await install("; printf '\\0'
  test/tools/doc-block client/node/README.md "app.listen("; printf '\\0'
  test/tools/doc-block client/node/README.md "connectionPool"; printf '\\0'
  test/tools/doc-block client/node/README.md "model Payment"; printf '\\0'
  test/tools/doc-block client/node/README.md "joinTransactions"; printf '\\0'
  test/tools/doc-block client/node/README.md "Fastify()"; printf '\\0'
  test/tools/doc-block client/node/README.md "new Hono()"; printf '\\0'
  test/tools/doc-block client/node/README.md "/charges"; printf '\\0'
  test/tools/doc-block client/node/README.md "await reconcile("; printf '\\0'
  test/tools/doc-block client/node/README.md "await firstTimeBatch("; printf '\\0'
  test/tools/doc-block client/node/README.md "const first = await once"; printf '\\0'
  test/tools/doc-block client/node/README.md "drizzle({ client: tx })"`], { encoding: 'utf8' }).split('\0');

// It loses its reply to a charge of 13 cents.
const gateway = `
  const charges = new Map<string, { cents: number }>();
  const gateway = {
    find: async (key: string) => charges.get(key),
    async charge(cents: number, key: string) {
      charges.set(key, { cents });
      if (cents === 13) throw new Error('timed out');
      return { cents };
    },
  };`;

const database = await createDatabase();
const admin = newPool({ user: 'postgres', database });
const total = () => value('SELECT coalesce(sum(cents), 0)::integer FROM payments', [], admin);
const cwd = resolve('readme');
const load = (name) => import(`${cwd}/${name}.js`);

before(async () => {
  const [charges, reconciler, ...rest] = calls;
  const files = {
    setup, server, orms, checkout, fastify, hono,
    neon: hono.replace("import pg from 'pg'", "import * as pg from '@neondatabase/serverless'"),
    charges: [gateway, charges, `export async function settle() { ${reconciler} }`].join('\n'),
    calls: [gateway, charges, ...rest, 'process.exit();'].join('\n'),
  };
  mkdirSync(`${cwd}/prisma`, { recursive: true });
  symlinkSync('../node_modules', `${cwd}/node_modules`);
  cpSync('package.json', `${cwd}/package.json`);
  writeFileSync(`${cwd}/prisma/schema.prisma`, schema);
  writeFileSync(`${cwd}/tsconfig.json`, JSON.stringify({
    compilerOptions: { strict: true, skipLibCheck: true, preserveSymlinks: true, module: 'nodenext', target: 'es2022', types: ['node'] },
  }));
  for (const [name, text] of Object.entries(files)) writeFileSync(`${cwd}/${name}.ts`, text);
  execFileSync('../generate', { cwd });
  execFileSync('node', ['node_modules/typescript/bin/tsc'], { cwd, stdio: 'inherit' });

  await admin.query('GRANT CREATE ON SCHEMA public TO app');
  Object.assign(process.env, { PGDATABASE: database, PGUSER: 'app' });
  execFileSync('node', ['setup.js'], { cwd, env: { ...process.env, PGUSER: 'owner' } });
});

/** Sends one request twice, and expects one payment. */
async function paysOnce(send, url, key) {
  const paid = await total();
  const post = () => send(new Request(url, {
    method: 'POST', body: '{"cents": 1000}', headers: { 'Client-Id': 'shop', 'Idempotency-Key': key, 'Content-Type': 'application/json' },
  }));
  const [first, second] = [await post(), await post()];
  assert.deepEqual([first.status, second.status, second.headers.get('idempotent-replayed')], [201, 201, 'true']);
  assert.deepEqual([await second.text(), await total()], [await first.text(), paid + 1000]);
}

it('protects a route in Express', async (t) => {
  const PORT = execFileSync(`${process.env.SOURCE}/test/tools/free-port`, { encoding: 'utf8' }).trim();
  const child = spawn('node', ['server.js'], { cwd, env: { ...process.env, PORT }, stdio: ['ignore', 'pipe', 'inherit'] });
  t.after(() => child.kill());
  await once(child.stdout, 'data');
  await paysOnce(fetch, `http://127.0.0.1:${PORT}/payments`, 'express');
});

it('protects a route in Fastify', async (t) => {
  const { app } = await load('fastify');
  t.after(() => app.close());
  await paysOnce(fetch, `${await app.listen({ port: 0, host: '127.0.0.1' })}/payments`, 'fastify');
});

it('protects a route in Hono', async () => paysOnce((await load('hono')).app.fetch, 'http://127.0.0.1/payments', 'hono'));

it('protects a checkout with Prisma', async () => paysOnce((await load('checkout')).POST, 'http://127.0.0.1/checkout', 'prisma'));

it('builds ORMs on the pool', async () => {
  const { pool, db, kysely, knex } = await load('orms');
  await db.execute('SELECT FROM payments');
  await kysely.selectFrom('payments').select('id').execute();
  await knex('payments');
  assert.equal(pool.totalCount, 1);
  await pool.end();
});

it('charges a card, and settles a charge whose reply was lost', async (t) => {
  const { app, settle } = await load('charges');
  const listening = app.set('env', 'test').listen(0, '127.0.0.1');
  t.after(() => listening.close().closeAllConnections());
  await once(listening, 'listening');
  const url = `http://127.0.0.1:${listening.address().port}/charges`;
  await paysOnce(fetch, url, 'charged');

  const paid = await total();
  const post = () => fetch(url, { method: 'POST', body: '{"cents": 13}', headers: { 'Client-Id': 'shop', 'Idempotency-Key': 'lost', 'Content-Type': 'application/json' } });
  assert.equal((await post()).status, 500);
  await admin.query("UPDATE idempotency.idempotency_keys SET lease_until = now() WHERE key = 'lost'; SELECT idempotency.grant_access('app', 'reconciler')");
  await settle();
  const retry = await post();
  assert.deepEqual([retry.status, await retry.json(), await total()], [201, { cents: 13 }, paid + 13]);
});

it('makes each call once, however often the examples run', async () => {
  const paid = await total();
  for (const outcome of ['acquired', 'replay']) {
    assert.match(execFileSync('node', ['calls.js'], { cwd, encoding: 'utf8' }), new RegExp(`^${outcome} 201 \\{ id: \\d+ \\}`));
    assert.equal(await total(), paid + 100 + 200 + 300 + 400 + 1 + 2 + 3 + 4);
  }
});
