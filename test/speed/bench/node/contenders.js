// One payment under each kind of protection.  Each contender is a function of
// the key and the request, which returns the response.
import pg from 'pg';

const pool = new pg.Pool({ idleTimeoutMillis: 0 });

async function pay(db, { cents, reference }) {
  const { rows } = await db.query({
    name: 'pay', text: 'INSERT INTO bench.payments (cents, reference) VALUES ($1, $2) RETURNING id', values: [cents, reference],
  });
  return { id: Number(rows[0].id), status: 'paid', reference, receipt: 'r'.repeat(200) };
}

export const contenders = {
  unprotected() {
    return (key, request) => pay(pool, request);
  },

  async once() {
    const { once } = await import('pg-idempotency');
    return async (key, payload) => {
      const work = async (tx) => ({ result: await pay(tx, payload) });
      return (await once(pool, { scope: 'shop', key, operation: 'pay', payload }, work)).result;
    };
  },

  async run() {
    const { run } = await import('pg-idempotency');
    return async (key, payload) => (await run(pool, { scope: 'shop', key, operation: 'pay', payload }, 'bench.node_payment')).result;
  },

  // At its fastest: the key is an argument, so no JMESPath is evaluated and the request is not compared;
  // one connection pipelines every caller's commands; and no command has a timer.
  async powertools() {
    const { IdempotencyConfig, makeIdempotent } = await import('@aws-lambda-powertools/idempotency');
    const { CachePersistenceLayer } = await import('@aws-lambda-powertools/idempotency/cache');
    const { createClient } = await import('@redis/client');
    const client = await createClient({
      socket: { path: process.env.REDIS_SOCKET }, commandOptions: { timeout: undefined }, maintNotifications: 'disabled',
    }).connect();
    return makeIdempotent((key, request) => pay(pool, request), {
      persistenceStore: new CachePersistenceLayer({ client }),
      config: new IdempotencyConfig({ expiresAfterSeconds: 86_400, lambdaContext: { getRemainingTimeInMillis: () => 60_000 } }),
    });
  },

  // At its fastest: the payment is the workflow itself, which saves the commit that would record a step.
  async dbos() {
    const { DBOS } = await import('@dbos-inc/dbos-sdk');
    const { PGHOST, PGPORT, PGUSER, PGDATABASE } = process.env;
    const workflow = DBOS.registerWorkflow((request) => pay(pool, request), { name: 'pay' });
    DBOS.setConfig({
      name: 'bench',
      systemDatabaseUrl: `postgresql://${PGUSER}@${encodeURIComponent(PGHOST)}:${PGPORT}/${PGDATABASE}`,
      systemDatabasePool: new pg.Pool({ max: 16, idleTimeoutMillis: 0 }),
      enableOTLP: false,
      tracingEnabled: false,
      logLevel: 'error',
    });
    await DBOS.launch();
    return (key, request) => DBOS.withNextWorkflowID(key, () => workflow(request));
  },
};
