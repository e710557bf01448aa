// The pool joins the key's transaction, and outside() steps out of it.
import assert from 'node:assert/strict';
import { describe, it } from 'node:test';
import { once, onceExternal, outside, purge, TransactionEndedError } from 'pg-idempotency';
import { committed, fresh, gate, never, newPool, pay, paying, pool, value } from './support.js';

async function inTransaction(db, body) {
  const client = await db.connect();
  try {
    await client.query('BEGIN');
    await body(client);
    await client.query('COMMIT');
  } catch (error) {
    await client.query('ROLLBACK');
    throw error;
  } finally {
    client.release();
  }
}

describe('the pool joins', () => {
  it('with every form of query, and needs no second connection', async () => {
    const single = newPool({ max: 1 });
    const request = fresh();
    const insert = { text: 'INSERT INTO payments (tag) VALUES ($1)', values: [request.key] };
    const work = async () => {
      await single.query(insert);
      await new Promise((resolve) => single.query(insert.text, insert.values, resolve));
      await new Promise((resolve) => single.connect((error, client, release) => client.query(insert, () => resolve(release()))));
      await inTransaction(single, (client) => pay(client, request));
    };
    await assert.rejects(once(single, request, () => work().then(never)), /the work ran/);
    await committed(request, 0, undefined);
    await once(single, request, work);
    await committed(request, 4, 'completed');
  });

  it('only its own work, and not that of another request or pool', async () => {
    const [request, stranger, elsewhere] = [fresh(), fresh(), fresh()];
    const started = gate();
    const beside = started.then(() => pay(pool, stranger));
    await assert.rejects(once(pool, request, async () => {
      started.open();
      await Promise.all([beside, pay(pool, request), once(newPool(), elsewhere, paying(elsewhere))]);
      never();
    }), /the work ran/);
    await committed(request, 0, undefined);
    await committed(stranger, 1, undefined);
    await committed(elsewhere, 1, 'completed');
  });

  it("and does not hand a work's context to a callback that was waiting for a connection", async () => {
    const double = newPool({ max: 2 });
    const stranger = fresh();
    const [taken, started] = [await double.connect(), gate()];
    const written = started.then(() => new Promise((resolve) => {
      double.connect((error, client, release) => resolve(pay(double, stranger, release())));
    }));
    await assert.rejects(once(double, fresh(), async () => {
      await new Promise((resolve) => setImmediate(resolve, started.open()));
      taken.release();
      never(await written);
    }), /the work ran/);
    await committed(stranger, 1, undefined);
  });

  it('also for calls, which take turns', async () => {
    const [outer, kept, undone] = [fresh(), fresh(), fresh()];
    const single = newPool({ max: 1 });
    await once(single, outer, async () => {
      await Promise.allSettled([once(single, undone, () => pay(single, undone).then(never)), once(single, kept, paying(kept, single))]);
      await committed(kept, 0, undefined);
    });
    await committed(kept, 1, 'completed');
    await committed(undone, 0, undefined);
  });

  it('until the commit, after which the context uses the pool as usual', async () => {
    const request = fresh();
    let late;
    await once(pool, request, () => {
      late = new Promise(setImmediate).then(() => value('SELECT state::text FROM idempotency.idempotency_keys WHERE key = $1', [request.key], pool));
    });
    assert.equal(await late, 'completed');
  });

  it('and loses no connection to a client that is used after its release', async () => {
    const single = newPool({ max: 1 });
    let client;
    await once(single, fresh(), async () => (client = await single.connect()).release());
    await client.query('SELECT');
    const kept = single.totalCount - single.idleCount;
    client.release();
    assert.equal(kept, 0);
  });

  it('and after a rollback refuses the slower half of a Promise.all', async () => {
    const [request, audit] = [fresh(), fresh()];
    const over = gate();
    let slower;
    await assert.rejects(once(pool, request, () => Promise.all([
      (slower = over.then(() => Promise.allSettled([
        pay(pool, request), inTransaction(pool, (client) => pay(client, request)), once(pool, request, paying(request)), outside(() => pay(pool, audit)),
      ]))),
      Promise.reject(new Error('declined')),
    ])), /declined/);
    over.open();
    assert.deepEqual((await slower).map(({ reason }) => reason && /outside\(\)/.test(reason.message)), [true, true, true, undefined]);
    await committed(request, 0, undefined);
    await committed(audit, 1, undefined);
  });

  it('and names the fix when the work goes on after a failed statement', async () => {
    const failing = (db) => db.query('SELECT 1 / 0');
    const request = fresh();
    await assert.rejects(once(pool, request, () => failing(pool).catch(() => pay(pool, request))), (error) =>
      error instanceof TransactionEndedError && /nested transaction, or in outside\(\)/.test(error.message));
    await once(pool, request, () => inTransaction(pool, failing).catch(paying(request, pool)));
    await committed(request, 1, 'completed');
  });

  it('and refuses a transaction in one string, which would commit the key early', async () => {
    const request = fresh();
    await assert.rejects(once(pool, request, () => pool.query('BEGIN; SELECT 1; COMMIT')), /statements of their own/);
    await committed(request, 0, undefined);
  });

  it('and allows what only looks like the end of a transaction', async () => {
    for (const sql of [
      `SELECT '; COMMIT', E'\\'; END' AS "; END" -- ; END`, 'DO $x$ BEGIN PERFORM 1; END $x$', 'SELECT 1 /* /* */ ; ABORT */; SELECT 2;',
      'CREATE FUNCTION pg_temp.one() RETURNS integer BEGIN ATOMIC SELECT CASE WHEN true THEN 1 END; END; DROP FUNCTION pg_temp.one',
      'SAVEPOINT mine; ROLLBACK WORK TO mine', 'DO $é$ BEGIN PERFORM 1; END $é$;',
      `SELECT length(E'; END${'\\na'.repeat(3_000_000)}') /* ${'* '.repeat(5_000_000)} */;`,
    ]) {
      const request = fresh();
      await once(pool, request, () => pool.query(sql).then(paying(request, pool)));
      await committed(request, 1, 'completed');
    }
  });

  it("and refuses a string that ends the key's transaction and goes on", async () => {
    for (const end of [
      'ROLLBACK', 'COMMIT', '/* done */ end work', 'Abort', 'COMMIT AND CHAIN', 'SELECT 1; ROLLBACK', 'SET LOCAL work_mem = 100; BEGIN; commit',
      "SELECT 1; PREPARE TRANSACTION 'work'", `SELECT ';', E'\\'', $$'$$, $a$ $A$ ' $a$, 1 AS a$b$, 2 AS "'"; /* ' /* ' */ ' */ -- '\rCOMMIT`,
      'CREATE PROCEDURE pg_temp.nothing() BEGIN ATOMIC END; END', "/* a /* b /* c */ */ it's */ SELECT 1; COMMIT",
      // Its ROLLBACK would find no savepoint, and undo nothing.
      'SET LOCAL work_mem = 100; BEGIN',
    ]) {
      const request = fresh();
      const script = (db) => db.query(`${end}; INSERT INTO payments (tag) VALUES ('${request.key}')`);
      for (const work of [script, () => script(pool), () => inTransaction(pool, script)]) {
        const error = await once(pool, request, work).catch((thrown) => thrown);
        await committed(request, 0, undefined);
        assert.match(error.message, /statements of their own/);
      }
    }
    const request = fresh();
    await once(pool, request, async (tx) => {
      await tx.query('SAVEPOINT mine');
      await tx.query(`ROLLBACK TO mine; INSERT INTO payments (tag) VALUES ('${request.key}')`);
    });
    await committed(request, 1, 'completed');
  });

  it('and rolls back what a released client left open', async () => {
    const request = fresh();
    await once(pool, request, async () => {
      const client = await pool.connect();
      await client.query('ROLLBACK');
      await client.query('BEGIN');
      await pay(client, request);
      client.release();
      await inTransaction(pool, (next) => pay(next, request));
    });
    await committed(request, 1, 'completed');
  });
});

