// The README's "Transactions", apart from the pool's joining and external work.
import assert from 'node:assert/strict';
import { describe, it } from 'node:test';
import { ConnectionError, firstTime, once, OutcomeUnknownError, TransactionEndedError, TransactionStateError } from 'pg-idempotency';
import {
  committed, config, connect, eventually, fresh, loseNextReply, never, newPool, pay, paying, pg, pool, terminate, value, watchedPool,
} from './support.js';

describe('a call ends only what it began', () => {
  it('commits on an idle connection', async (t) => {
    const client = await connect(t);
    const request = fresh();
    await once(client, request, paying(request));
    await committed(request, 1, 'completed');
    assert.equal((await once(client, request, never)).outcome, 'replay');
    await assert.rejects(client.query('SAVEPOINT s'), { code: '25P01' });
  });

  for (const [end, payments, state] of [['COMMIT', 2, 'completed'], ['ROLLBACK', 0, undefined]]) {
    it(`joins the caller's transaction, and leaves its ${end} to the caller`, async (t) => {
      const client = await connect(t);
      const request = fresh();
      await client.query('BEGIN');
      await pay(client, request);
      await assert.rejects(once(client, request, (tx) => pay(tx, request).then(() => tx.query('SELECT 1 / 0'))), { code: '22012' });
      assert.equal((await once(client, request, paying(request))).outcome, 'acquired');
      assert.equal((await once(client, request, never)).outcome, 'replay');
      await committed(request, 0, undefined);
      await client.query(end);
      await committed(request, payments, state);
    });
  }

  it('sees a BEGIN that the caller has not waited for', async (t) => {
    const client = await connect(t);
    await once(client, fresh(), () => {});
    const request = fresh();
    await Promise.all([client.query('BEGIN'), once(client, request, paying(request))]);
    await client.query('ROLLBACK');
    await committed(request, 0, undefined);
  });

  it('nests in its own work', async () => {
    const [outer, kept, undone] = [fresh(), fresh(), fresh()];
    await once(pool, outer, async (tx) => {
      await once(tx, kept, paying(kept));
      await assert.rejects(once(tx, undone, (inner) => pay(inner, undone).then(never)));
      assert.equal((await once(tx, outer, never)).outcome, 'in_progress');
    });
    await committed(kept, 1, 'completed');
    await committed(undone, 0, undefined);
  });

  it('refuses a failed transaction, a busy connection, and a transaction left in the pool', async (t) => {
    const client = await connect(t);
    await once(client, fresh(), () => assert.rejects(once(client, fresh(), never), /in use by another call/));
    await assert.rejects(client.query('BEGIN; SELECT 1 / 0'));
    await assert.rejects(once(client, fresh(), never), TransactionStateError);

    const [single] = await watchedPool((db) => db.query('BEGIN'));
    await assert.rejects(once(single, fresh(), never), /released without COMMIT/);
    assert.equal((await once(single, fresh(), () => {})).outcome, 'acquired');
  });
});

describe("the work's own transactions", () => {
  for (const [begin, rollback, commit] of [
    ['BEGIN', 'ROLLBACK', 'COMMIT'],
    ['start transaction read write;', ' /* orm */ Abort Work ', '-- done\nEND TRANSACTION;'],
    [{ text: 'begin isolation level read committed' }, { text: 'rollback;' }, { text: 'commit' }],
  ]) {
    it(`nest: ${JSON.stringify(begin)}`, async () => {
      const request = fresh();
      const work = async (tx) => {
        for (const end of [rollback, commit]) {
          await tx.query(begin);
          await pay(tx, request);
          await tx.query(end);
        }
        await committed(request, 0, undefined);
      };
      await once(pool, request, work);
      assert.equal((await once(pool, request, work)).outcome, 'replay');
      await committed(request, 1, 'completed');
    });
  }

  it('may fail, and use savepoints', async () => {
    const request = fresh();
    await once(pool, request, async (tx) => {
      await tx.query('BEGIN');
      await assert.rejects(tx.query('SELECT 1 / 0'));
      assert.equal((await tx.query('COMMIT')).command, 'ROLLBACK');
      await tx.query('SAVEPOINT s');
      await pay(tx, request);
      await tx.query('ROLLBACK TO s');
      await pay(tx, request);
    });
    await committed(request, 1, 'completed');
  });

  it('must be closed', async () => {
    const request = fresh();
    await assert.rejects(once(pool, request, (tx) => tx.query('BEGIN').then(paying(request, tx))), /left a transaction/);
    await committed(request, 0, undefined);
  });

  // With this setting, the package takes what follows `unseen` for a string.  Only the server's answer gives it away.
  const unseen = "SELECT '\\''";
  const blind = (tx) => tx.query('SET LOCAL standard_conforming_strings = off; SET LOCAL escape_string_warning = off');

  for (const [statement, state] of [
    ['ROLLBACK'], ['COMMIT'], ['COMMIT AND CHAIN'], [`${unseen}; ROLLBACK`], [`${unseen}; ROLLBACK; BEGIN`],
    [`${unseen}; ROLLBACK AND CHAIN`], [`${unseen}; ROLLBACK; SELECT 1; BEGIN`], ["PREPARE TRANSACTION 'work'"],
    ['/* a /* b */ */ COMMIT'], ['-- a\rCOMMIT'],
    [`${unseen}; COMMIT`, 'processing'], [`${unseen}; COMMIT; BEGIN`, 'processing'],
  ]) {
    it(`cannot pay after ${statement}`, async () => {
      const request = fresh();
      let outcomes;
      const work = async (tx) => {
        await blind(tx);
        // The payment is queued before the statement's end is known.
        outcomes = await Promise.allSettled([tx.query(statement), pay(tx, request)]);
      };
      await assert.rejects(once(pool, request, work), TransactionEndedError);
      assert.ok(outcomes[1].reason instanceof TransactionEndedError);
      await committed(request, 0, state);
      assert.equal(await value('SELECT gid FROM pg_prepared_xacts'), undefined);
    });
  }

  for (const statement of ['SELECT 1 / 0', `${unseen}; ROLLBACK /* and */ AND /* a /* nested */ comment */ CHAIN`, `${unseen}; ROLLBACK; SELECT 1; BEGIN`]) {
    it(`commit nothing after ${statement}`, async () => {
      for (const call of [once, firstTime]) {
        const request = fresh();
        await assert.rejects(call(pool, request, async (tx) => {
          await blind(tx);
          await Promise.allSettled([tx.query(statement), pay(tx, request)]);
        }), TransactionEndedError);
        await committed(request, 0, undefined);
      }
    });
  }

  it('may roll back to a savepoint that is called chain', async () => {
    const request = fresh();
    await firstTime(pool, request, (tx) => tx.query('SAVEPOINT chain; ROLLBACK TO chain').then(() => pay(tx, request)));
    await committed(request, 1, 'completed');
  });
});

