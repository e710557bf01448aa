// Work that is all in the database.
import type { Database } from '../db/borrow';
import type { Transaction } from '../db/client';
import { type Call, select, type Statement } from '../db/statement';
import { transact, TRANSACTION_OPTIONS, type TransactionOptions } from '../db/transaction';
import { serverError, translate } from '../errors';
import { callable, members, text } from '../values';
import { type Answer, ANSWER_COLUMNS, answerFromRow, answerFromStored, finishCall, type Response, type Returned, toStored } from './answer';
import { purgeSoon } from './purge';
import { fingerprint, parseRequest, type Request, REQUEST_OPTIONS } from './request';

export interface OnceRequest extends Request, TransactionOptions {}

export type RunRequest = Omit<OnceRequest, 'ignore'>;

const CLAIM = select([...ANSWER_COLUMNS, 'token'], `idempotency.claim($1::text, $2::text, ${fingerprint('$3', '$4')},
  operation => $5::text, ttl => $6::interval, wait => $7::interval, subject => $8::text)`);

const RUN: Statement = {
  ...select(ANSWER_COLUMNS, `idempotency.run($1::text, $2::text, $3::jsonb, $4::text,
    operation => $5::text, ttl => $6::interval, wait => $7::interval, subject => $8::text)`),
  // Any other may be an error of the work, which stays the driver's.
  translate: (error) => (serverError(error)?.position ? translate(error) : error),
};

const checkOnce = members('the request', [...REQUEST_OPTIONS, ...TRANSACTION_OPTIONS]);
const checkRun = members('the request', [...REQUEST_OPTIONS, ...TRANSACTION_OPTIONS].filter((name) => name !== 'ignore'));

/**
 * Runs `work` unless the key has been used, in one transaction with the key
 * and the response.  If `work` throws, nothing is kept, and the key is free.
 */
export async function once<Result = unknown>(db: Database, request: OnceRequest, work: (tx: Transaction) => Returned<Response<Result>>): Promise<Answer<Result>> {
  checkOnce(request);
  callable('work', work);
  const { scope, key, payload, ignore, operation, ttl, wait, subject, report } = parseRequest(request);
  purgeSoon(db, request);

  const answer = await transact(db, request, async (transaction) => {
    const [row = []] = await transaction.begin([[CLAIM, [scope, key, payload, ignore, operation, ttl, wait, subject]]]);
    if (row[0] !== 'acquired') {
      transaction.leave();
      return answerFromRow<Result>(row);
    }
    const response = toStored(await transaction.perform(work));
    const [stored] = await transaction.commit([finishCall(scope, key, String(row.at(-1)), response)]);
    return answerFromStored<Result>(response, stored);
  });
  report(answer.outcome);
  return answer;
}

/**
 * `once` in one round trip.  `work` names an SQL function `(jsonb) RETURNS jsonb`,
 * which is given the payload, and whose value is the answer's `result`.
 */
export async function run<Result = unknown>(db: Database, request: RunRequest, work: string): Promise<Answer<Result>> {
  checkRun(request);
  const { scope, key, payload, operation, ttl, wait, subject, report } = parseRequest(request);
  const call: Call = [RUN, [scope, key, payload, text('work', work), operation, ttl, wait, subject]];
  purgeSoon(db, request);

  const [row = []] = await transact(db, request, (transaction) => transaction.commit([call]));
  const answer = answerFromRow<Result>(row);
  report(answer.outcome);
  return answer;
}
