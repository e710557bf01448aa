// The examples of docs/caller.md, in Chromium and in Node, against a protected route.
import assert from 'node:assert/strict';
import { execFile, execFileSync } from 'node:child_process';
import { EventEmitter, once } from 'node:events';
import { writeFileSync } from 'node:fs';
import { after, test } from 'node:test';
import { promisify } from 'node:util';
import express from 'express';
import pg from 'pg';
import { idempotent } from 'pg-idempotency/express';
import { chromium } from 'playwright-core';

const output = (...command) => execFileSync(command[0], command.slice(1), { cwd: process.env.SOURCE, encoding: 'utf8' });
const checkout = output('test/tools/doc-block', 'docs/caller.md', 'addEventListener');
const importMap = output('test/tools/doc-block', 'docs/caller.md', 'importmap');
writeFileSync('job.js', output('test/tools/doc-block', 'docs/caller.md', 'process.argv'));

const pool = new pg.Pool();
await pool.query('CREATE TABLE orders (id serial, cart text)');

const events = new EventEmitter();
// What happens in the current test: the keys that came, and the faults that are planned.
let keys, loseResponses, gate;

const app = express();
app.use('/node_modules', express.static('node_modules'));
app.get('/', (req, res) => res.send(`<!doctype html>${importMap}
  <form><input name="card" value="good"><button>Pay</button></form><output></output>
  <script type="module">const cart = { id: new URLSearchParams(location.search).get('cart') }; ${checkout}</script>`));

app.use((req, res, next) => {
  if (req.method === 'POST') keys.push(req.get('Idempotency-Key'));
  if (req.method === 'POST' && loseResponses-- > 0) res.end = () => req.socket.destroy();
  res.on('finish', () => events.emit(`answered ${res.statusCode}`));
  next();
});
app.post('/orders', idempotent({ pool, mode: 'transaction', scope: () => 'shop' }), express.json(), async (req, res) => {
  const { rows } = await req.idempotency.tx.query('INSERT INTO orders (cart) VALUES ($1) RETURNING id', [req.body.cart]);
  events.emit('working');
  await gate;
  res.status({ good: 201, declined: 402, mistyped: 400 }[req.body.card ?? 'good']).json(rows[0]);
});
const server = app.listen(0, '127.0.0.1');
await once(server, 'listening');
const origin = `http://127.0.0.1:${server.address().port}`;

const browser = await chromium.launch({
  executablePath: process.env.CHROMIUM ?? output('sh', '-c', 'command -v chromium || command -v chromium-browser').trim(),
  args: ['--disable-gpu', '--disable-quic', '--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1'],
});
after(async () => {
  await browser.close();
  server.close();
  await pool.end();
});

// Keeps the handler waiting, after its write, until the function that it returns is called.
function holdHandler() {
  let open;
  gate = new Promise((resolve) => { open = resolve; });
  return open;
}

function makesOneOrder(name, steps, { keysMade = 1 } = {}) {
  test(name, { timeout: 180_000 }, async () => {
    [keys, loseResponses, gate] = [[], 0, undefined];
    const page = await browser.newPage();
    page.setDefaultTimeout(120_000);
    page.shows = (text) => page.locator('output', { hasText: text }).waitFor();
    await page.goto(`${origin}/?cart=${encodeURIComponent(name)}`);

    await steps(page);
    await page.shows('is placed');
    const { rows } = await pool.query('SELECT id FROM orders WHERE cart = $1', [name]);
    assert.deepEqual(rows.map(({ id }) => `Order ${id} is placed.`), [await page.textContent('output')]);
    assert.equal(new Set(keys).size, keysMade);
    await page.close();
  });
}

const replayed = (page) => page.waitForResponse((response) => response.headers()['idempotent-replayed'] === 'true');

// Chromium may repeat a request by itself, so responses are lost until the page is told.
async function loseResponse(page) {
  loseResponses = Infinity;
  await Promise.all([once(page, 'requestfailed'), page.click('button')]);
  loseResponses = 0;
}

makesOneOrder('a double click', async (page) => {
  const open = holdHandler();
  await page.dblclick('button');
  await Promise.all([replayed(page), open()]);
});

makesOneOrder('a click after the answer, and another after a reload', async (page) => {
  await page.click('button');
  await page.shows('is placed');
  await Promise.all([replayed(page), page.click('button')]);
  await page.reload();
  await Promise.all([replayed(page), page.click('button')]);
});

makesOneOrder('a lost response', async (page) => {
  await loseResponse(page);
  await page.shows('is placed');
  assert.ok(keys.length > 1);
});

makesOneOrder('a reload during the request', async (page) => {
  const open = holdHandler();
  await Promise.all([once(events, 'working'), page.click('button')]);
  await page.reload();

  await page.fill('input', 'declined');
  await page.click('button');
  await page.shows(`Do not pay again. Your reference is ${keys[0]}`);

  await page.fill('input', 'good');
  await Promise.all([once(events, 'answered 409'), page.click('button')]);
  await Promise.all([replayed(page), open()]);
});

makesOneOrder('being offline', async (page) => {
  await page.context().setOffline(true);
  await Promise.all([once(page, 'requestfailed'), page.click('button')]);
  await page.click('button');
  assert.deepEqual(keys, []);
  await Promise.all([replayed(page), page.context().setOffline(false)]);
});

makesOneOrder('a declined card while the network is poor, a typing error, and then a good card', async (page) => {
  await page.context().setOffline(true);
  await page.fill('input', 'declined');
  await Promise.all([once(page, 'requestfailed'), page.click('button')]);
  await page.context().setOffline(false);
  await page.shows('refused (402)');

  await page.fill('input', 'mistyped');
  await page.click('button');
  await page.shows('refused (400)');

  await page.fill('input', 'good');
  await page.click('button');
}, { keysMade: 3 });

makesOneOrder('a lost response, where the browser blocks sessionStorage', async (page) => {
  await page.addInitScript("Object.defineProperty(window, 'sessionStorage', { get() { throw new DOMException('', 'SecurityError'); } })");
  await page.reload();
  await loseResponse(page);
  await page.click('button');
});

test('a Node program that loses a response, and is then run again, makes one order', async () => {
  [keys, loseResponses, gate] = [[], 1, undefined];
  const run = async () => (await promisify(execFile)('node', ['job.js', 'job-7'], { env: { ...process.env, SHOP_URL: origin } })).stdout;
  assert.deepEqual([await run(), await run()], ['201\n', '201\n']);
  assert.deepEqual(keys, Array(3).fill('order-job-7'));
  assert.equal((await pool.query("SELECT FROM orders WHERE cart = 'job-7'")).rowCount, 1);
});
