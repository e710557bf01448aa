/** The base of this package's errors.  An error of your own SQL stays the driver's. */
export class IdempotencyError extends Error {
  constructor(message: string, options?: ErrorOptions) {
    super(message, options);
    this.name = new.target.name;
  }
}

/** An argument is missing or malformed. */
export class InvalidArgumentError extends IdempotencyError {}

/** A key, response or checkpoint is larger than the server stores. */
export class TooLargeError extends IdempotencyError {}

/** There was no connection, or it was lost or timed out.  The call committed nothing. */
export class ConnectionError extends IdempotencyError {}

/** The call may have taken effect.  Repeat it with the same key, and do not report a failure. */
export class OutcomeUnknownError extends IdempotencyError {}

/** The work ended or aborted the transaction that holds its key. */
export class TransactionEndedError extends IdempotencyError {}

/** The connection cannot serve this call as it is: it is busy, finished with, or in the wrong kind of transaction. */
export class TransactionStateError extends IdempotencyError {}

/** Somebody else has taken the key over, or settled it. */
export class LeaseLostError extends IdempotencyError {}

/** `firstTime` found the key running or in doubt.  Do not acknowledge the message. */
export class UnfinishedError extends IdempotencyError {}

/** `firstTime` found the key with another payload or operation. */
export class MismatchError extends IdempotencyError {}

/** The database has no pg_idempotency. */
export class NotInstalledError extends IdempotencyError {}

/** The database has a release that lacks this call. */
export class UpdateRequiredError extends IdempotencyError {}

/** The SQLSTATE of an error that the server sent. */
export function sqlstate(error: unknown): string | undefined {
  return error instanceof Error && 'severity' in error && 'code' in error ? String(error.code) : undefined;
}

/** Whether the transaction only lost a race, and may succeed if it is run again. */
export function isConflict(error: unknown): boolean {
  const code = sqlstate(error);
  return code === '40001' || code === '40P01';
}

const BY_SQLSTATE: Record<string, typeof IdempotencyError | undefined> = {
  ID001: LeaseLostError,
  ID002: LeaseLostError,
  ID003: UnfinishedError,
  ID004: MismatchError,
  22003: InvalidArgumentError,
  22004: InvalidArgumentError,
  22021: InvalidArgumentError,
  22023: InvalidArgumentError,
  54000: TooLargeError,
  54001: TooLargeError,
};

/** The innermost context of an error that is not from a trigger, or from the work of `run`. */
const OUR_CONTEXT = /^.*(?:\bidempotency\.|\bparameter \$)/;

/** Gives its type to an error that one of our own statements met. */
export function translate(error: unknown): unknown {
  const code = sqlstate(error);
  if (code === undefined) return error;

  const { message, where } = error as Error & { where?: string };
  const options = { cause: error };
  if (code === '3F000' && !where && /\bidempotency\b/.test(message)) {
    return new NotInstalledError('pg_idempotency is not installed in this database: call install(pool)', options);
  }
  if (code === '42883' && !where && /\bidempotency\./.test(message)) {
    return new UpdateRequiredError('this call needs pg_idempotency 1.1: call install(pool, { update: true })', options);
  }
  const Type = BY_SQLSTATE[code];
  return Type && (!where || code.startsWith('ID') || OUR_CONTEXT.test(where)) ? new Type(message, options) : error;
}

export function warn(message: string): void {
  process.emitWarning(message, 'IdempotencyWarning');
}
