import { type Answer, ANSWER_COLUMNS, answerFromRow, answerFromStored, type Response, toStored } from './answer';
import type { Database } from './database';
import type { Call } from './link';
import { Claim, claimCall, finishCall, type Request, REQUEST_OPTIONS } from './request';
import { replayOr } from './storm';
import type { Transaction } from './transaction';
import { inUnit, TRANSACTION_OPTIONS, type TransactionOptions, type Unit } from './unit';
import { callable, members } from './values';

export interface OnceRequest extends Request, TransactionOptions {}

// eslint-disable-next-line @typescript-eslint/no-invalid-void-type -- work may have no return statement
export type Returned<Result> = Response<Result> | void | PromiseLike<Response<Result> | void>;

const checkRequest = members('the request', [...REQUEST_OPTIONS, ...TRANSACTION_OPTIONS]);

/**
 * Returns the token, with the unit open and `then` run, or else the answer,
 * with the unit ending.  Either takes one round trip.
 *
 * @internal
 */
export async function acquire<Result>(unit: Unit, claim: Claim, then: Call[] = []): Promise<string | Answer<Result>> {
  const [row = []] = await unit.begin([claimCall(claim), ...then]);
  if (row[0] === 'acquired') return String(row[ANSWER_COLUMNS.length]);
  unit.leave();
  return answerFromRow(row);
}

/**
 * Runs `work` unless the key has been used, in one transaction with the key
 * and the response.  If `work` throws, nothing is kept, and the key is free.
 */
export async function once<Result = unknown>(db: Database, request: OnceRequest, work: (tx: Transaction) => Returned<Result>): Promise<Answer<Result>> {
  checkRequest(request);
  callable('work', work);
  const claim = new Claim(request);

  const answer = await replayOr(db, claim, request, () => inUnit(db, request, async (unit) => {
    const token = await acquire<Result>(unit, claim);
    if (typeof token !== 'string') return token;

    const response = toStored(await unit.perform(work));
    await unit.commit([finishCall(claim.scope, claim.key, token, response)]);
    return answerFromStored<Result>(response);
  }));
  claim.report(answer.outcome);
  return answer;
}
