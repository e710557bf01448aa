// The README's examples, taken from the page and run as written.
import assert from 'node:assert/strict';
import { execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import { writeFileSync } from 'node:fs';
import { it } from 'node:test';
import { admin, config, value } from './support.js';

const env = { ...process.env, PGDATABASE: config.database, PORT: '0' };
const blocks = execFileSync('bash', ['-c', `
  cd "$SOURCE"
  test/tools/doc-block client/node/README.md "express()"; printf '\\0'
  test/tools/doc-block client/node/README.md "Fastify()"; printf '\\0'
  test/tools/doc-block client/node/README.md "const first = await once"; printf '\\0'
  test/tools/doc-block client/node/README.md "await run("; printf '\\0'
  test/tools/doc-block client/node/README.md "await firstTimeBatch("; printf '\\0'
  test/tools/doc-block client/node/README.md "await onceExternal("; printf '\\0'
  test/tools/doc-block client/node/README.md "drizzle-orm"`], { encoding: 'utf8' }).split('\0');
const [expressApp, fastifyApp, ...calls] = blocks;

const total = () => value('SELECT sum(cents)::integer FROM payments');
await admin.query('DROP FUNCTION pay; DROP TABLE payments');

for (const [name, program, paid] of [['express', expressApp, 1000], ['fastify', fastifyApp, 2000]]) {
  it(`protects a route in ${name}`, async (t) => {
    writeFileSync(`readme-${name}.mjs`, program);
    const server = spawn('node', [`readme-${name}.mjs`], { env, stdio: ['ignore', 'pipe', 'inherit'] });
    t.after(() => server.kill());
    const [url] = /http:\S+/.exec((await once(server.stdout, 'data'))[0]);

    const post = () => fetch(`${url}/payments`, {
      method: 'POST', body: '{"cents": 1000}', headers: { 'Client-Id': 'shop', 'Idempotency-Key': name, 'Content-Type': 'application/json' },
    });
    const [first, second] = [await post(), await post()];
    assert.deepEqual([first.status, second.status, second.headers.get('idempotent-replayed')], [201, 201, 'true']);
    assert.deepEqual([await second.text(), await total()], [await first.text(), paid]);
  });
}

it('makes each call once, however often the examples run', async () => {
  const gateway = 'const gateway = { charge: (cents, key) => ({ id: key }), find: () => undefined };';
  writeFileSync('readme-calls.mjs', [gateway, ...calls, 'process.exit();'].join('\n'));
  for (const outcome of ['acquired', 'replay']) {
    assert.match(execFileSync('node', ['readme-calls.mjs'], { env, encoding: 'utf8' }), new RegExp(`^${outcome} 201 \\{ id: 3 \\}`));
    assert.equal(await total(), 2000 + 100 + 200 + 300 + 400 + 1 + 2 + 3 + 4);
  }
});
