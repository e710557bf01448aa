// Usage: node app.js PROTECTION PORT
//
// One Express route, which makes a payment, under each kind of protection.
import express from 'express';
import pg from 'pg';

// The connections must outlast the other contenders' turns.
const pool = new pg.Pool({ idleTimeoutMillis: 0 });

async function pay({ amount, currency, card }) {
  const { rows } = await pool.query(
    'INSERT INTO bench.payments (cents, reference) VALUES ($1, $2) RETURNING id', [amount, card.token]);
  return { id: Number(rows[0].id), status: 'paid', amount, currency };
}

async function handler(request, response) {
  response.status(201).json(await pay(request.body));
}

const routes = {
  none() {
    return [express.json(), handler];
  },

  async package() {
    const { idempotent } = await import('pg-idempotency/express');
    return [idempotent({ pool, mode: 'transaction', scope: () => 'shop' }), express.json(), handler];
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
    const payOnce = makeIdempotent((key, payment) => pay(payment), {
      persistenceStore: new CachePersistenceLayer({ client }),
      config: new IdempotencyConfig({ expiresAfterSeconds: 86_400, lambdaContext: { getRemainingTimeInMillis: () => 60_000 } }),
    });
    return [express.json(), async (request, response) => {
      response.status(201).json(await payOnce(request.get('idempotency-key'), request.body));
    }];
  },
};

const [protection, port] = process.argv.slice(2);
express().post('/payments', await routes[protection]()).listen(Number(port), '127.0.0.1');
