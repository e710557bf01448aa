// A committed claim, kept alive while its work runs outside the database.
import { setTimeout as sleep } from 'node:timers/promises';
import type { Stored } from './answer';
import { autocommit, withoutQueue } from './autocommit';
import { type Database, isPool } from './database';
import { ConnectionError, LeaseLostError, OutcomeUnknownError, sqlstate } from './errors';
import { type Call, type Row, select } from './link';
import { finishCall } from './request';
import { duration, jsonb, MAX_TIMER_MS, parseJson, text } from './values';

/** What work outside the database is given. */
export interface Attempt {
  /** The key to send downstream.  It is the same on every attempt. */
  readonly derivedKey: string;
  /** The number of this attempt, from 1. */
  readonly attempt: number;
  /** What an earlier attempt saved. */
  readonly checkpoint: unknown;
  /** Aborts if the key is found to have been taken over. */
  readonly signal: AbortSignal;
  /** Another derived key, for each further downstream call. */
  readonly deriveKey: (step: string) => Promise<string>;
  /** Saves progress for the next attempt, or for a reconciler. */
  readonly saveCheckpoint: (checkpoint: unknown) => Promise<void>;
  /** Says that nothing has happened, for certain.  When the work returns or throws, the key is freed and nothing is stored. */
  readonly release: () => void;
}

/** The columns that make a lease, from a row that has a key's scope and key as given. */
export function leaseColumns(scope: string, key: string): string[] {
  return ['token', 'attempt', 'checkpoint', `idempotency.derive_key(${scope}, ${key})`];
}

const EXTEND = select(["pg_catalog.date_part('epoch', deadline - pg_catalog.clock_timestamp())"], 'idempotency.extend($1, $2, $3, $4) deadline');
const CHECKPOINT = select(['idempotency.checkpoint($1, $2, $3, $4)']);
const RELEASE = select(['idempotency.release($1, $2, $3)']);
const DERIVE_KEY = select(['idempotency.derive_key($1, $2, $3)']);

/** A lease that the server's policy sets is renewed this soon, which tells us its length. */
const FIRST_RENEWAL_MS = 100;
const RENEWALS_PER_LEASE = 3;
const RENEWAL_RETRY_MS = 1000;
const CONNECT_TIMEOUT_MS = 5000;

/** The pauses between tries to record an outcome: about as long as a restart takes. */
const SETTLE_PAUSES_MS = [0, 100, 200, 400, 800, 1600];

export function isDisconnection(error: unknown): boolean {
  return error instanceof ConnectionError || error instanceof OutcomeUnknownError;
}

export class Lease {
  readonly attempt: Attempt;
  /** Whether the work has asked for the key to be freed. */
  released = false;

  private readonly token: string;
  private readonly lost = new AbortController();
  private intervalMs: number;
  private timer: NodeJS.Timeout | undefined;
  private stopped = false;

  constructor(
    private readonly db: Database,
    private readonly scope: string,
    private readonly key: string,
    private readonly leaseMs: number | undefined,
    [token, attempt, checkpoint, derivedKey]: Row,
  ) {
    this.token = String(token);
    this.intervalMs = leaseMs ? leaseMs / RENEWALS_PER_LEASE : FIRST_RENEWAL_MS;
    this.attempt = {
      derivedKey: String(derivedKey),
      attempt: Number(attempt),
      checkpoint: parseJson(checkpoint),
      signal: this.lost.signal,
      deriveKey: async (step) => String((await this.send([DERIVE_KEY, [scope, key, text('step', step)]]))[0]?.[0]),
      saveCheckpoint: async (progress) => {
        await this.send([CHECKPOINT, [scope, key, this.token, jsonb('checkpoint', progress)]]);
      },
      release: () => {
        this.released = true;
      },
    };
  }

  /** Renews the lease while `work` runs.  If that throws, the lease is left to run out, unless it released the key. */
  async during<T>(work: (attempt: Attempt) => T | PromiseLike<T>): Promise<T> {
    this.schedule(this.intervalMs);
    let result;
    try {
      result = await work(this.attempt);
    } catch (error) {
      this.stop();
      // A key that cannot be freed goes in doubt, and the work's error says more.
      if (this.released) await this.release().catch(() => undefined);
      throw error;
    }
    this.stop();
    if (this.released) await this.release();
    return result;
  }

  finish(response: Stored): Promise<void> {
    return this.settle(finishCall(this.scope, this.key, this.token, response));
  }

  private release(): Promise<void> {
    return this.settle([RELEASE, [this.scope, this.key, this.token]]);
  }

  private send(call: Call): Promise<Row[]> {
    return autocommit(withoutQueue(this.db), call, CONNECT_TIMEOUT_MS);
  }

  private stop(): void {
    this.stopped = true;
    clearTimeout(this.timer);
  }

  private schedule(delayMs: number): void {
    if (!this.stopped) this.timer = setTimeout(() => void this.renew(), Math.min(delayMs, MAX_TIMER_MS)).unref();
  }

  private async renew(): Promise<void> {
    try {
      const [row] = await this.send([EXTEND, [this.scope, this.key, this.token, duration('leaseMs', this.leaseMs)]]);
      this.intervalMs = (Number(row?.[0]) * 1000) / RENEWALS_PER_LEASE;
      this.schedule(this.intervalMs);
    } catch (error) {
      if (!(error instanceof LeaseLostError)) this.schedule(Math.min(this.intervalMs, RENEWAL_RETRY_MS));
      else if (!this.stopped) this.lost.abort(error);
    }
  }

  /** The work has happened and the token is good on any connection, so a lost one is no reason to give up. */
  private async settle(call: Call): Promise<void> {
    const pauses = isPool(this.db) ? [...SETTLE_PAUSES_MS] : [];
    for (;;) {
      try {
        await this.send(call);
        return;
      } catch (error) {
        if (sqlstate(error) === 'ID005') return;
        if (!isDisconnection(error)) throw error;
        // A second try would find it recorded, though no standby has it.
        const pause = (error as Error).cause === undefined && error instanceof OutcomeUnknownError ? undefined : pauses.shift();
        if (pause === undefined) throw new OutcomeUnknownError('the work has run, but its outcome may not be recorded', { cause: error });
        await sleep(pause);
      }
    }
  }
}
