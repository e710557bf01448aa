// RFC 9457 bodies, for the problems that http_begin is not there to give.

const TITLES = {
  409: 'Conflict',
  410: 'Gone',
  413: 'Content Too Large',
  422: 'Unprocessable Content',
  500: 'Internal Server Error',
  503: 'Service Unavailable',
};

const PROBLEMS = {
  // The middleware's own.
  body_too_large: [413, "The request's body is larger than this operation allows."],
  response_too_large: [500, 'The response was too large to store, so the request was undone.'],
  internal_error: [500, 'The request could not be processed. It is safe to send it again with the same Idempotency-Key.'],
  try_again: [503, 'The request could not be finished. Send it again with the same Idempotency-Key.'],
  outcome_unknown: [503, 'The request may have taken effect. Send it again with the same Idempotency-Key.'],
  // The answers of `once`, `onceExternal` and `run`.
  in_progress: [409, 'A request with this Idempotency-Key is still running. Send it again later.'],
  in_doubt: [409, 'A request with this Idempotency-Key was interrupted, and its outcome is not known yet. Do not send it with a new key.'],
  erased: [410, 'This Idempotency-Key was used, and its response has been erased.'],
  mismatch: [422, 'This Idempotency-Key was used for a different request.'],
} as const;

export type ProblemCode = keyof typeof PROBLEMS;

export function problem(code: ProblemCode, type = 'about:blank'): { status: number; body: Buffer } {
  const [status, detail] = PROBLEMS[code];
  return { status, body: Buffer.from(JSON.stringify({ type, title: TITLES[status], status, code, detail })) };
}

/** Thrown to answer a request with a problem.  A cause is for the application's log. */
export class Refusal extends Error {
  constructor(readonly code: ProblemCode, options?: ErrorOptions) {
    super(PROBLEMS[code][1], options);
  }
}
