// Work whose effects are outside the database.
import { randomUUID } from 'node:crypto';
import type { Database } from '../db/borrow';
import { type Row, select, type Statement } from '../db/statement';
import { autocommit, type TransactionOptions } from '../db/transaction';
import { MismatchError, UnfinishedError } from '../errors';
import { callable, duration, members } from '../values';
import { type Answer, ANSWER_COLUMNS, answerFromRow, answerFromStored, finishCall, type Response, type Returned, toStored } from './answer';
import { DEFAULT_MESSAGE_WAIT } from './first-time';
import { type Attempt, commitClaim, Lease } from './lease';
import { purgeSoon } from './purge';
import { type Claim, fingerprint, parseRequest, type Request, REQUEST_OPTIONS } from './request';

/** `isolation` is for the transaction of `begin()`. */
export interface LeaseOptions extends Omit<TransactionOptions, 'retries'> {
  /** How long after its last renewal the work is presumed dead.  By default as the server's policy says. */
  leaseMs?: number;
}

export interface ExternalRequest extends Request, LeaseOptions {
  /** Lets a retry run the work again once the lease has run out.  Only for a service that honours the derived key. */
  takeover?: boolean;
}

const claimWith = (ttl: string) => select(
  [...ANSWER_COLUMNS, 'token', 'attempt', 'checkpoint', 'idempotency.derive_key($1::text, $2::text)', 'EXTRACT(epoch FROM $7::interval)'],
  `idempotency.claim($1::text, $2::text, ${fingerprint('$3', '$4')}, operation => $5::text, ttl => ${ttl},
    lease => $7::interval, wait => $8::interval, takeover => $9::boolean, subject => $10::text, token => $11::uuid)`);

const CLAIM = claimWith('$6::interval');
const CLAIM_MESSAGE = claimWith('coalesce($6::interval, idempotency.message_ttl($5::text))');
const AS_JSONB = select(['$1::jsonb']);

const checkRequest = members('the request', [...REQUEST_OPTIONS, 'leaseMs', 'takeover', 'isolation', 'poolTimeoutMs']);

/** Commits a claim, and returns its lease, or else its row. */
async function acquire(db: Database, statement: Statement, claim: Claim, request: ExternalRequest): Promise<Lease | Row> {
  const { scope, key, payload, ignore, operation, ttl, wait, subject } = claim;
  const values = [scope, key, payload, ignore, operation, ttl, duration('leaseMs', request.leaseMs), wait, String(request.takeover === true), subject, randomUUID()];
  purgeSoon(db, request);
  const row = await commitClaim(db, [[statement, values]], request.poolTimeoutMs);
  return row[0] === 'acquired' ? new Lease(db, request, scope, key, row.slice(ANSWER_COLUMNS.length)) : row;
}

/**
 * Runs `work`, whose effects are outside the database, unless the key has been
 * used.  If `work` throws, the key is in doubt once its lease has run out.
 */
export async function onceExternal<Result = unknown>(db: Database, request: ExternalRequest, work: (attempt: Attempt) => Returned<Response<Result>>): Promise<Answer<Result>> {
  checkRequest(request);
  callable('work', work);
  const claim = parseRequest(request);
  const lease = await acquire(db, CLAIM, claim, request);

  let answer;
  if (lease instanceof Lease) {
    const response = await lease.during(async (attempt) => toStored(await work(attempt)));
    const row = lease.released ? [response.result] : await lease.store(finishCall(claim.scope, claim.key, lease.token, response), true);
    answer = answerFromStored<Result>(response, row ?? (await autocommit(db, [[AS_JSONB, [response.result]]], { apart: 'urgent' }))[0]);
  } else {
    answer = answerFromRow<Result>(lease);
  }
  claim.report(answer.outcome);
  return answer;
}

/**
 * `firstTime` for work outside the database.  It says whether `work` ran, and
 * throws if the message must not be acknowledged.
 */
export async function firstTimeExternal(db: Database, request: ExternalRequest, work: (attempt: Attempt) => unknown): Promise<boolean> {
  checkRequest(request);
  callable('work', work);
  const claim = parseRequest(request);
  const lease = await acquire(db, CLAIM_MESSAGE, { ...claim, wait: claim.wait ?? DEFAULT_MESSAGE_WAIT }, request);

  if (lease instanceof Lease) {
    await lease.during(async (attempt) => {
      try {
        await work(attempt);
      } catch (error) {
        // The queue's next try then need not wait for the lease.
        if (request.takeover === true) attempt.release();
        throw error;
      }
    });
    if (lease.released) throw new UnfinishedError('the work released its key, so the message is still to be handled');
    await lease.store(finishCall(claim.scope, claim.key, lease.token, toStored(undefined)), true);
    claim.report('acquired');
    return true;
  }
  const { outcome } = answerFromRow(lease);
  claim.report(outcome);
  if (outcome === 'mismatch') throw new MismatchError('the key was used with another payload or operation');
  if (lease[1] !== 'completed' && lease[1] !== 'failed') throw new UnfinishedError(`the key's work has not finished (${outcome})`);
  return false;
}
