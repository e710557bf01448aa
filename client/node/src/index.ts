export type { Answer, Outcome, OutcomeEvent, OutcomeHook, Response } from './answer';
export type { Database, OrmTransaction } from './database';
export {
  ConnectionError, IdempotencyError, InvalidArgumentError, LeaseLostError, MismatchError, NotInstalledError,
  OutcomeUnknownError, TooLargeError, TransactionEndedError, TransactionStateError, UnfinishedError, UpdateRequiredError,
} from './errors';
export { type ExternalRequest, onceExternal } from './external';
export { type BatchRequest, firstTime, firstTimeBatch, type FirstTimeRequest, type Message } from './first-time';
export type { QueryFunction } from './foreign';
export type { Idempotency, MiddlewareOptions } from './http/options';
export { install, type Installation, type InstallOptions } from './install';
export type { Attempt } from './lease';
export { once, type OnceRequest } from './once';
export { purge, type PurgeOptions, type PurgingOptions, startPurging } from './purge';
export { type DoubtfulKey, reconcile, type Reconciled, type ReconcileOptions } from './reconcile';
export { inspect, type KeyRecord } from './records';
export { run, type RunRequest } from './run';
export type { Transaction } from './transaction';
export type { Isolation } from './unit';
