import { randomUUID } from 'node:crypto';
import { type Answer, ANSWER_COLUMNS, answerFromRow, answerFromStored, toStored } from './answer';
import { autocommit } from './autocommit';
import { type Database, isPool } from './database';
import { OutcomeUnknownError } from './errors';
import { type Attempt, isDisconnection, Lease, leaseColumns } from './lease';
import { select } from './link';
import type { Returned } from './once';
import { Claim, type Request, REQUEST_OPTIONS, withFingerprint } from './request';
import { callable, duration, members } from './values';

export interface LeaseOptions {
  /** How long after its last renewal the work is presumed dead.  By default as the server's policy says. */
  leaseMs?: number;
  /** How long to wait for a connection from a pool.  By default as long as the pool does. */
  poolTimeoutMs?: number;
}

export interface ExternalRequest extends Request, LeaseOptions {
  /** Lets a retry run the work again once the lease has run out.  Only for a service that honours the derived key. */
  takeover?: boolean;
}

const checkRequest = members('the request', [...REQUEST_OPTIONS, 'leaseMs', 'takeover', 'poolTimeoutMs']);

const claimCall = withFingerprint((fingerprint) => select(
  [...ANSWER_COLUMNS, ...leaseColumns('$1', '$2')],
  `idempotency.claim($1, $2, ${fingerprint}, $3, $4, $5, $6, $7, $8, $9)`));

/**
 * Commits a claim, and returns its lease, or else the answer.
 *
 * @internal
 */
export async function acquireLease<Result>(db: Database, claim: Claim, options: Pick<ExternalRequest, keyof LeaseOptions | 'takeover'>): Promise<Lease | Answer<Result>> {
  const { scope, key, operation, ttl, wait, subject } = claim;
  const { leaseMs, poolTimeoutMs } = options;
  const values = [scope, key, operation, ttl, duration('leaseMs', leaseMs), wait, String(options.takeover === true), subject, randomUUID()];
  const send = () => autocommit(db, claimCall(values, claim.fingerprint), poolTimeoutMs);

  // With a token of our own, a claim whose reply was lost can be sent again, and leaves no key in doubt.
  const [row = []] = await send().catch((first: unknown) => {
    if (!(first instanceof OutcomeUnknownError && isPool(db))) throw first;
    return send().catch((second: unknown) => {
      throw isDisconnection(second) ? first : second;
    });
  });
  return row[0] === 'acquired' ? new Lease(db, scope, key, leaseMs, row.slice(ANSWER_COLUMNS.length)) : answerFromRow(row);
}

/**
 * Runs `work`, whose effects are outside the database, unless the key has been
 * used.  If `work` throws, the key is in doubt once its lease has run out.
 */
export async function onceExternal<Result = unknown>(db: Database, request: ExternalRequest, work: (attempt: Attempt) => Returned<Result>): Promise<Answer<Result>> {
  checkRequest(request);
  callable('work', work);
  const claim = new Claim(request);

  const lease = await acquireLease<Result>(db, claim, request);
  if (!(lease instanceof Lease)) {
    claim.report(lease.outcome);
    return lease;
  }
  const response = toStored(await lease.during(work));
  if (!lease.released) await lease.finish(response);
  claim.report('acquired');
  return answerFromStored(response);
}
