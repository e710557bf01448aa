// A committed claim, kept alive while its work runs outside the database.
import { setTimeout as sleep } from 'node:timers/promises';
import type { Database } from '../db/borrow';
import type { Transaction } from '../db/client';
import { type Context, contexts, enter } from '../db/context';
import { isPool, LOCK_TIMEOUT } from '../db/pool';
import { type Call, type Row, select } from '../db/statement';
import { autocommit, CallTransaction, type TransactionOptions } from '../db/transaction';
import { isDisconnection, LeaseLostError, OutcomeUnknownError, sqlstate, TransactionStateError } from '../errors';
import { jsonb, MAX_TIMER_MS, parseJson, text } from '../values';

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
  /** After the outside call: opens the transaction in which the response will be stored.  The pool joins it. */
  readonly begin: () => Promise<Transaction>;
  /** Says that nothing has happened, for certain.  When the work returns or throws, the key is freed and nothing is stored. */
  readonly release: () => void;
}

const EXTEND = select(['EXTRACT(epoch FROM deadline - pg_catalog.clock_timestamp())'], 'idempotency.extend($1::text, $2::text, $3::uuid, $4::interval) deadline');
const CHECKPOINT = select(['idempotency.checkpoint($1::text, $2::text, $3::uuid, $4::jsonb)']);
const RELEASE = select(['idempotency.release($1::text, $2::text, $3::uuid)']);
const DERIVE_KEY = select(['idempotency.derive_key($1::text, $2::text, $3::text)']);

/** A lease of unknown length is renewed this soon, which tells us its length. */
const FIRST_RENEWAL_MS = 100;
const RENEWALS_PER_LEASE = 3;
const RENEWAL_RETRY_MS = 1000;

/** The pauses between tries to record an outcome: about as long as a restart takes. */
const SETTLE_PAUSES_MS = [0, 100, 200, 400, 800, 1600];

/** Commits a claim that brings its own token.  It can be sent again if its reply is lost, and so leaves no key in doubt. */
export async function commitClaim(db: Database, calls: Call[], poolTimeoutMs: number | undefined): Promise<Row> {
  const send = () => autocommit(db, calls, { poolTimeoutMs });
  const [row = []] = await send().catch((first: unknown) => {
    if (!(first instanceof OutcomeUnknownError && isPool(db))) throw first;
    return send().catch((second: unknown) => {
      throw isDisconnection(second) ? first : second;
    });
  });
  return row;
}

export class Lease {
  readonly attempt: Attempt;
  readonly context: Context = { parent: contexts.getStore() };
  readonly token: string;
  /** Whether the work has asked for the key to be freed. */
  released = false;
  /** Whether the work has taken what it needs to have an effect. */
  started = false;

  private readonly extend: Call;
  private readonly lost = new AbortController();
  private intervalMs: number;
  private timer: NodeJS.Timeout | undefined;
  private renewal: Promise<void> | undefined;
  private renewing = true;
  private over = false;
  private transaction: CallTransaction | undefined;

  /** The row ends with the lease in seconds, or NULL for the policy's. */
  constructor(
    private readonly db: Database,
    private readonly options: TransactionOptions,
    readonly scope: string,
    readonly key: string,
    [token, attempt, checkpoint, derivedKey, seconds]: Row,
  ) {
    const start = <T>(value: T) => ((this.started = true), value);
    this.token = String(token);
    this.extend = [EXTEND, [scope, key, this.token, seconds ? `${seconds} s` : null]];
    this.intervalMs = seconds ? (Number(seconds) * 1000) / RENEWALS_PER_LEASE : FIRST_RENEWAL_MS;
    this.attempt = {
      get derivedKey() { return start(String(derivedKey)); },
      attempt: Number(attempt),
      checkpoint: parseJson(checkpoint),
      signal: this.lost.signal,
      deriveKey: async (step) => String((await this.send(start([DERIVE_KEY, [scope, key, text('step', step)]])))[0]?.[0]),
      saveCheckpoint: async (progress) => {
        if (this.context.beginning) throw new TransactionStateError('a checkpoint must outlive the transaction: save it before begin()');
        await this.send([CHECKPOINT, [scope, key, this.token, jsonb('checkpoint', progress)]]);
      },
      // From now on the pool waits for it, so that a write cannot overtake it and commit alone.
      begin: () => (this.context.beginning ??= { pool: db, done: start(this.begin()) }).done,
      release: () => { this.released = true; },
    };
  }

