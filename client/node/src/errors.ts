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

/** The database has an older release than this package needs. */
export class UpdateRequiredError extends IdempotencyError {}

interface ServerError extends Error {
  code: string;
  position?: string;
}

/** How many causes deep an ORM may have put the driver's error. */
const MAX_WRAPPERS = 5;

/** The error that the server sent, which may be the cause of ours or of an ORM's. */
export function serverError(error: unknown, depth = MAX_WRAPPERS): ServerError | undefined {
  if (!(error instanceof Error) || error instanceof ConnectionError || error instanceof OutcomeUnknownError || depth === 0) return undefined;
  return 'severity' in error && 'code' in error ? (error as ServerError) : serverError(error.cause, depth - 1);
}

export function sqlstate(error: unknown): string | undefined {
  return serverError(error)?.code;
}

/** Whether the transaction only lost a race, and may succeed if it is run again. */
export function isConflict(error: unknown): boolean {
  return ['40001', '40P01'].includes(sqlstate(error) ?? '');
}

export function isDisconnection(error: unknown): boolean {
  return error instanceof ConnectionError || error instanceof OutcomeUnknownError;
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

/** Gives its type to an error that one of our own statements met. */
export function translate(error: unknown): unknown {
  const { code = '', message, position } = serverError(error) ?? {};
  const options = { cause: error };

  // Only an error in the statement's own text has a position.
  if (code === '3F000' && position) return new NotInstalledError('pg_idempotency is not installed in this database: call install(pool)', options);
  if (code === '42883' && position) {
    return new UpdateRequiredError('the database has an older pg_idempotency than this package needs: call install(pool, { update: true })', options);
  }
  const Type = BY_SQLSTATE[code];
  return Type ? new Type(String(message), options) : error;
}

/** Throws an error that was met beside the key's transaction. */
export function explainLockTimeout(error: unknown): never {
  if (sqlstate(error) !== '55P03') throw error;
  throw new TransactionStateError(
    "a statement outside the key's transaction waited too long for a lock, probably one that this transaction holds: do not touch the same rows in both", { cause: error });
}

export function warn(message: string): void {
  process.emitWarning(message, 'IdempotencyWarning');
}

function warnOfHook(error: unknown): void {
  warn(`a hook failed: ${String(error)}`);
}

/** Calls a hook.  What has been committed stands, whatever the hook does. */
export function notify<Args extends unknown[]>(hook: ((...args: Args) => unknown) | undefined, ...args: Args): void {
  try {
    const result = hook?.(...args);
    if (result instanceof Promise) result.catch(warnOfHook);
  } catch (error) {
    warnOfHook(error);
  }
}
