// A response, on its way to the database or to the caller.
import { type Call, select } from '../db/statement';
import type { Mode } from './idempotency';
import { problem, type ProblemCode } from './problems';

export interface Reply {
  status: number;
  /** Over those of outer middleware, with names in lower case.  One that is `undefined` is removed. */
  headers: Record<string, string | number | string[] | undefined>;
  body: Buffer;
  /** The body is only the beginning of one that is too large to store.  The adapter has the rest. */
  partial?: boolean;
  /** It is an error handler's, for a handler that threw. */
  thrown?: boolean;
}

interface Finish {
  scope: string;
  key: string;
  token: string;
  mode: Mode;
  override: string | null;
  started: boolean;
}

const HTTP_FINISH = select(
  ['idempotency.http_finish($1::text, $2::text, $3::uuid, $4::text, $5::integer, $6::jsonb, $7::bytea, $8::text, $9::boolean)']);

export function httpFinish({ scope, key, token, mode, override, started }: Finish, { status, headers, body }: Omit<Reply, 'body'> & { body: Buffer | null }): Call {
  const asText: Reply['headers'] = {};
  for (const [name, value] of Object.entries(headers)) {
    if (value !== undefined) asText[name] = Array.isArray(value) && value.length !== 1 ? value.map(String) : String(value);
  }
  return [HTTP_FINISH, [scope, key, token, mode, String(status), JSON.stringify(asText), body, override, String(started)]];
}

export function problemReply(code: ProblemCode, documentationUrl: string | undefined): Reply {
  const { status, body } = problem(code, documentationUrl);
  const headers: Reply['headers'] = { 'content-type': 'application/problem+json' };
  if (documentationUrl) headers.link = `<${documentationUrl}>; rel="describedby"`;
  if (status === 503) headers['retry-after'] = '1';
  return { status, headers, body };
}
