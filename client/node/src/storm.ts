// Retries come in storms, as when a queue delivers its backlog again.  While a
// pool's calls are all replays, those that arrive together share one statement.
import type { Pool } from 'pg';
import { type Answer, ANSWER_COLUMNS, answerFromRow } from './answer';
import { type Database, isPool } from './database';
import { type Row, select } from './link';
import type { Claim } from './request';
import { inUnit, type TransactionOptions } from './unit';

/** After so many replays in a row, the next call is expected to be another. */
const STREAK = 8;
const MAX_CALLS = 32;
const MAX_PAYLOAD_LENGTH = 16_384;

// Each request is [scope, key, operation, payload].  Only claim counts a replay in the server's statistics.
// A key that expires between the two calls is acquired, which is why the statement is rolled back.
const REPLAYS = select([...ANSWER_COLUMNS, 'n'], `(
  SELECT n, r ->> 0 AS scope, r ->> 1 AS key, r ->> 2 AS operation, fingerprint
    FROM pg_catalog.jsonb_array_elements($1) WITH ORDINALITY AS requests (r, n),
         LATERAL (SELECT CASE WHEN r -> 3 IS NOT NULL THEN idempotency.fingerprint(r -> 3) END AS fingerprint OFFSET 0) f,
         idempotency.verify(r ->> 0, r ->> 1, fingerprint, r ->> 2)
   WHERE outcome = 'replay' OFFSET 0) finished, idempotency.claim(scope, key, fingerprint, operation)`);

interface Waiter {
  request: string;
  resolve(row: Row | undefined): void;
}

interface Storm {
  replays: number;
  /** The calls that the next statement will take. */
  waiters: Waiter[] | undefined;
}

const storms = new WeakMap<Pool, Storm>();

async function lookUp(pool: Pool, waiters: Waiter[]): Promise<void> {
  const requests = `[${waiters.map(({ request }) => request).join()}]`;
  // After an error each call goes its usual way, and meets the error there if it is its own.
  const rows = await inUnit(pool, {}, (unit) => unit.rehearse([REPLAYS, [requests]])).catch(() => []);
  for (const row of rows) {
    if (row[0] === 'replay') waiters[Number(row.at(-1)) - 1]?.resolve(row);
  }
  for (const waiter of waiters) waiter.resolve(undefined);
}

function findReplay(pool: Pool, storm: Storm, { scope, key, operation, payload }: Claim): Promise<Row | undefined> {
  if (!storm.waiters || storm.waiters.length === MAX_CALLS) {
    const waiters = (storm.waiters = []);
    setImmediate(() => {
      if (storm.waiters === waiters) storm.waiters = undefined;
      void lookUp(pool, waiters);
    });
  }
  const request = `${JSON.stringify([scope, key, operation]).slice(0, -1)}${payload === null ? '' : `,${payload}`}]`;
  return new Promise((resolve) => storm.waiters?.push({ request, resolve }));
}

/** The answer that `usual` would give, which is called unless a storm's statement has found a replay. */
export async function replayOr<Result>(
  db: Database, claim: Claim, options: TransactionOptions, usual: () => Promise<Answer<Result>>,
): Promise<Answer<Result>> {
  if (!isPool(db) || options.poolTimeoutMs !== undefined || (claim.payload?.length ?? 0) > MAX_PAYLOAD_LENGTH) return usual();
  let storm = storms.get(db);
  if (!storm) storms.set(db, (storm = { replays: 0, waiters: undefined }));

  if (storm.replays >= STREAK) {
    const row = await findReplay(db, storm, claim);
    if (row) return answerFromRow(row);
    storm.replays = 0;
  }
  const answer = await usual();
  storm.replays = answer.outcome === 'replay' ? storm.replays + 1 : 0;
  return answer;
}
