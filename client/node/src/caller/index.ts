// The caller's side of an idempotent request, for browsers and Node. It imports nothing from outside this folder.
import { Call } from './call.js';
import { prepare } from './exchange.js';
import { Intent, newKey } from './intent.js';
import { defaultStorage, type KeyStorage, memoryStorage } from './storage.js';

export { AlreadyRanError, OutcomeUnknownError, type Reason } from './errors.js';
export type { KeyStorage } from './storage.js';

export interface Options {
  /** Names one action of the user, such as `checkout-${cart.id}`. Without it, the key lasts for this call. */
  intent?: string | undefined;
  /** Where an intent's key is kept. The default is `sessionStorage`, or memory where there is none. */
  storage?: KeyStorage | undefined;
  /** How long to keep trying. The default is two minutes. */
  deadlineMs?: number | undefined;
  /** How long one attempt may take. The default is 40 seconds, which is more than a middleware gives its handler. */
  timeoutMs?: number | undefined;
  /** How long the server keeps a key. The default is 24 hours. */
  retentionMs?: number | undefined;
  /** The name of the header. The default is `Idempotency-Key`. */
  header?: string | undefined;
  /** Sends each attempt. The default is the global `fetch`. */
  fetch?: typeof fetch | undefined;
}

export interface DoneOptions {
  /** The storage that `idempotentFetch` was given. */
  storage?: KeyStorage | undefined;
  /** Forget the key even though its outcome is unknown, because you have found it out in another way. */
  force?: boolean | undefined;
}

/** `fetch` with an idempotency key and retries. It never makes a new key while an outcome is unknown. */
export async function idempotentFetch(
  url: string | URL | Request, init: RequestInit = {}, options: Options = {},
): Promise<Response> {
  const { deadlineMs = 120_000, timeoutMs = 40_000, retentionMs = 86_400_000, header = 'Idempotency-Key' } = options;
  for (const [name, value] of Object.entries({ deadlineMs, timeoutMs, retentionMs })) {
    if (typeof value !== 'number' || !(value > 0)) throw new TypeError(`${name} must be a number above 0`);
  }
  if ('intent' in init) throw new TypeError('intent belongs in the third argument of idempotentFetch');

  const request = new Request(url, init);
  const ownKey = request.headers.get(header);
  if (request.mode === 'no-cors') throw new TypeError(`the mode no-cors would drop the header ${header}`);
  if (ownKey !== null && options.intent !== undefined) throw new TypeError(`pass an intent or the header ${header}, not both`);
  const intent = options.intent === undefined
    ? new Intent('this call', memoryStorage())
    : new Intent(options.intent, options.storage ?? defaultStorage());

  const prepared = await prepare(request, init);
  request.signal.throwIfAborted();
  const record = intent.open(prepared.hash, ownKey ?? newKey());
  request.headers.set(header, record.key);

  const remembered = options.intent !== undefined || ownKey !== null;
  return new Call(prepared, intent, record, { deadlineMs, timeoutMs, retentionMs, remembered, fetch: options.fetch ?? fetch }).run();
}

/** Forgets an intent's key, so that its next request is a new action. Throws while the outcome is unknown. */
export function done(intent: string, { storage = defaultStorage(), force = false }: DoneOptions = {}): void {
  new Intent(intent, storage).forget(force);
}
