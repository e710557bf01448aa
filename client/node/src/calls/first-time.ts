// For consumers of queues and webhooks, which have no response to store.
import type { Database } from '../db/borrow';
import type { Transaction } from '../db/client';
import { type Call, type Row, select } from '../db/statement';
import { transact, TRANSACTION_OPTIONS, type TransactionOptions } from '../db/transaction';
import { InvalidArgumentError, MismatchError, notify, TransactionStateError, UnfinishedError } from '../errors';
import { array, callable, duration, id, type Id, members, type Payload, payloadJsonb, text } from '../values';
import { purgeSoon } from './purge';
import { fingerprint, ignored, parseRequest, type Request } from './request';

export interface FirstTimeRequest extends Omit<Request, 'subject'>, TransactionOptions {}

/** It may have other members of yours. */
export interface Message {
  key: Id;
  payload?: Payload;
}

export interface BatchRequest<M extends Message> extends Omit<FirstTimeRequest, 'key' | 'payload'> {
  messages: readonly M[];
}

export const DEFAULT_MESSAGE_WAIT = '5 s';

const SHARED_OPTIONS = ['scope', 'operation', 'ignore', 'ttlMs', 'waitMs', 'onOutcome', 'purge', ...TRANSACTION_OPTIONS];

const checkRequest = members('the request', ['key', 'payload', ...SHARED_OPTIONS]);
const checkBatch = members('the request', ['messages', ...SHARED_OPTIONS]);

const FIRST_TIME = select(['first::integer'],
  `idempotency.first_time($1::text, $2::text, ${fingerprint('$3', '$4')}, $5::text, $6::interval, $7::interval) first`);

const BATCH = select(['ordinal'], `idempotency.first_time_batch($1::text, $2::text[], ARRAY(
    SELECT ${fingerprint('payload', '$4')} FROM pg_catalog.unnest($3::jsonb[]) WITH ORDINALITY AS p (payload, n) ORDER BY n),
    $5::text, $6::interval, $7::interval)`);

/** Consumes keys, and does the work for those that `pick` finds new, in one transaction. */
function consume<T>(db: Database, options: Omit<FirstTimeRequest, 'key'>, call: Call, pick: (rows: Row[]) => T[], work?: (tx: Transaction, fresh: T[]) => unknown): Promise<T[]> {
  purgeSoon(db, options);
  return transact(db, options, async (transaction) => {
    if (!work) {
      // The key would be committed before the work was done, and a crash would lose the message.
      if (!transaction.joined) throw new TransactionStateError('pass the work as a function, or else a transaction in which you will do it');
      return pick(await transaction.commit([call]));
    }
    const fresh = pick(await transaction.begin([call]));
    if (fresh.length > 0) await transaction.perform((tx) => work(tx, fresh));
    await transaction.commit();
    return fresh;
  });
}

/**
 * Says whether the key is new, and if so runs `work` in one transaction with it.
 * Without `work`, `db` must be the open transaction in which you do the work.
 */
export async function firstTime(db: Database, request: FirstTimeRequest, work?: (tx: Transaction) => unknown): Promise<boolean> {
  checkRequest(request);
  if (work !== undefined) callable('work', work);
  const { scope, key, payload, ignore, operation, ttl, wait, report } = parseRequest(request);
  const call: Call = [FIRST_TIME, [scope, key, payload, ignore, operation, ttl, wait ?? DEFAULT_MESSAGE_WAIT]];

  try {
    const fresh = await consume(db, request, call, (rows) => rows.filter(([first]) => first === '1'), work && ((tx) => work(tx)));
    report(fresh.length > 0 ? 'acquired' : 'replay');
    return fresh.length > 0;
  } catch (error) {
    if (error instanceof MismatchError) report('mismatch');
    if (error instanceof UnfinishedError) report('in_progress');
    throw error;
  }
}

/** `firstTime` for many messages.  Those that are new, each once and in order, are given to `work` and returned. */
export async function firstTimeBatch<M extends Message>(db: Database, request: BatchRequest<M>, work?: (tx: Transaction, fresh: M[]) => unknown): Promise<M[]> {
  checkBatch(request);
  if (work !== undefined) callable('work', work);
  const { messages, onOutcome } = request;
  if (!(messages instanceof Array)) throw new InvalidArgumentError('messages must be an array of objects, each with a key');

  const scope = id('scope', request.scope);
  const operation = text('operation', request.operation ?? '');
  const keys = messages.map((message: M | null) => id("each message's key", message?.key));
  const call: Call = [BATCH, [
    scope, array(keys), array(messages.map(({ payload }) => payloadJsonb(payload))), ignored(request.ignore), operation,
    duration('ttlMs', request.ttlMs), duration('waitMs', request.waitMs) ?? DEFAULT_MESSAGE_WAIT,
  ]];
  const at = (positions: number[]) => positions.flatMap((position) => messages.slice(position, position + 1));

  const positions = await consume(db, request, call, (rows) => rows.map(([ordinal]) => Number(ordinal) - 1), work && ((tx, fresh) => work(tx, at(fresh))));
  if (onOutcome) {
    const fresh = new Set(positions);
    keys.forEach((key, i) => {
      notify(onOutcome, { scope, key, operation, outcome: fresh.has(i) ? 'acquired' : 'replay' });
    });
  }
  return at(positions);
}
