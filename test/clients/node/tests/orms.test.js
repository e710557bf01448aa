// Each ORM, as its own manual sets it up on a pool of pg.
import assert from 'node:assert/strict';
import { describe, it } from 'node:test';
import { PrismaPg } from '@prisma/adapter-pg';
import { sql } from 'drizzle-orm';
import { drizzle } from 'drizzle-orm/node-postgres';
import { pgTable, text } from 'drizzle-orm/pg-core';
import Knex from 'knex';
import { CamelCasePlugin, Kysely, ParseJSONResultsPlugin, PostgresDialect, sql as kyselySql } from 'kysely';
import { firstTime, firstTimeBatch, inspect, once, onceExternal, outside, TransactionStateError } from 'pg-idempotency';
import { joinTransactions } from 'pg-idempotency/prisma';
import postgres from 'postgres';
import { PrismaClient } from '../prisma/client/index.js';
import { committed, config, connect, fresh, gate, idOf, never, newPool, paying, value } from './support.js';

// With a spare connection, a statement that did not join fails its test and does not hang.
const pool = newPool({ max: 3 });

const knex = Knex({ client: 'pg', connectionPool: pool });
const payments = pgTable('payments', { tag: text() });
const kyselyOn = (db) => new Kysely({ dialect: new PostgresDialect({ pool: db }), plugins: [new ParseJSONResultsPlugin(), new CamelCasePlugin()] });
const prisma = new PrismaClient({ adapter: new PrismaPg(pool), transactionOptions: { maxWait: 30_000, timeout: 30_000 } }).$extends(joinTransactions);

const CONFLICT = "SELECT raise('40001')::text";

// "own" is the application's instance, "on" makes one on the work's connection, and "lend" gives a call its transaction.
const orms = {
  Knex: {
    own: knex,
    on: (tx) => Object.assign((table) => knex(table).connection(tx), { transaction: (body) => knex.transaction(body, { connection: tx }) }),
    transaction: (db, body) => db.transaction(body),
    pay: (db, { key }) => db('payments').insert({ tag: key }),
    conflict: () => knex.raw(CONFLICT),
  },
  Drizzle: {
    own: drizzle({ client: pool }),
    on: (tx) => drizzle({ client: tx }),
    transaction: (db, body) => db.transaction(body),
    pay: (db, { key }) => db.insert(payments).values({ tag: key }),
    conflict: (db) => db.execute(sql.raw(CONFLICT)),
  },
  Kysely: {
    own: kyselyOn(pool),
    on: (tx) => kyselyOn(tx.pool),
    transaction: (db, body) => db.transaction().execute(body),
    pay: (db, { key }) => db.insertInto('payments').values({ tag: key }).execute(),
    conflict: (db) => kyselySql.raw(CONFLICT).execute(db),
  },
  Prisma: {
    own: prisma,
    lend: (trx) => (text, values) => trx.$queryRawUnsafe(text, ...values),
    transaction: (db, body) => db.$transaction(body),
    pay: (db, { key }) => db.payment.create({ data: { tag: key } }),
    conflict: () => prisma.$queryRawUnsafe(CONFLICT),
  },
};

/** What each kind of call does in a transaction that it has been lent. */
async function callsIn(trx, request, pay) {
  await assert.rejects(once(trx, request, async () => never(await pay())), /the work ran/);
  const first = await once(trx, request, async () => ({ body: '{"é": 1}', result: { order_id: [1] }, status: (await pay(), 201) }));
  assert.deepEqual(first.result, { order_id: [1] });
  assert.deepEqual(await once(trx, { ...request, payload: '{"b": 2, "a": 1}' }, never), { ...first, outcome: 'replay' });
  assert.equal((await inspect(trx, idOf(request))).status, 201);
  assert.equal(await firstTime(trx, fresh({ ttlMs: 60_000 })), true);
  assert.equal((await firstTimeBatch(trx, { scope: 'shop', messages: [{ key: fresh().key, payload: [1] }] })).length, 1);
  await assert.rejects(onceExternal(trx, fresh(), never), TransactionStateError);
}

