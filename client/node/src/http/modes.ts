// The two ways to put a handler between http_begin and http_finish.
import { commitClaim, Lease } from '../calls/lease';
import { type Context, contexts } from '../db/context';
import { type Call, command, plain, type Row, select, type Value } from '../db/statement';
import { type CallTransaction, transact } from '../db/transaction';
import { TooLargeError } from '../errors';
import { Idempotency } from './idempotency';
import type { Settings } from './options';
import { Refusal } from './problems';
import { httpFinish, type Reply } from './reply';

/** Gives nothing if the handler could not be started. */
export type Handler = (idempotency: Idempotency, limit: number) => Promise<Reply> | undefined;

/** The handler's reply, or the row with the server's own. */
type Served = Promise<Reply | Row>;

const beginWith = (columns: string[]) => select(
  ['outcome', 'key', 'status', 'headers', "pg_catalog.encode(body, 'hex')", 'CASE WHEN token IS NOT NULL THEN idempotency.max_result_size() END', 'token', ...columns],
  `idempotency.http_begin($1::text, $2::text, $3::text, $4::text, content_type => $5::text, body => $6::bytea, operation => $7::text,
    ignore => $8::text[], ttl => $9::interval, lease => $10::interval, wait => $11::interval, takeover => $12::boolean,
    subject => $13::text, documentation_url => $14::text, token => $15::uuid)`);

const BEGIN = beginWith([]);
const BEGIN_EXTERNAL = beginWith([
  'attempt', 'checkpoint', 'derived_key',
  'CASE WHEN token IS NOT NULL THEN EXTRACT(epoch FROM coalesce($10::interval, idempotency.http_lease($3::text, $4::text, $7::text))) END',
]);
const [KEY, LIMIT, TOKEN] = [1, 5, 6];

const MARK: Call = [command('SAVEPOINT pgidem_handler')];
const UNDO = plain('ROLLBACK TO pgidem_handler');

class Timeout extends Error {}

/** Rejects with a Timeout once `timeoutMs` have passed, of which `spentMs` have already. */
function within<T>(work: Promise<T>, timeoutMs: number, spentMs = 0): Promise<T> {
  return new Promise((resolve, reject) => {
    const timer = setTimeout(() => {
      reject(new Timeout(`the request was not answered within ${String(timeoutMs)} ms`));
    }, Math.max(timeoutMs - spentMs, 1));
    const settle = <V>(how: (value: V) => void) => (value: V) => {
      clearTimeout(timer);
      how(value);
    };
    work.then(settle(resolve), settle(reject));
  });
}

/** What a reply comes to.  A handler that threw has not succeeded, whatever the error handler answers. */
function verdict(reply: Reply, { override }: Idempotency) {
  const status = reply.thrown && reply.status < 400 ? 500 : reply.status;
  return {
    response: { status, headers: reply.headers, body: reply.partial || override?.endsWith('withhold') ? null : reply.body },
    override,
    /** Whether the server is sure to store it, so that COMMIT can go with it. */
    certain: status < 400 && override === null,
    undo: override === 'release' || status >= 500 || (status >= 400 && !override?.startsWith('keep')),
  };
}

async function claimAndHandle(transaction: CallTransaction, scope: string, values: Value[], handler: Handler) {
  const [row = []] = await transaction.begin([[BEGIN, values], MARK]);
  if (!row[TOKEN]) return row;

  const work = transaction.startWork();
  const context: Context = { parent: undefined, work };
  const idempotency = new Idempotency(scope, String(row[KEY]), context);
  const reply = await contexts.run(context, handler, idempotency, Number(row[LIMIT]));
  if (!reply) throw new Refusal('try_again');
  if (reply.partial) throw new TooLargeError(`the response is larger than idempotency.max_result_size, ${String(row[LIMIT])} bytes`);

  const { response, override, certain, undo } = verdict(reply, idempotency);
  await work.close(undo);
  const finish = httpFinish({ scope, key: idempotency.key, token: row[TOKEN], mode: 'transaction', override, started: true }, response);
  return { reply, certain, calls: undo ? [...UNDO, finish] : [finish] };
}

export function inTransaction<Request>(settings: Settings<Request>, scope: string, values: Value[], handler: Handler): Served {
  return transact(settings.pool, settings, async (transaction) => {
    try {
      const handled = await within(claimAndHandle(transaction, scope, values, handler), settings.timeoutMs);
      if (Array.isArray(handled)) {
        transaction.leave();
        return handled;
      }
      const { reply, certain, calls } = handled;
      if (certain) await transaction.commit(calls);
      else if ((await transaction.connection.send(calls))[0]?.[0] === 'stored') await transaction.commit();
      else await transaction.rollback();
      return reply;
    } catch (error) {
      if (error instanceof TooLargeError && transaction.work) throw new Refusal('response_too_large', { cause: error });
      if (!(error instanceof Timeout)) throw error;
      await transaction.interrupt(error);
      throw new Refusal('try_again', { cause: error });
    }
  }, false);
}

export async function external<Request>(settings: Settings<Request>, scope: string, values: Value[], handler: Handler): Served {
  const { pool, timeoutMs } = settings;
  const since = performance.now();
  // The server times this claim: if we gave up on it, it could still commit.
  const row = await commitClaim(pool, [...plain(`SET LOCAL statement_timeout = ${String(timeoutMs)}`), [BEGIN_EXTERNAL, values]], settings.poolTimeoutMs);
  if (!row[TOKEN]) return row;

  const lease = new Lease(pool, settings, scope, String(row[KEY]), row.slice(TOKEN));
  const idempotency = new Idempotency(scope, lease.key, lease.context, lease);
  const finish = (reply: Parameters<typeof httpFinish>[1], override: string | null) =>
    httpFinish({ scope, key: lease.key, token: lease.token, mode: 'external', override, started: lease.started }, reply);
  const spentMs = performance.now() - since;
  let reply;

  try {
    // A handler with no time left would only leave its key in doubt.
    if (spentMs < timeoutMs) reply = await within(lease.run(() => handler(idempotency, Number(row[LIMIT]))), timeoutMs, spentMs);
    if (reply) {
      if (reply.partial || reply.body.length > Number(row[LIMIT])) idempotency.withhold();
      const { response, override, certain, undo } = verdict(reply, idempotency);
      await lease.store(finish(response, override), certain || (!undo && (([fate]) => fate === 'stored')));
      return reply;
    }
    await lease.store(finish({ status: 503, headers: {}, body: null }, 'release'), false);
  } catch (error) {
    await lease.drop(error instanceof Timeout ? error : undefined);
    throw new Refusal('outcome_unknown', { cause: error });
  }
  throw new Refusal('try_again');
}
