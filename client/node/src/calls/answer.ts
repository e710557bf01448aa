import { type Call, type Row, select } from '../db/statement';
import { IdempotencyError, InvalidArgumentError } from '../errors';
import { problem } from '../http/problems';
import { bytes, jsonb, members, parseJson } from '../values';

export type Outcome = 'acquired' | 'replay' | 'in_progress' | 'in_doubt' | 'mismatch' | 'erased';

/** What the work returns, to be replayed. */
export interface Response<Result = unknown> {
  status?: number;
  body?: string | Uint8Array;
  /** Any value that JSON can hold. */
  result?: Result;
  /** Stores it as a final error, not as a success. */
  failed?: boolean;
}

// eslint-disable-next-line @typescript-eslint/no-invalid-void-type -- work may have no return statement
export type Returned<Value> = Value | void | PromiseLike<Value | void>;

export interface Answer<Result = unknown> {
  /** `acquired` if the work ran in this call, and `replay` if it had run before.  Otherwise there is no response. */
  outcome: Outcome;
  /** The response's status, or 200 if it had none.  Without a response: 409, 410 or 422. */
  status: number;
  /** The response's body.  Without a response: an RFC 9457 problem. */
  body: Buffer;
  result: Result | undefined;
  /** Whether the response is a final error. */
  failed: boolean;
  /** For `in_progress`: what is left of the other attempt's lease. */
  retryAfterMs?: number;
}

export interface OutcomeEvent<Found = Outcome> {
  scope: string;
  key: string;
  operation: string;
  outcome: Found;
}

export type OutcomeHook = (event: OutcomeEvent) => unknown;

/** A response as the server takes it. */
export interface Stored {
  result: string | null;
  status: number | null;
  body: Buffer | null;
  failed: boolean;
}

/** The columns of claim_result that make an answer. */
export const ANSWER_COLUMNS = [
  'outcome', 'state', 'status', "pg_catalog.encode(body, 'hex')", 'result', 'EXTRACT(epoch FROM retry_after)',
];

const EMPTY = Buffer.alloc(0);

const checkResponse = members("the work's response", ['status', 'body', 'result', 'failed']);

export function toStored(response: unknown): Stored {
  if (response != null) checkResponse(response);
  const { status = null, body, result, failed = false } = (response ?? {}) as Response;
  if (status !== null && (status | 0) !== status) throw new InvalidArgumentError('status must be an integer');
  return { result: jsonb('result', result), status, body: bytes('body', body), failed };
}

/** The row has the result as jsonb keeps it, with its members in another order. */
const finish = (name: string) => select(['$4::jsonb'], `idempotency.${name}($1::text, $2::text, $3::uuid, $4::jsonb, $5::integer, $6::bytea)`);
const COMPLETE = finish('complete');
const FAIL = finish('fail');

export function finishCall(scope: string, key: string, token: string, { result, status, body, failed }: Stored): Call {
  return [failed ? FAIL : COMPLETE, [scope, key, token, result, status === null ? null : String(status), body]];
}

/** The first answer is made from what was stored, so that a replay cannot differ from it. */
export function answerFromStored<Result>({ status, body, failed }: Stored, [result]: Row = []): Answer<Result> {
  return { outcome: 'acquired', status: status ?? 200, body: body ?? EMPTY, result: parseJson(result) as Result, failed };
}

export function answerFromRow<Result>([outcome, state, status, body, result, retryAfter]: Row): Answer<Result> {
  switch (outcome) {
    case 'acquired':
    case 'replay':
      return {
        outcome,
        status: Number(status ?? 200),
        body: body ? Buffer.from(body, 'hex') : EMPTY,
        result: parseJson(result) as Result,
        failed: state === 'failed',
      };
    case 'in_progress':
      return { outcome, ...problem(outcome), result: undefined, failed: false, retryAfterMs: Math.ceil(Number(retryAfter) * 1000) };
    case 'in_doubt':
    case 'mismatch':
    case 'erased':
      return { outcome, ...problem(outcome), result: undefined, failed: false };
    default:
      throw new IdempotencyError(`the server answered ${String(outcome)}, which this release does not know`);
  }
}
