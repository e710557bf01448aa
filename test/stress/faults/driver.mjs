// Makes the harness's calls through the Node package.  package.c has the protocol.
import { createInterface } from 'node:readline';
import pg from 'pg';
import { ConnectionError, once, onceExternal, OutcomeUnknownError } from 'pg-idempotency';

const RECORD = `SELECT token, microseconds(created_at) AS life, attempt, coalesce(checkpoint, '0') AS checkpoint
                  FROM idempotency.idempotency_keys WHERE scope = $1 AND key = $2`;
const EFFECT = 'INSERT INTO effects SELECT $1, $2, at, at FROM microseconds(clock_timestamp()) at';

const pool = new pg.Pool({ pipeline: process.pid % 2 === 0 }).on('error', () => undefined);
const lines = createInterface({ input: process.stdin })[Symbol.asyncIterator]();

class Thrown extends Error {}

async function hear() {
  const { done, value } = await lines.next();
  if (done) process.exit(0);
  return value.split(' ');
}

async function ask({ token, life, attempt, checkpoint }, derivedKey) {
  console.log(['work', token, life, attempt, checkpoint, derivedKey].join(' '));
  const [state, status, body] = await hear();
  return [state, { status: Number(status), body: Buffer.from(body.slice(2), 'hex'), result: { by: token }, failed: state === 'failed' }];
}

function inTransaction(request) {
  return once(pool, request, async (tx) => {
    const [record] = (await tx.query(RECORD, [request.scope, request.key])).rows;
    const [state, response] = await ask(record, '-');
    if (state !== 'failed') await tx.query(EFFECT, [request.key, record.token]);
    if (state === 'thrown') throw new Thrown();
    return response;
  });
}

function outside(request) {
  return onceExternal(pool, request, async (attempt) => {
    const { rows } = await pool.query(RECORD, [request.scope, request.key]).catch((cause) => {
      throw new ConnectionError('could not read the record', { cause });
    });
    // Only the owner can do this, so the record just read was this attempt's.
    await attempt.saveCheckpoint(attempt.attempt);
    const [state, response] = await ask(rows[0], attempt.derivedKey);
    if (state === 'thrown') throw new Thrown();
    if (state === 'released') attempt.release();
    return response;
  });
}

function describe(error) {
  if (error instanceof Thrown) return 'thrown';
  if (error instanceof ConnectionError || error instanceof OutcomeUnknownError) return 'lost';
  const { severity, code } = error.cause ?? error;
  if (!severity) throw error;
  return code;
}

for (;;) {
  const [kind, scope, key, ...numbers] = await hear();
  const [number, ttlMs, leaseMs, waitMs, takeover] = numbers.map(Number);
  const request = { scope, key, payload: { request: number }, subject: number, ttlMs, waitMs };
  try {
    const { outcome, failed, status, body, result } = await (kind === 'once'
      ? inTransaction(request)
      : outside({ ...request, leaseMs, takeover: takeover === 1 }));
    console.log([outcome, failed ? 'failed' : 'completed', status, `\\x${body.toString('hex')}`, result?.by].join(' '));
  } catch (error) {
    console.log(describe(error));
  }
}
