// What the test applications of test/clients/http/README.md share.
import { createHash } from 'node:crypto';
import pg from 'pg';

const pool = new pg.Pool({ max: 4, pipeline: process.env.PIPELINE === 'on' });

function scope({ headers }) {
  const client = headers['client-id'] ?? null;
  return /^\d+$/.test(client) ? Number(client) : client;
}

const common = { pool, scope, poolTimeoutMs: 2000, onOutcome: ({ key, outcome }) => console.log('%s %s', key, outcome) };

export const routes = Object.entries({
  '/transaction': { mode: 'transaction' },
  '/external': { mode: 'external' },
  '/optional': { mode: 'transaction', required: false },
  '/named': {
    mode: 'transaction', operation: 'pay', ignore: ['/meta/sent'], bodyLimitBytes: 1000, documentationUrl: 'https://example.com/keys',
  },
  '/parsed': { mode: 'transaction' },
  '/lease': { mode: 'external', leaseMs: 1000 },
  '/timeout/transaction': { mode: 'transaction', timeoutMs: 1000 },
  '/timeout/external': { mode: 'external', timeoutMs: 1000, leaseMs: 1000 },
}).map(([path, options]) => [path, { ...common, ...options }]);

const own = {
  async query(text, values) {
    const client = new pg.Client().on('error', () => {});
    try {
      await client.connect();
      return await client.query(text, values);
    } finally {
      await client.end();
    }
  },
};

/** Does a plan's steps, and returns the plan with the body to answer and a function that hangs. */
export async function obey({ headers, idempotency }, requestBody) {
  const plan = JSON.parse(headers['test-plan']);
  const { tag } = plan;
  const given = idempotency?.mode === 'transaction' ? idempotency.tx : own;
  const derivedKey = idempotency?.mode === 'external' ? idempotency.derivedKey : null;
  let id = null;

  const steps = {
    pay: async () => {
      const { rows } = await given.query('INSERT INTO payments (tag, derived_key) VALUES ($1, $2) RETURNING id', [tag, derivedKey]);
      id = Number(rows[0].id);
    },
    try_pay: () => steps.pay().catch(() => {}),
    wait: () => given.query('SELECT pause($1)', [tag]),
    hang: () => own.query('SELECT pause($1)', [tag]),
    note: () => own.query('INSERT INTO payments (tag) VALUES ($1)', [`${tag}/note`]),
    bad_sql: () => given.query('SELECT 1 / 0').catch(() => {}),
    rollback: () => given.query('ROLLBACK').catch(() => {}),
    keep: () => idempotency.keep(),
    release: () => idempotency.release(),
    throw: () => Promise.reject(new Error('as planned')),
  };
  for (const step of plan.steps) await steps[step]();

  const sha256 = requestBody && createHash('sha256').update(requestBody).digest('hex');
  const body = plan.hex === null ? Buffer.from(JSON.stringify({ id, sha256 })) : Buffer.from(plan.hex.repeat(plan.repeat), 'hex');
  return { ...plan, body, hang: steps.hang };
}

export async function* slowly({ body, hang }) {
  yield body.subarray(0, 1);
  await hang();
  yield body.subarray(1);
}

export function announce(server) {
  console.log(`Listening on http://127.0.0.1:${server.address().port}`);
}
