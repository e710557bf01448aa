const EXPLANATIONS = {
  deadline: 'no answer came before the deadline',
  aborted: 'the call was aborted',
  in_doubt: 'the server does not know whether the request took effect',
  refused: 'a retry was refused, but an earlier attempt may have taken effect',
  mismatch: 'the server holds the key for another request',
  another_request: 'the intent holds the key of another request',
  expired: 'the key is so old that the server may have forgotten it',
  unsettled: 'done() would forget the key, so find out what happened and then pass force: true',
};

export type Reason = keyof typeof EXPLANATIONS;

export interface Details {
  /** The last response that arrived. */
  response?: Response | undefined;
  cause?: unknown;
}

abstract class KeyError extends Error {
  readonly response: Response | undefined;

  constructor(summary: string, readonly reason: Reason, readonly key: string, { response, ...options }: Details) {
    super(`${summary}: ${EXPLANATIONS[reason]} (idempotency key ${key})`, options);
    this.response = response;
  }
}

/** The request may have taken effect. Do not send it again with a new key. */
export class OutcomeUnknownError extends KeyError {
  override readonly name = 'OutcomeUnknownError';

  constructor(reason: Reason, key: string, details: Details = {}) {
    super('the outcome of the request is unknown', reason, key, details);
  }
}

/** An earlier request under this intent ran. A new action needs a new intent, or `done`. */
export class AlreadyRanError extends KeyError {
  override readonly name = 'AlreadyRanError';

  constructor(reason: Reason, key: string, details: Details = {}) {
    super('a request under this intent has already run', reason, key, details);
  }
}