describe("the work's connection", () => {
  // A pipelining client has no cursors.
  for (const throws of config.pipeline ? [] : [false, true]) {
    it(`is closed if the work ${throws ? 'throws' : 'returns'} with a cursor open`, { timeout: 30_000 }, async () => {
      const request = fresh();
      await assert.rejects(once(pool, request, async (tx) => {
        await pay(tx, request);
        // As with pg-cursor, the server waits to be asked for more rows.
        const cursor = new pg.Query({ text: 'SELECT generate_series(1, 9)', rows: 1 }, () => {});
        await new Promise((resolve) => tx.query(Object.assign(cursor, { handlePortalSuspended: resolve })));
        if (throws) never();
      }), throws ? /the work ran/ : /left a cursor/);
      await once(pool, { ...request, waitMs: 20_000 }, paying(request));
      await committed(request, 1, 'completed');
    });
  }

  it('refuses statements once the call has ended', async () => {
    const request = fresh();
    const kept = [];
    await once(pool, fresh(), (tx) => void kept.push(tx, tx.pool));
    await assert.rejects(once(pool, fresh(), (tx) => never(kept.push(tx))));
    for (const tx of kept) {
      await assert.rejects(pay(tx, request), TransactionStateError);
      await assert.rejects(once(tx, request, never), TransactionStateError);
    }
    await committed(request, 0, undefined);
  });

  it('finishes what the work did not wait for, and takes a callback', async () => {
    const request = fresh();
    let called;
    await once(pool, request, (tx) => {
      tx.query('SELECT $1::integer AS n', [7], (error, result) => (called = [error, result.rows]));
      pay(tx, request);
    });
    assert.deepEqual(called, [null, [{ n: 7 }]]);
    await committed(request, 1, 'completed');
  });
});

describe('the answer comes after COMMIT', () => {
  it('a refused COMMIT is a failure', async () => {
    const request = fresh();
    await assert.rejects(once(pool, request, (tx) => tx.query('INSERT INTO refused VALUES (1), (1)').then(paying(request, tx))), { code: '23505' });
    await committed(request, 0, undefined);
  });

  it('a lost reply to COMMIT is an unknown outcome, which a retry learns', async () => {
    const request = fresh();
    const [single, client] = await watchedPool((db) => db.query('SELECT'));
    await assert.rejects(once(single, request, (tx) => pay(tx, request).then(() => loseNextReply(client))), OutcomeUnknownError);
    assert.equal((await once(single, request, never)).outcome, 'replay');
    await committed(request, 1, 'completed');
  });
});

describe('a lost connection', () => {
  const losses = {
    'while the work is idle': (tx, client) => Promise.all([new Promise((resolve) => client.once('end', resolve)), terminate(tx)]).then(() => {}),
    'in a statement': (tx) => tx.query('SELECT pg_terminate_backend(pg_backend_pid())'),
    'with no word from the server': (tx, client) => tx.query('SELECT', loseNextReply(client)),
    'to a timeout': (tx, client) => {
      client.connectionParameters.query_timeout = 200;
      return tx.query('SELECT pg_sleep(60)');
    },
  };
  for (const [when, lose] of Object.entries(losses)) {
    it(`${when} fails that call alone`, async () => {
      const request = fresh({ waitMs: 30_000 });
      const [single, client] = await watchedPool((db) => db.query('SELECT'));
      await assert.rejects(once(single, request, (tx) => pay(tx, request).then(() => lose(tx, client))), ConnectionError);
      assert.equal(single.totalCount, 0);
      assert.equal((await once(single, request, paying(request))).outcome, 'acquired');
      await committed(request, 1, 'completed');
    });
  }

  it('in the pool, or on a client of its own, does not end the process', async (t) => {
    const [single, idle] = await watchedPool((db) => once(db, fresh(), () => {}));
    idle.connection.stream.destroy();
    await eventually(() => single.totalCount === 0);

    const client = await connect(t);
    await assert.rejects(once(client, fresh(), (tx) => losses['while the work is idle'](tx, client)), ConnectionError);
    await assert.rejects(once(client, fresh(), never), ConnectionError);
  });

  it('or none to be had, is a failure', async () => {
    await assert.rejects(once(newPool({ port: 1 }), fresh(), never), ConnectionError);
    await assert.rejects(once(new pg.Client(config), fresh(), never), /not connected/);

    const single = newPool({ max: 1 });
    const taken = await single.connect();
    await assert.rejects(once(single, fresh({ poolTimeoutMs: 20 }), never), /no free connection within 20 ms/).finally(() => taken.release());
    assert.equal(await value('SELECT 1', [], single), 1);
  });
});
