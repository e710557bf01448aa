import { type Answer, ANSWER_COLUMNS, answerFromRow } from './answer';
import type { Database } from './database';
import { type Call, select } from './link';
import { Claim, type Request, REQUEST_OPTIONS } from './request';
import { replayOr } from './storm';
import { inUnit, TRANSACTION_OPTIONS, type TransactionOptions } from './unit';
import { members, text } from './values';

export interface RunRequest extends Request, TransactionOptions {}

const RUN = select(ANSWER_COLUMNS, 'idempotency.run($1, $2, $3, $4, $5, $6, $7, $8)');

const checkRequest = members('the request', [...REQUEST_OPTIONS, ...TRANSACTION_OPTIONS]);

/**
 * `once` in one round trip.  `work` names an SQL function `(jsonb) RETURNS jsonb`,
 * which is given the payload, and whose value is the answer's `result`.
 */
export async function run<Result = unknown>(db: Database, request: RunRequest, work: string): Promise<Answer<Result>> {
  checkRequest(request);
  const claim = new Claim(request);
  const { scope, key, operation, ttl, wait, subject, payload } = claim;
  const call: Call = [RUN, [scope, key, payload, text('work', work), operation, ttl, wait, subject]];

  const answer = await replayOr<Result>(db, claim, request, async () => {
    const [row = []] = await inUnit(db, request, (unit) => unit.only(call));
    return answerFromRow(row);
  });
  claim.report(answer.outcome);
  return answer;
}
