export type { OrmTransaction, QueryFunction } from './adapters/orms';
export type { Answer, Outcome, OutcomeEvent, OutcomeHook, Response } from './calls/answer';
export { type ExternalRequest, firstTimeExternal, onceExternal } from './calls/external';
export { type BatchRequest, firstTime, firstTimeBatch, type FirstTimeRequest, type Message } from './calls/first-time';
export { install, type Installation, type InstallOptions } from './calls/install';
export type { Attempt } from './calls/lease';
export { once, type OnceRequest, run, type RunRequest } from './calls/once';
export { purge, type PurgeOptions, type PurgingOptions, startPurging } from './calls/purge';
export { type DoubtfulKey, reconcile, type Reconciled, type ReconcileOptions, type Settlement } from './calls/reconcile';
export { eraseScope, forget, inspect, type KeyRecord, listKeys, type ListOptions } from './calls/records';
export type { Database } from './db/borrow';
export type { Transaction } from './db/client';
export { currentIdempotency, outside } from './db/context';
export type { Isolation } from './db/transaction';
export {
  ConnectionError, IdempotencyError, InvalidArgumentError, LeaseLostError, MismatchError, NotInstalledError,
  OutcomeUnknownError, TooLargeError, TransactionEndedError, TransactionStateError, UnfinishedError, UpdateRequiredError,
} from './errors';
export type { Idempotency } from './http/idempotency';
export type { HttpOutcome, MiddlewareOptions } from './http/options';