describe('two transactions in one work', { concurrency: true }, () => {
  it('fail clearly if one waits for the other', async () => {
    await assert.rejects(once(pool, fresh(), () => inTransaction(pool, () => inTransaction(pool, never))), /begin an inner one on the outer one/);
  });

  it('fail clearly if they overlap on one client', async () => {
    await assert.rejects(once(pool, fresh(), (tx) => Promise.all([tx.query('BEGIN'), tx.query('BEGIN')])), /overlap on one client/);
  });

  it('do not lose a statement that was sent around one of them', async () => {
    const [kept, lost] = [fresh(), fresh()];
    await once(pool, kept, () => inTransaction(pool, () => pay(pool, kept)));
    await committed(kept, 1, 'completed');
    // This is how an ORM nests one of its transactions in another.
    const underSavepoint = (db, body) => db.query('SAVEPOINT s').then(body).catch(() => db.query('ROLLBACK TO SAVEPOINT s')).then(() => {});
    for (const nested of [
      (body) => inTransaction(pool, body),
      (body) => once(pool, fresh(), body),
      (body) => inTransaction(pool, (client) => underSavepoint(client, body)),
      (body) => once(pool, fresh(), (inner) => underSavepoint(inner, body)),
      (body) => once(pool, fresh(), () => inTransaction(pool, body).catch(() => {})),
    ]) {
      await assert.rejects(once(pool, lost, (tx) => nested(() => pay(tx, lost).then(never)).catch(() => {})), /sent around it/);
    }
    await committed(lost, 0, undefined);
  });
});

describe('outside', { concurrency: true }, () => {
  it('commits by itself, while the pool is full and others wait for it', async () => {
    const single = newPool({ max: 1 });
    const [request, audit, call, external] = [fresh(), fresh(), fresh(), fresh()];
    const work = once(single, request, async () => {
      await outside(async () => {
        await pay(single, audit);
        await inTransaction(single, (client) => pay(client, audit));
        await assert.rejects(inTransaction(single, (client) => pay(client, audit).then(never)));
        await once(single, call, paying(call, single));
      });
      await onceExternal(single, external, () => ({ status: 201 }));
      await purge(single);
      never();
    });
    await Promise.all([assert.rejects(work, /the work ran/), single.query('SELECT')]);
    await committed(audit, 2, undefined);
    await committed(call, 1, 'completed');
    await committed(external, 0, 'completed');
  });

  const lock = (db, n) => db.query('SELECT pg_advisory_xact_lock($1)', [n]);
  Object.entries({
    'a statement': (n) => lock(pool, n),
    'a transaction': (n) => inTransaction(pool, (client) => lock(client, n)),
    'a call': (n) => once(pool, fresh(), (tx) => lock(tx, n)),
  }).forEach(([what, step], n) => {
    it(`does not let ${what} wait for ever for the work's own lock`, () =>
      assert.rejects(once(pool, fresh(), () => lock(pool, n).then(() => outside(() => step(n)))), /do not touch the same rows in both/));
  });

  it('changes nothing where there is no work', async () => {
    assert.equal(await outside(() => value('SHOW lock_timeout', [], pool)), '0');
  });
});