for (const [name, { own, on, lend = (trx) => trx, transaction, pay, conflict }] of Object.entries(orms)) {
  describe(name, () => {
    for (const [where, use] of [['the pool', () => own], ...(on ? [['tx', on]] : [])]) {
      it(`on ${where}, works inside the transaction, and its own transactions nest`, async () => {
        const request = fresh();
        const work = async (tx) => {
          const db = use(tx);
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
    }

    it('takes turns with its own transactions, in works that fill the pool', async () => {
      const requests = [fresh(), fresh(), fresh(), fresh()];
      await Promise.all(requests.map((request) => once(pool, request, async () => {
        await Promise.allSettled([true, false, true, false].map((keep) => transaction(own, async (trx) => {
          await pay(trx, request);
          await pay(trx, request);
          if (!keep) never();
        })));
      })));
      for (const request of requests) await committed(request, 4, 'completed');
    });

    it('starts a query that the work or outside() only returns where it belongs', async () => {
      const [request, audit] = [fresh(), fresh()];
      await assert.rejects(once(pool, request, () => pay(own, request)), /response/);
      await assert.rejects(once(pool, request, () => outside(() => pay(own, audit)).then(never)), /the work ran/);
      await committed(request, 0, undefined);
      await committed(audit, 1, undefined);
    });

    it('is run again after a serialization failure', async () => {
      let tries = 0;
      await once(pool, fresh(), async () => void (++tries < 3 && (await conflict(own))));
      assert.equal(tries, 3);
    });

    it('has its transaction joined', async () => {
      const request = fresh({ payload: { a: 1, b: 2 } });
      const body = (trx) => callsIn(lend(trx), request, () => pay(trx, request));
      await assert.rejects(transaction(own, (trx) => body(trx).then(() => Promise.reject(new Error('undo')))), /^Error: undo$/);
      await committed(request, 0, undefined);
      await transaction(own, body);
      await committed(request, 1, 'completed');
    });

    it("gets the server's errors in it, as this package's where the ORM keeps their cause", () => transaction(own, async (trx) => {
      const request = fresh({ key: 'k'.repeat(256), payload: { card: 4242 } });
      await assert.rejects(once(lend(trx), request, never), name === 'Prisma' ? { code: 'P2010' } : { name: 'TooLargeError', message: 'key is too long' });
    }));

    it('is refused outside a transaction', () => assert.rejects(once(own, fresh(), never), /first argument must be/));
  });
}

describe('Prisma alone', () => {
  it("keeps each work's reads and batches in its own transaction", async () => {
    const [kept, undone] = [fresh(), fresh()];
    const together = gate();
    const ids = [];
    const work = (request) => async () => {
      const { id } = await orms.Prisma.pay(prisma, request);
      if (ids.push(id) === 2) together.open();
      await together;
      const [found] = await Promise.all([prisma.payment.findUnique({ where: { id } }), prisma.payment.findUnique({ where: { id: 0 } })]);
      assert.equal(found?.tag, request.key);
      await prisma.$transaction([orms.Prisma.pay(prisma, request), orms.Prisma.pay(prisma, request)]);
      if (request === undone) never();
    };
    const stranger = together.then(() => prisma.payment.findUnique({ where: { id: ids[ids.length - 1] } }));
    await Promise.all([once(pool, kept, work(kept)), assert.rejects(once(pool, undone, work(undone)), /the work ran/)]);
    assert.notEqual((await stranger)?.tag, undone.key);
    await committed(kept, 3, 'completed');
    await committed(undone, 0, undefined);
  });

  it("names the fix for an isolation level that is not the key's", async () => {
    const work = () => prisma.$transaction(async () => {}, { isolationLevel: 'Serializable' });
    await assert.rejects(once(pool, fresh(), work), /the option isolation/);
    assert.equal((await once(pool, fresh({ isolation: 'serializable' }), work)).outcome, 'acquired');
  });

  it('is refused without joinTransactions', async () => {
    const bare = new PrismaClient({ adapter: new PrismaPg(pool), transactionOptions: { maxWait: 30_000, timeout: 30_000 } });
    const request = fresh();
    for (const work of [() => orms.Prisma.pay(bare, request), () => bare.$transaction([orms.Prisma.pay(bare, request)])]) {
      await assert.rejects(once(pool, request, async () => void (await work())), /joinTransactions/);
    }
    await committed(request, 0, undefined);
    await orms.Prisma.pay(bare, request);
    await committed(request, 1, undefined);
  });

  it('refuses tx.pool, which it would take for settings', async () => {
    const request = fresh();
    await assert.rejects(once(pool, request, async (tx) => {
      await orms.Prisma.pay(new PrismaClient({ adapter: new PrismaPg(tx.pool) }), request);
    }), /give Prisma the pool itself/);
    await committed(request, 0, undefined);
  });
});

describe('a query function', () => {
  it('may be that of postgres.js', async (t) => {
    const db = postgres({ host: config.host, user: config.user, database: config.database, max: 1 });
    t.after(() => db.end());
    const request = fresh({ payload: { a: 1, b: 2 } });
    await db.begin((trx) => callsIn((text, values) => trx.unsafe(text, values), request, () => trx`INSERT INTO payments (tag) VALUES (${request.key})`));
    assert.equal((await once(pool, request, never)).outcome, 'replay');
    assert.equal(await value('SELECT jsonb_typeof(result) FROM idempotency.inspect($1, $2)', [request.scope, request.key]), 'object');
    await committed(request, 1, 'completed');
  });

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
