// Savepoints form one stack, so the transactions inside a work take turns.
import { TransactionStateError } from '../errors';

const PATIENCE_MS = 5000;

interface Waiter {
  readonly turn: Promise<void>;
  readonly settle: (refusal?: Error) => void;
}

export class Turns {
  /** The client whose transaction is open. */
  holder: object | undefined;

  private readonly waiters = new Map<object, Waiter>();
  private timer: NodeJS.Timeout | undefined;

  /** What `client` is waiting for, if anything. */
  awaitedBy(client: object): Promise<void> | undefined {
    return this.waiters.get(client)?.turn;
  }

  /** Makes `client` the holder, and returns nothing if that needed no wait. */
  take(client: object): Promise<void> | undefined {
    this.holder ??= client;
    if (this.holder === client) return undefined;

    let settle: Waiter['settle'] = () => undefined;
    const turn = new Promise<void>((resolve, reject) => {
      settle = (refusal) => { if (refusal) reject(refusal); else resolve(); };
    });
    this.waiters.set(client, { turn, settle });
    // The holder may itself be waiting for this one.
    this.timer ??= setTimeout(() => {
      this.refuse(new TransactionStateError(
        `a transaction waited ${String(PATIENCE_MS)} ms for another in the same work: they share a connection, so begin an inner one on the outer one, not on the pool`));
    }, PATIENCE_MS);
    return turn;
  }

  pass(): void {
    const [next] = this.waiters;
    this.holder = next?.[0];
    if (!next) return;
    this.waiters.delete(next[0]);
    next[1].settle();
    if (this.waiters.size > 0) this.timer?.refresh();
    else this.stopTimer();
  }

  /** Fails all who wait. */
  refuse(refusal: Error): void {
    for (const { settle } of this.waiters.values()) settle(refusal);
    this.waiters.clear();
    this.stopTimer();
  }

  private stopTimer(): void {
    clearTimeout(this.timer);
    this.timer = undefined;
  }
}
