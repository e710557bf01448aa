// What support and operators ask of the records.
import type { Database } from '../db/borrow';
import { type Row, select } from '../db/statement';
import { transact } from '../db/transaction';
import { id, type Id, integer, members, optionalId, parseJson, text } from '../values';
import type { KeyId } from './request';

export interface KeyRecord {
  scope: string;
  key: string;
  operation: string;
  state: 'processing' | 'completed' | 'failed' | 'released';
  inDoubt: boolean;
  erased: boolean;
  attempt: number;
  subject: string | undefined;
  status: number | undefined;
  result: unknown;
  body: Buffer | undefined;
  checkpoint: unknown;
  createdAt: Date;
  leaseUntil: Date | undefined;
  expiresAt: Date | undefined;
}

export interface ListOptions {
  scope: Id;
  /** Lists only the keys of this subject. */
  subject?: Id;
  /** The last key of the page before. */
  afterKey?: string;
  /** By default 100. */
  maxKeys?: number;
}

/** @internal */
export function parseDate(epoch: string | null | undefined): Date {
  return new Date(Number(epoch) * 1000);
}

const COLUMNS = [
  'scope', 'key', 'operation', 'state', 'in_doubt::integer', 'erased::integer', 'attempt', 'subject', 'status', 'result',
  "pg_catalog.encode(body, 'hex')", 'checkpoint', ...['created_at', 'lease_until', 'expires_at'].map((name) => `EXTRACT(epoch FROM ${name})`),
];
const INSPECT = select(COLUMNS, 'idempotency.inspect($1::text, $2::text)');
const LIST_KEYS = select(COLUMNS, 'idempotency.list_keys($1::text, $2::text, $3::text, $4::integer)');
const FORGET = select(['idempotency.forget($1::text, $2::text)::integer']);
const ERASE_SCOPE = select(['idempotency.erase_scope($1::text)']);

const checkKey = members('the key', ['scope', 'key']);
const checkList = members('the options', ['scope', 'subject', 'afterKey', 'maxKeys']);
const checkScope = members('the options', ['scope']);

function keyValues(which: KeyId): string[] {
  checkKey(which);
  return [id('scope', which.scope), id('key', which.key)];
}

function toRecord(row: Row): KeyRecord {
  const [scope, key, operation, state, inDoubt, erased, attempt, subject, status, result, body, checkpoint, createdAt, leaseUntil, expiresAt] = row;
  return {
    scope: String(scope),
    key: String(key),
    operation: String(operation),
    state: state as KeyRecord['state'],
    inDoubt: inDoubt === '1',
    erased: erased === '1',
    attempt: Number(attempt),
    subject: subject ?? undefined,
    status: status == null ? undefined : Number(status),
    result: parseJson(result),
    body: body == null ? undefined : Buffer.from(body, 'hex'),
    checkpoint: parseJson(checkpoint),
    createdAt: parseDate(createdAt),
    leaseUntil: leaseUntil == null ? undefined : parseDate(leaseUntil),
    expiresAt: expiresAt == null ? undefined : parseDate(expiresAt),
  };
}

/** What happened to a request, or `undefined` if its key is unknown or has expired. */
export async function inspect(db: Database, which: KeyId): Promise<KeyRecord | undefined> {
  const values = keyValues(which);
  return (await transact(db, {}, (transaction) => transaction.read([INSPECT, values]))).map(toRecord)[0];
}

/** A page of a scope's records, in the order of their keys. */
export async function listKeys(db: Database, options: ListOptions): Promise<KeyRecord[]> {
  checkList(options);
  const { scope, subject, afterKey = '', maxKeys = 100 } = options;
  const values = [id('scope', scope), optionalId('subject', subject), text('afterKey', afterKey), String(integer('maxKeys', maxKeys))];
  return (await transact(db, {}, (transaction) => transaction.read([LIST_KEYS, values]))).map(toRecord);
}

/** Deletes a finished key, so that it runs again, and says whether there was one. */
export async function forget(db: Database, which: KeyId): Promise<boolean> {
  const values = keyValues(which);
  const [row] = await transact(db, {}, (transaction) => transaction.commit([[FORGET, values]]));
  return row?.[0] === '1';
}

/** Removes the responses and subjects of a scope's records, and returns from how many.  The keys stay used. */
export async function eraseScope(db: Database, options: Pick<KeyId, 'scope'>): Promise<number> {
  checkScope(options);
  const values = [id('scope', options.scope)];
  const [row] = await transact(db, {}, (transaction) => transaction.commit([[ERASE_SCOPE, values]]));
  return Number(row?.[0]);
}
