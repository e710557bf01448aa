// What the test applications of test/clients/http/README.md share.
import { createHash } from 'node:crypto';
import { gzipSync } from 'node:zlib';
import pg from 'pg';
import { outside } from 'pg-idempotency';

export const pool = new pg.Pool({ max: 4, pipeline: process.env.PIPELINE === 'on' });

const OPTIONS = {
  '/transaction': { mode: 'transaction' },
  '/external': { mode: 'external' },
  '/optional': { mode: 'transaction', required: false },
  '/named': {
    mode: 'transaction', operation: 'pay', ignore: ['/meta/sent'], bodyLimitBytes: 1000, documentationUrl: 'https://example.com/keys',
  },
  '/header': { mode: 'transaction', header: 'X-Request-Key' },
  '/parsed': { mode: 'transaction' },
  '/json/transaction': { mode: 'transaction' },
  '/json/external': { mode: 'external' },
  '/lease': { mode: 'external', leaseMs: 1000 },
  '/takeover': { mode: 'external', leaseMs: 1000, takeover: true },
  '/timeout/transaction': { mode: 'transaction', timeoutMs: 1000 },
  '/timeout/external': { mode: 'external', timeoutMs: 1000, leaseMs: 1000 },
};

/** Each route's path and options.  `header` reads a header of the framework's request. */
export function routes(header) {
  const scope = (request) => {
    const client = header(request, 'client-id') ?? null;
    return /^\d+$/.test(client) ? Number(client) : client;
  };
  const onOutcome = ({ key, outcome }) => console.log('%s %s', key, outcome);
  return Object.entries(OPTIONS).map(([path, options]) => [path, { pool, scope, poolTimeoutMs: 2000, onOutcome, ...options }]);
}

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

async function insert(db, tag, derivedKey) {
  const { rows } = await db.query('INSERT INTO payments (tag, derived_key) VALUES ($1, $2) RETURNING id', [tag, derivedKey]);
  return rows[0].id;
}

/** What the handler takes for the request's body behind a JSON parser. */
export const textOf = (parsed) => (typeof parsed?.text === 'string' ? Buffer.from(parsed.text) : null);

/**
 * Does a plan's steps, and returns the plan with the answer's `body`, or else its `pieces`.
 * `current` gives the middleware's object, and `poolPay` inserts through the pool.
 */
export async function obey({ header, current, body: requestBody, poolPay = (...row) => insert(pool, ...row) }) {
  const plan = JSON.parse(header('test-plan'));
  const { tag, answer, headers } = plan;
  let begun = false;
  let id = null;
  const given = () => (begun || current()?.mode === 'transaction' ? current().tx : own);
  const derivedKey = () => (current()?.mode === 'external' ? current().derivedKey : null);

  const steps = {
    pay: async () => (id = Number(await insert(given(), tag, derivedKey()))),
    try_pay: () => steps.pay().catch(() => {}),
    pool_pay: async () => (id = Number(await poolPay(tag, derivedKey()))),
    outside: () => outside(() => poolPay(`${tag}/outside`, null)),
    note: () => insert(own, `${tag}/note`, null),
    wait: () => given().query('SELECT pause($1)', [tag]),
    hang: () => own.query('SELECT pause($1)', [tag]),
    bad_sql: () => given().query('SELECT 1 / 0').catch(() => {}),
    rollback: () => given().query('ROLLBACK').catch(() => {}),
    begin: async () => (begun = current().mode === 'external' && Boolean(await current().begin())),
    keep: () => current().keep(),
    release: () => current().release(),
    withhold: () => current().withhold(),
    throw: () => Promise.reject(new Error('as planned')),
  };
  for (const step of plan.steps) await steps[step]();

  const sha256 = requestBody && createHash('sha256').update(requestBody).digest('hex');
  const body = Buffer.from(plan.hex === null ? JSON.stringify({ id, sha256, key: current()?.key ?? null }) : Buffer.from(plan.hex.repeat(plan.repeat), 'hex'));
  if (answer === 'stream') return { ...plan, pieces: slowly(body, steps.hang) };
  if (answer === 'flood') return { ...plan, pieces: flood(plan.repeat) };
  if (answer !== 'gzip' || !header('accept-encoding')?.includes('gzip')) return { ...plan, body };
  return { ...plan, headers: [...headers, ['Content-Encoding', 'gzip']], body: gzipSync(body) };
}

async function* slowly(body, hang) {
  yield body.subarray(0, 1);
  await hang();
  yield body.subarray(1);
}

async function* flood(repeat) {
  const piece = Buffer.alloc(65536, 'x');
  for (let i = 0; i < repeat; i++) yield piece;
}

/** The plan's answer as a Response. */
export function respond({ status, headers, body, pieces }) {
  const content = status === 204 || status === 304 ? null : body ?? ReadableStream.from(pieces);
  const typed = headers.some(([name]) => name.toLowerCase() === 'content-type');
  return new Response(content, { status, headers: typed ? headers : [['Content-Type', 'application/json'], ...headers] });
}

export function announce(server) {
  console.log(`Listening on http://127.0.0.1:${server.address().port}`);
}
