// What becomes of the key and of the handler's writes, in each mode.
import type { Answer } from '../answer';
import { ConnectionError, isConflict, OutcomeUnknownError, TooLargeError } from '../errors';
import { acquireLease } from '../external';
import { Lease } from '../lease';
import { plain } from '../link';
import { acquire } from '../once';
import { type Claim, finishCall } from '../request';
import { inUnit } from '../unit';
import { Idempotency, type Settings } from './options';
import { Refusal } from './problems';
import { type Reply, toStore, withoutBody } from './replies';

export type Handler = (given: Idempotency) => Promise<Reply>;

/** The handler's reply, or the answer to a duplicate. */
type Served = Promise<Reply | Answer>;

/** These say that the request was not taken up, so in a transaction it may be mended and sent again. */
const NOT_TAKEN = new Set([400, 401, 403, 404, 405, 413, 415, 425, 429]);

const MARK = plain('SAVEPOINT pgidem_handler');
const UNDO = plain('ROLLBACK TO SAVEPOINT pgidem_handler');

/** Whether a reply leaves open what happened. */
function isUnsettled({ status }: Reply, { overruled }: Idempotency): boolean {
  return status >= 500 || ((status === 408 || status === 409) && overruled !== 'keep');
}

function fateOf(reply: Reply, given: Idempotency): 'commit' | 'store only' | 'roll back' {
  if (given.overruled === 'release' || isUnsettled(reply, given)) return 'roll back';
  if (reply.status < 400 || given.overruled === 'keep') return 'commit';
  return NOT_TAKEN.has(reply.status) ? 'roll back' : 'store only';
}

async function within<T>(timeoutMs: number, work: Promise<T>): Promise<T> {
  let timer;
  const timeout = new Promise<never>((_, reject) => {
    timer = setTimeout(() => {
      reject(new Refusal('try_again', { cause: new Error(`the handler did not answer within ${String(timeoutMs)} ms`) }));
    }, timeoutMs);
  });
  try {
    return await Promise.race([work, timeout]);
  } finally {
    clearTimeout(timer);
  }
}

export function refusalFor(error: unknown): Refusal {
  if (error instanceof Refusal) return error;
  if (error instanceof OutcomeUnknownError) return new Refusal('outcome_unknown', { cause: error });
  return new Refusal(error instanceof ConnectionError || isConflict(error) ? 'try_again' : 'internal_error', { cause: error });
}

export function inTransaction<Request>(settings: Settings<Request>, claim: Claim, handler: Handler): Served {
  return inUnit(settings.pool, settings, async (unit) => {
    const token = await acquire(unit, claim, MARK);
    if (typeof token !== 'string') return token;

    const handling = unit.perform(async (tx) => {
      const given = new Idempotency(claim.scope, claim.key, { tx });
      const reply = await handler(given);
      return { reply, fate: fateOf(reply, given) };
    }, ({ fate }) => fate !== 'commit');
    const { reply, fate } = await within(settings.timeoutMs, handling).catch(async (error: unknown) => {
      await unit.interrupt();
      throw error;
    });

    if (fate === 'roll back') {
      await unit.rollback();
    } else {
      const finish = finishCall(claim.scope, claim.key, token, toStore(reply));
      await unit.commit(fate === 'commit' ? [finish] : [...UNDO, finish]).catch((error: unknown) => {
        throw error instanceof TooLargeError ? new Refusal('response_too_large', { cause: error }) : error;
      });
    }
    return reply;
  }, false);
}

export async function external<Request>(settings: Settings<Request>, claim: Claim, handler: Handler): Served {
  const lease = await acquireLease(settings.pool, claim, settings);
  if (!(lease instanceof Lease)) return lease;

  const given = new Idempotency(claim.scope, claim.key, { attempt: lease.attempt });
  try {
    const reply = await lease.during(() => within(settings.timeoutMs, handler(given)));
    if (lease.released || isUnsettled(reply, given)) return reply;

    const stored = toStore(reply);
    await lease.finish(stored).catch((error: unknown) => {
      if (!(error instanceof TooLargeError)) throw error;
      return lease.finish(withoutBody(stored));
    });
    return reply;
  } catch (error) {
    throw new Refusal('outcome_unknown', { cause: error instanceof Refusal ? error.cause : error });
  }
}
