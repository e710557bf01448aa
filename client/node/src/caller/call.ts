// One call of idempotentFetch: its attempts, and what each of them does to the intent's record.
import type { Details, Reason } from './errors.js';
import { exchange, type Prepared, type Verdict } from './exchange.js';
import { errorFor, type Intent, type KeyRecord } from './intent.js';
import { backoffMs, pause, within } from './timing.js';

export interface Settings {
  deadlineMs: number;
  timeoutMs: number;
  retentionMs: number;
  fetch: typeof fetch;
  /** Whether anyone has the key after this call: an intent, or the program that chose it. */
  remembered: boolean;
}

// The last part of the retention is left for the request's way to the server.
const USABLE_RETENTION = 0.99;

// The latest call with each key. Calls take turns, or the second click of a double click would get
// in_progress, and a plain refusal of both would leave the outcome unknown.
const latest = new Map<string, Promise<Response>>();

export class Call {
  /** Whether an attempt of this call may have taken effect. */
  #unknown = false;
  #details: Details = {};

  constructor(
    private readonly prepared: Prepared,
    private readonly intent: Intent,
    private readonly opened: KeyRecord,
    private readonly settings: Settings,
  ) {}

  async run(): Promise<Response> {
    const { key } = this.opened;
    const before = latest.get(key);
    const turn = within(this.settings.deadlineMs, this.prepared.request.signal, (signal) => this.#retry(signal, before));

    latest.set(key, turn);
    try {
      return await turn;
    } finally {
      if (latest.get(key) === turn) latest.delete(key);
      if (!this.#unknown) this.intent.update(key, ({ open }) => ({ open: Math.max(open - 1, 0) }));
    }
  }

  async #retry(signal: AbortSignal, before: Promise<Response> | undefined): Promise<Response> {
    const deadline = performance.now() + this.settings.deadlineMs;
    let askedAgain = false;

    if (before) await pause(Infinity, signal, before);
    for (let attempts = 1; !signal.aborted; attempts++) {
      // The device may have slept, or had its clock set back, since the last attempt.
      if (Math.abs(Date.now() - this.opened.since) > this.settings.retentionMs * USABLE_RETENTION) throw this.#error('expired');

      const { response, verdict } = await this.#attempt(signal);
      this.#record(verdict);
      if (verdict === 'in_doubt' || verdict === 'mismatch') throw this.#error(verdict);

      if (!response || verdict === 'unknown' || verdict === 'busy') {
        const wait = backoffMs(attempts, response);
        if (performance.now() + wait > deadline) break;
        await pause(wait, signal);
      } else if (verdict === 'ran' || verdict === 'replayed_refusal') {
        return response;
      } else if (verdict !== 'unauthorized' && !askedAgain && this.#refusalKeepsKey()) {
        // If the server stored this refusal, its replay proves that no attempt can take effect.
        askedAgain = true;
      } else if (this.#unknown && !this.settings.remembered) {
        throw this.#error('refused');
      } else {
        return response;
      }
    }

    const outer = this.prepared.request.signal;
    if (outer.aborted) this.#details.cause = outer.reason;
    throw this.#error(outer.aborted ? 'aborted' : 'deadline');
  }

  async #attempt(signal: AbortSignal): Promise<{ response?: Response; verdict: Verdict }> {
    try {
      const answer = await within(this.settings.timeoutMs, signal, (it) => exchange(this.prepared, this.settings.fetch, it));
      this.#details = { response: answer.response };
      return answer;
    } catch (cause) {
      // fetch does not tell a request that never left from a response that never came.
      this.#details.cause = cause;
      return { verdict: 'unknown' };
    }
  }

  #record(verdict: Verdict): void {
    const { key } = this.opened;
    switch (verdict) {
      case 'ran':
        this.intent.update(key, () => ({ ran: true }));
        break;
      case 'replayed_refusal':
        this.intent.update(key, () => ({ open: 0, held: false }));
        break;
      case 'unsure_refusal':
      case 'unauthorized':
      case 'busy':
        this.intent.update(key, () => ({ held: true }));
        break;
      case 'unknown':
      case 'in_doubt':
      case 'mismatch':
        this.#unknown = true;
        break;
      case 'refusal':
        break;
    }
  }

  #refusalKeepsKey(): boolean {
    const record = this.intent.current(this.opened.key);
    return record !== undefined && !record.ran && (this.#unknown || record.open > 1 || record.held);
  }

  #error(reason: Reason): Error {
    return errorFor(this.intent.current(this.opened.key) ?? this.opened, reason, this.#details);
  }
}
