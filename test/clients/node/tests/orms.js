import assert from 'node:assert/strict';
import { after, describe, it } from 'node:test';
import { drizzle } from 'drizzle-orm/node-postgres';
import { pgTable, text } from 'drizzle-orm/pg-core';
import Knex from 'knex';
import { Kysely, PostgresDialect } from 'kysely';
import { firstTime, once, onceExternal, TransactionStateError } from 'pg-idempotency';
import { committed, config, connect, fresh, never, paying, pool } from './support.js';

const knex = Knex({ client: 'pg', connection: config });
after(() => knex.destroy());

const payments = pgTable('payments', { tag: text() });
const kyselyOn = (db) => new Kysely({ dialect: new PostgresDialect({ pool: db }) });

// "own" is the application's instance, and "on" makes one on the work's connection.
const orms = {
  Knex: {
    own: knex,
    on: (tx) => Object.assign((table) => knex(table).connection(tx), { transaction: (body) => knex.transaction(body, { connection: tx }) }),
    transaction: (db, body) => db.transaction(body),
    pay: (db, { key }) => db('payments').insert({ tag: key }),
  },
  Drizzle: {
    own: drizzle({ client: pool }),
    on: (tx) => drizzle({ client: tx }),
    transaction: (db, body) => db.transaction(body),
    pay: (db, { key }) => db.insert(payments).values({ tag: key }),
  },
  Kysely: {
    own: kyselyOn(pool),
    on: (tx) => kyselyOn(tx.pool),
    transaction: (db, body) => db.transaction().execute(body),
    pay: (db, { key }) => db.insertInto('payments').values({ tag: key }).execute(),
  },
};

for (const [name, { own, on, transaction, pay }] of Object.entries(orms)) {
  describe(name, () => {
    it('works inside the transaction, and its own transactions nest', async () => {
      const request = fresh();
      const work = async (tx) => {
        const db = on(tx);
        await assert.rejects(transaction(db, async (trx) => never(await pay(trx, request))), /the work ran/);
        await transaction(db, async (trx) => void (await pay(trx, request)));
        await pay(db, request);
      };
      await assert.rejects(once(pool, request, (tx) => work(tx).then(never)), /the work ran/);
      await committed(request, 0, undefined);
      await once(pool, request, work);
      assert.equal((await once(pool, request, work)).outcome, 'replay');
      await committed(request, 2, 'completed');
    });

    it('has its transaction joined', async () => {
      const request = fresh({ payload: { amount: 10 } });
      const body = async (trx) => {
        await assert.rejects(once(trx, request, async () => never(await pay(trx, request))), /the work ran/);
        const first = await once(trx, request, async () => ({ body: 'é', result: [1], status: (await pay(trx, request), 201) }));
        assert.deepEqual(await once(trx, request, never), { ...first, outcome: 'replay' });
        assert.equal(await firstTime(trx, fresh()), true);
        await assert.rejects(onceExternal(trx, fresh(), never), TransactionStateError);
      };
      await assert.rejects(transaction(own, (trx) => body(trx).then(() => Promise.reject(new Error('undo')))), /^Error: undo$/);
      await committed(request, 0, undefined);
      await transaction(own, body);
      await committed(request, 1, 'completed');
    });

    it('is refused outside a transaction', () => assert.rejects(once(own, fresh(), never), /first argument must be/));
  });
}

describe('a query function', () => {
  it('is joined if it is in a transaction, and refused if not', async (t) => {
    const client = await connect(t);
    const query = async (sql, values) => (await client.query(sql, values)).rows;
    const request = fresh();
    await assert.rejects(once(query, request, never), TransactionStateError);
    await client.query('BEGIN');
    await once(query, request, paying(request));
    await committed(request, 0, undefined);
    await client.query('COMMIT');
    await committed(request, 1, 'completed');
  });
});
