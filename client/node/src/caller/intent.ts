// The record that keeps an intent's key. Other calls, tabs and page loads share it, so every
// change reads it anew and writes it back with no `await` in between.
import { AlreadyRanError, type Details, OutcomeUnknownError, type Reason } from './errors.js';
import type { KeyStorage } from './storage.js';

export interface KeyRecord {
  key: string;
  /** The hash of the request. */
  hash: string;
  /** When the first call that may have taken effect began. */
  since: number;
  /**
   * The calls that may have taken effect, or still may. A call is counted before it sends anything,
   * so one that a reload cuts off stays counted.
   */
  open: number;
  /** After some refusals the server may have the key in doubt. It is then never replaced, so the server decides. */
  held: boolean;
  ran: boolean;
}

/** A UUID of version 7, whose order suits the server's index. */
export function newKey(): string {
  const digits = (count: number) =>
    Array.from(crypto.getRandomValues(new Uint8Array(count)), (byte) => (byte & 15).toString(16)).join('');
  const time = Date.now().toString(16).padStart(12, '0');
  return `${time.slice(0, 8)}-${time.slice(8)}-7${digits(3)}-8${digits(3)}-${digits(12)}`;
}

export function errorFor(record: KeyRecord, reason: Reason, details?: Details): Error {
  return new (record.ran ? AlreadyRanError : OutcomeUnknownError)(reason, record.key, details);
}

function parse(text: unknown): KeyRecord | undefined {
  try {
    const record = JSON.parse(text as string) as Record<keyof KeyRecord, unknown>;
    const types = [record.key, record.hash, record.since, record.open, record.held, record.ran].map((it) => typeof it);
    return types.join() === 'string,string,number,number,boolean,boolean' ? (record as KeyRecord) : undefined;
  } catch {
    return undefined;
  }
}

/** One call's view of an intent. */
export class Intent {
  readonly #storage: KeyStorage;
  readonly #name: string;
  #failed = false;

  constructor(intent: string, storage: KeyStorage) {
    if (typeof intent !== 'string' || intent === '') throw new TypeError('intent must be a string that is not empty');
    this.#storage = storage;
    this.#name = `pg-idempotency:${intent}`;
  }

  /** Counts a call, with the intent's key or else `key`. If the storage fails, so does this, and nothing is sent. */
  open(hash: string, key: string): KeyRecord {
    const record = this.#read() ?? { key, hash, since: 0, open: 0, held: false, ran: false };
    if (record.open === 0 && !record.ran) {
      record.hash = hash;
      record.since = Date.now();
    } else if (record.hash !== hash) {
      throw errorFor(record, 'another_request');
    }
    record.open += 1;
    this.#storage.setItem(this.#name, JSON.stringify(record));
    return record;
  }

  /** The record as it is now, unless it was dropped or has a later key. */
  current(key: string): KeyRecord | undefined {
    const record = this.#read();
    return record?.key === key ? record : undefined;
  }

  /** Changes the record of `key`, and drops it once it protects nothing. */
  update(key: string, change: (record: KeyRecord) => Partial<KeyRecord>): void {
    if (this.#failed) return;
    try {
      const before = this.current(key);
      if (!before) return;
      const record = { ...before, ...change(before) };
      if (record.open > 0 || record.held || record.ran) this.#storage.setItem(this.#name, JSON.stringify(record));
      else this.#storage.removeItem(this.#name);
    } catch {
      // The response matters more than this error. With no more changes, the call stays counted, which is safe.
      this.#failed = true;
    }
  }

  forget(force: boolean): void {
    const record = force ? undefined : this.#read();
    if (record && record.open > 0 && !record.ran) throw errorFor(record, 'unsettled');
    this.#storage.removeItem(this.#name);
  }

  // What cannot be read is never taken for "no key".
  #read(): KeyRecord | undefined {
    const text = this.#storage.getItem(this.#name);
    if (text === null || text === undefined) return undefined;
    const record = parse(text);
    if (record) return record;
    throw new TypeError(`the storage's item "${this.#name}" is damaged, or its getItem is not synchronous`);
  }
}
