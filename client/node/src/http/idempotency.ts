import type { Attempt, Lease } from '../calls/lease';
import type { Transaction } from '../db/client';
import type { Context } from '../db/context';
import { InvalidArgumentError } from '../errors';

export type Mode = 'transaction' | 'external';

/** What a protected request's handler is given. */
export class Idempotency {
  readonly mode: Mode;

  readonly #context: Context;
  readonly #lease: Lease | undefined;
  #kept = false;
  #released = false;
  #withheld = false;

  /** @internal */
  constructor(readonly scope: string, readonly key: string, context: Context, lease?: Lease) {
    this.mode = lease ? 'external' : 'transaction';
    this.#context = context;
    this.#lease = lease;
    context.idempotency = this;
  }

  /** The connection whose writes commit with the key, as do the pool's. */
  get tx(): Transaction {
    if (!this.#context.work) throw new InvalidArgumentError("in the mode 'external' there is a tx only after await begin()");
    return this.#context.work.tx;
  }

  /** In the mode `external`: the lease, as `onceExternal` gives it. */
  get attempt(): Attempt {
    if (!this.#lease) throw new InvalidArgumentError("there is a derived key and an attempt only in the mode 'external'");
    return this.#lease.attempt;
  }

  /** In the mode `external`: the key to send downstream. */
  get derivedKey(): string {
    return this.attempt.derivedKey;
  }

  /** In the mode `external`, after the outside call: opens the transaction in which the response will be stored. */
  readonly begin = (): Promise<Transaction> => this.attempt.begin();

  /** If the answer is a 4xx, stores it, and keeps the handler's writes. */
  readonly keep = (): void => {
    this.#kept = true;
  };

  /** Says that nothing has happened, for certain: whatever the answer, the key is freed. */
  readonly release = (): void => {
    this.#released = true;
  };

  /** Says that the answer holds a secret.  It is sent once and not stored, so a retry gets 410. */
  readonly withhold = (): void => {
    this.#withheld = true;
  };

  /**
   * What the handler has said, as http_finish takes it.
   *
   * @internal
   */
  get override(): 'release' | 'keep' | 'withhold' | 'keep+withhold' | null {
    if (this.#released || this.#lease?.released) return 'release';
    if (this.#kept) return this.#withheld ? 'keep+withhold' : 'keep';
    return this.#withheld ? 'withhold' : null;
  }
}
