// The Node package, as Drivers.pm drives it.
import { createInterface } from 'node:readline';
import pg from 'pg';
import { once, onceExternal, run } from 'pg-idempotency';

const body = Buffer.from([...Buffer.from('\\x41\\\\'), ...Array(256).keys()]);
const result = { amount: 149.99, note: 'café' };
const client = new pg.Client();
await client.connect();

async function pay(db, key) {
  await db.query('INSERT INTO payments (tag) VALUES ($1)', [key]);
  return { status: 201, body, result };
}

const calls = {
  once: (request) => once(client, request, (tx) => pay(tx, request.key)),
  fail: (request) => once(client, request, async (tx) => ({ ...await pay(tx, request.key), status: 402, failed: true })),
  external: (request) => onceExternal(client, request, ({ derivedKey }) => ({ status: 201, body: derivedKey })),
  run: (request) => run(client, request, 'pay'),
};

for await (const line of createInterface(process.stdin)) {
  const [call, key, payload] = line.split('\t');
  try {
    const answer = await calls[call]({ scope: 'shop', key, operation: 'POST /payments', payload });
    const { outcome, status, failed = false } = answer;
    console.log([outcome, status, answer.body.toString('hex'), JSON.stringify(answer.result ?? null), failed].join('\t'));
  } catch (error) {
    console.log(`error\t${error.code ?? error.message}`);
  }
}
await client.end();