  /** Runs `work`, and renews the lease until `store` or `drop`. */
  run<T>(work: () => T | PromiseLike<T>): Promise<T> {
    this.schedule(this.intervalMs);
    return enter(this.context, work);
  }

  /** As `run`, for a call's work.  If that throws, the lease is left to run out, unless it released the key. */
  async during<T>(work: (attempt: Attempt) => T | PromiseLike<T>): Promise<T> {
    const release = () => this.settle([RELEASE, [this.scope, this.key, this.token]]);
    let result;
    try {
      result = await this.run(() => work(this.attempt));
    } catch (error) {
      await this.drop();
      // A key that cannot be freed goes in doubt, and the work's error says more.
      if (this.released) await release().catch(() => undefined);
      throw error;
    }
    if (this.released) await this.drop().then(release);
    return result;
  }

  /**
   * Records the outcome.  With `writes`, those since `begin()` commit too, unless
   * that is a function which rejects the call's row.  Returns nothing if the
   * outcome turns out to be recorded already.
   */
  async store(call: Call, writes: boolean | ((row: Row) => boolean)): Promise<Row | undefined> {
    try {
      const transaction = await this.stop();
      if (transaction && writes) {
        await transaction.work?.close();
        if (writes === true) return (await transaction.commit([call]))[0];
        const [row = []] = await transaction.connection.send([call]);
        if (writes(row)) return await transaction.commit().then(() => row);
      }
    } finally {
      await this.drop();
    }
    return this.settle(call);
  }

  /** Leaves the lease to run out, and rolls back.  `timeout` also stops a statement that is running. */
  async drop(timeout?: Error): Promise<void> {
    const transaction = await this.stop();
    this.transaction = undefined;
    if (timeout) await transaction?.interrupt(timeout);
    await transaction?.rollback();
    await transaction?.release();
  }

  private async stop(): Promise<CallTransaction | undefined> {
    this.over = true;
    this.stopRenewing();
    await this.context.beginning?.done.catch(() => undefined);
    return this.transaction;
  }

  private stopRenewing(): void {
    this.renewing = false;
    clearTimeout(this.timer);
  }

  private async begin(): Promise<Transaction> {
    if (this.over) throw new TransactionStateError('the attempt has ended, so it can begin no transaction');
    const { isolation, poolTimeoutMs } = this.options;
    const transaction = (this.transaction = await CallTransaction.on(this.db, { isolation, poolTimeoutMs, apart: true }));

    // A renewal would wait for this transaction, or fail it with 40001.  From here on the row's lock protects the key.
    this.stopRenewing();
    await this.renewal;
    await transaction.begin([this.extend]).catch(async (error: unknown) => {
      this.transaction = undefined;
      await transaction.fail(error).finally(() => void transaction.release());
    });
    return (this.context.work = transaction.startWork()).tx;
  }

  private send(...calls: Call[]): Promise<Row[]> {
    return autocommit(this.db, calls, { apart: 'urgent' });
  }

  private schedule(delayMs: number): void {
    if (this.renewing) this.timer = setTimeout(() => void (this.renewal = this.renew()), Math.min(delayMs, MAX_TIMER_MS)).unref();
  }

  private async renew(): Promise<void> {
    try {
      const [row] = await this.send(...LOCK_TIMEOUT, this.extend);
      this.intervalMs = (Number(row?.[0]) * 1000) / RENEWALS_PER_LEASE;
      this.schedule(this.intervalMs);
    } catch (error) {
      if (!(error instanceof LeaseLostError)) this.schedule(Math.min(this.intervalMs, RENEWAL_RETRY_MS));
      else if (this.renewing) this.lost.abort(error);
    }
  }

  /** The work has happened and the token is good on any connection, so a lost one is no reason to give up. */
  private async settle(call: Call): Promise<Row | undefined> {
    const pauses = isPool(this.db) ? [...SETTLE_PAUSES_MS] : [];
    for (;;) {
      try {
        return (await this.send(call))[0];
      } catch (error) {
        if (sqlstate(error) === 'ID005') return undefined;
        if (!isDisconnection(error)) throw error;
        // A second try would find it recorded, though no standby has it.
        const pause = (error as Error).cause === undefined && error instanceof OutcomeUnknownError ? undefined : pauses.shift();
        if (pause === undefined) throw new OutcomeUnknownError('the work has run, but its outcome may not be recorded', { cause: error });
        await sleep(pause);
      }
    }
  }
}
