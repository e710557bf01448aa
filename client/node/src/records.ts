import type { Database } from './database';
import { select } from './link';
import type { KeyId } from './request';
import { inUnit } from './unit';
import { id, members, parseJson } from './values';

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

/** @internal */
export function dateColumn(name: string): string {
  return `pg_catalog.date_part('epoch', ${name})`;
}

/** @internal */
export function parseDate(column: string | null | undefined): Date {
  return new Date(Number(column) * 1000);
}

const INSPECT = select([
  'operation', 'state', 'in_doubt::integer', 'erased::integer', 'attempt', 'subject', 'status', 'result',
  "pg_catalog.encode(body, 'hex')", 'checkpoint', ...['created_at', 'lease_until', 'expires_at'].map(dateColumn),
], 'idempotency.inspect($1, $2)');

const checkKey = members('the key', ['scope', 'key']);

/** What happened to a request, or `undefined` if its key is unknown or has expired. */
export async function inspect(db: Database, which: KeyId): Promise<KeyRecord | undefined> {
  checkKey(which);
  const scope = id('scope', which.scope);
  const key = id('key', which.key);

  const [row] = await inUnit(db, {}, (unit) => unit.read([INSPECT, [scope, key]]));
  if (!row) return undefined;
  const [operation, state, inDoubt, erased, attempt, subject, status, result, body, checkpoint, createdAt, leaseUntil, expiresAt] = row;
  return {
    scope,
    key,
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
