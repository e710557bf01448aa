// Prisma gathers the queries of one tick, across requests, and sends them in the
// context of the first.  So each context gets a tick of its own.
import { setImmediate as nextTurn } from 'node:timers/promises';
import { type Context, contexts } from '../db/context';

const turns = new Map<Context | undefined, Promise<unknown>>();

function ownTurn(): Promise<unknown> {
  const context = contexts.getStore();
  const turn = turns.get(context) ?? nextTurn().then(() => turns.delete(context));
  turns.set(context, turn);
  return turn;
}

/** A client extension that keeps each request's queries in its own transaction.  Apply it after any other. */
export const joinTransactions = {
  name: 'pg-idempotency',
  query: {
    async $allOperations<Args, Result>({ args, query }: { args: Args; query: (args: Args) => PromiseLike<Result> }): Promise<Result> {
      await ownTurn();
      for (let context = contexts.getStore(); context; context = context.parent) {
        if (context.work) context.work.prismaJoined = true;
      }
      return query(args);
    },
  },
};
