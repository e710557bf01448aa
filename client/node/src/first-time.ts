// For consumers of queues and webhooks, which have no response to store.
import { notify } from './answer';
import type { Database } from './database';
import { InvalidArgumentError, MismatchError, TransactionStateError, UnfinishedError } from './errors';
import { type Call, type Row, select } from './link';
import { Claim, type Request, withFingerprint } from './request';
import type { Transaction } from './transaction';
import { inUnit, TRANSACTION_OPTIONS, type TransactionOptions, type Unit } from './unit';
import { array, callable, duration, id, type Id, members, type Payload, payloadJsonb, text } from './values';

export interface FirstTimeRequest extends Omit<Request, 'subject'>, TransactionOptions {}

/** It may have other members of yours. */
export interface Message {
  key: Id;
  payload?: Payload;
}

export interface BatchRequest<M extends Message> extends Omit<FirstTimeRequest, 'key' | 'payload'> {
  messages: readonly M[];
}

const DEFAULT_WAIT = '5 s';
const SHARED_OPTIONS = ['scope', 'operation', 'ttlMs', 'waitMs', 'onOutcome', ...TRANSACTION_OPTIONS];

const checkRequest = members('the request', ['key', 'payload', ...SHARED_OPTIONS]);
const checkBatch = members('the request', ['messages', ...SHARED_OPTIONS]);

const firstTimeCall = withFingerprint((fingerprint) =>
  select(['first::integer'], `idempotency.first_time($1, $2, ${fingerprint}, $3, $4, $5) first`));

const BATCH = select(['ordinal'], `idempotency.first_time_batch($1, $2, ARRAY(
    SELECT CASE WHEN payload IS NOT NULL THEN idempotency.fingerprint(payload) END
      FROM pg_catalog.unnest($3::jsonb[]) WITH ORDINALITY AS p (payload, n) ORDER BY n), $4, $5, $6) ORDER BY ordinal`);

/** Consumes keys, and does the work for those that `pick` finds new, in one transaction. */
async function consume<T>(unit: Unit, call: Call, pick: (rows: Row[]) => T[], work?: (tx: Transaction, fresh: T[]) => unknown): Promise<T[]> {
  if (!work) {
    // The key would be committed before the work was done, and a crash would lose the message.
    if (!unit.joined) throw new TransactionStateError('pass the work as a function, or else a transaction in which you will do it');
    return pick(await unit.only(call));
  }
  const fresh = pick(await unit.begin([call]));
  if (fresh.length > 0) await unit.perform((tx) => work(tx, fresh));
  await unit.commit();
  return fresh;
}

/**
 * Says whether the key is new, and if so runs `work` in one transaction with it.
 * Without `work`, `db` must be the open transaction in which you do the work.
 */
export async function firstTime(db: Database, request: FirstTimeRequest, work?: (tx: Transaction) => unknown): Promise<boolean> {
  checkRequest(request);
  if (work !== undefined) callable('work', work);
  const claim = new Claim(request);
  const values = [claim.scope, claim.key, claim.operation, claim.ttl, claim.wait ?? DEFAULT_WAIT];

  try {
    const fresh = await inUnit(db, request, (unit) => consume(
      unit,
      firstTimeCall(values, claim.fingerprint),
      (rows) => rows.filter(([first]) => first === '1'),
      work && ((tx) => work(tx))));
    claim.report(fresh.length > 0 ? 'acquired' : 'replay');
    return fresh.length > 0;
  } catch (error) {
    if (error instanceof MismatchError) claim.report('mismatch');
    if (error instanceof UnfinishedError) claim.report('in_progress');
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
    scope, array(keys), array(messages.map(({ payload }) => payloadJsonb(payload))), operation,
    duration('ttlMs', request.ttlMs), duration('waitMs', request.waitMs) ?? DEFAULT_WAIT,
  ]];
  const at = (positions: number[]) => positions.flatMap((position) => messages.slice(position, position + 1));

  const positions = await inUnit(db, request, (unit) => consume(
    unit, call, (rows) => rows.map(([ordinal]) => Number(ordinal) - 1), work && ((tx, fresh) => work(tx, at(fresh)))));
  if (onOutcome) {
    const fresh = new Set(positions);
    keys.forEach((key, i) => {
      notify(onOutcome, { scope, key, operation, outcome: fresh.has(i) ? 'acquired' : 'replay' });
    });
  }
  return at(positions);
}
