// When the key is kept, dropped and sent again, against scripted answers.
import assert from 'node:assert/strict';
import { createRequire } from 'node:module';
import { describe, test } from 'node:test';
import { setImmediate } from 'node:timers/promises';
import { AlreadyRanError, done, idempotentFetch, OutcomeUnknownError } from 'pg-idempotency/caller';

const URL = 'http://127.0.0.1/orders';
const HOUR = 3_600_000;

const status = (code, headers) => () => new Response('answer', { status: code, headers });
const replay = (code) => status(code, { 'Idempotent-Replayed': 'true' });
const problem = (code, name) => () =>
  new Response(JSON.stringify({ code: name }), { status: code, headers: { 'Content-Type': 'application/problem+json' } });
const redirected = (code) => () => Object.defineProperty(status(code)(), 'redirected', { value: true });
const lost = () => Promise.reject(new TypeError('fetch failed'));
const cut = () => new Response(new ReadableStream({ pull: (stream) => stream.error(new TypeError('terminated')) }), { status: 201 });
const hang = ({ signal }) => new Promise((_, reject) => signal.addEventListener('abort', () => reject(signal.reason)));
const unknown = (reason, key) => (error) => {
  assert.ok(error instanceof OutcomeUnknownError, error);
  assert.deepEqual([error.reason, error.key], [reason, key()]);
  return true;
};

// A shop whose server gives these answers in turn, and then repeats the last.
function shop(...answers) {
  const items = new Map();
  const it = {
    items,
    sent: [],
    storage: { getItem: (name) => items.get(name) ?? null, setItem: items.set.bind(items), removeItem: items.delete.bind(items) },
    keys: () => it.sent.map((request) => request.headers.get('Idempotency-Key')),
    key: () => it.keys()[0],
    distinct: () => new Set(it.keys()).size,
    answer: (...next) => { answers = next; },
    fetch: async (input, init) => {
      it.sent.push(new Request(input, init));
      return (answers.length > 1 ? answers.shift() : answers[0])(init);
    },
    order: (body = 'kettle', options = {}, init = {}) =>
      idempotentFetch(URL, { method: 'POST', body, ...init }, { intent: 'cart', storage: it.storage, fetch: it.fetch, ...options }),
    done: (options) => done('cart', { storage: it.storage, ...options }),
    async until(count) {
      while (it.sent.length < count) await setImmediate();
    },
    // Makes a call that ends with its first attempt's outcome unknown.
    async abandon(body) {
      const abort = new AbortController();
      it.answer((init) => Promise.all([hang(init), abort.abort()]));
      await assert.rejects(it.order(body, {}, { signal: abort.signal }), unknown('aborted', it.key));
    },
  };
  return it;
}

describe('retries', { concurrency: true }, () => {
  const retried = { lost, cut, in_progress: problem(409, 'in_progress'), ...Object.fromEntries([408, 425, 429, 500, 502, 503].map((it) => [it, status(it)])) };
  for (const [name, answer] of Object.entries(retried)) {
    test(`${name} is sent again with the same key and body`, async () => {
      const it = shop(answer, status(201));
      const response = await it.order();
      assert.deepEqual([response.status, await response.text(), it.distinct()], [201, 'answer', 1]);
      assert.deepEqual(await Promise.all(it.sent.map((request) => request.text())), ['kettle', 'kettle']);
    });
  }

  for (const code of [409, 429, 500]) {
    test(`a replayed ${code} is final`, async () => {
      const it = shop(replay(code));
      assert.deepEqual([(await it.order()).status, it.sent.length, it.items.size], [code, 1, 0]);
    });
  }

  test('an attempt that hangs is given up and sent again', async () => {
    const it = shop(hang, status(201));
    assert.deepEqual([(await it.order('kettle', { timeoutMs: 50 })).status, it.distinct()], [201, 1]);
  });

  test('Retry-After is waited for', async () => {
    const it = shop(status(503, { 'Retry-After': '1' }), status(201));
    const started = performance.now();
    await it.order();
    assert.ok(performance.now() - started >= 1000);
  });

  for (const value of ['3600', '99999999999999999999', new Date(Date.now() + HOUR).toUTCString()]) {
    test(`Retry-After past the deadline throws at once: ${value.slice(-20)}`, async () => {
      const it = shop(status(429, { 'Retry-After': value }));
      await assert.rejects(it.order(), (error) => unknown('deadline', it.key)(error) && error.response.status === 429);
      assert.equal(it.sent.length, 1);
    });
  }

  test('a stream, a Request and no body can each be sent again', async () => {
    const cases = [
      [URL, { method: 'POST', body: new Blob(['kettle']).stream(), duplex: 'half' }, 'kettle'],
      [new Request(URL, { method: 'POST', body: 'kettle' }), undefined, 'kettle'],
      [URL, { method: 'POST', body: '' }, ''],
      [URL, { method: 'DELETE' }, ''],
    ];
    await Promise.all(cases.map(async ([input, init, body]) => {
      const it = shop(lost, status(200));
      await idempotentFetch(input, init, { fetch: it.fetch });
      assert.deepEqual([it.distinct(), ...await Promise.all(it.sent.map((request) => request.text()))], [1, body, body]);
    }));
  });
});

describe('while the outcome is unknown', { concurrency: true }, () => {
  const endings = {
    deadline: [hang, { deadlineMs: 500 }],
    in_doubt: [problem(409, 'in_doubt')],
    mismatch: [problem(422, 'mismatch')],
  };
  for (const [reason, [answer, options]] of Object.entries(endings)) {
    test(`after ${reason}, nothing but force makes a new key`, async () => {
      const it = shop(answer);
      await assert.rejects(it.order('kettle', options), unknown(reason, it.key));
      await assert.rejects(it.order('toaster'), unknown('another_request', it.key));
      assert.throws(() => it.done(), unknown('unsettled', it.key));
      assert.equal(it.sent.length, 1);

      it.answer(status(201));
      it.done({ force: true });
      await it.order('toaster');
      assert.equal(it.distinct(), 2);
    });
  }

  test('the key is stored and counted before the first attempt', async () => {
    const reloaded = shop(status(400));
    const it = shop(() => {
      it.items.forEach((value, name) => reloaded.items.set(name, value));
      return status(201)();
    });
    await it.order();
    await reloaded.order();
    assert.equal(reloaded.key(), it.key());
    await assert.rejects(reloaded.order('toaster'), unknown('another_request', it.key));
  });

  test('another method, path or query is another request, but other headers are not', async () => {
    const it = shop();
    await it.abandon();
    const options = { intent: 'cart', storage: it.storage, fetch: it.fetch };
    for (const [url, method] of [[URL, 'PUT'], [`${URL}/1`, 'POST'], [`${URL}?a`, 'POST']]) {
      await assert.rejects(idempotentFetch(url, { method, body: 'kettle' }, options), unknown('another_request', it.key));
    }
    it.answer(status(201));
    await idempotentFetch(`${URL}#top`, { method: 'POST', body: 'kettle', headers: { Authorization: 'renewed' } }, options);
    assert.equal(it.distinct(), 1);
  });

  test('an upload is the same request under another boundary', async () => {
    const form = (...bytes) => {
      const data = new FormData();
      data.set('scan', new Blob([Uint8Array.from(bytes)]), 'a.bin');
      return data;
    };
    const it = shop();
    await it.abandon(form(0xfe));
    await assert.rejects(it.order(form(0xff)), unknown('another_request', it.key));
    it.answer(status(201));
    await it.order(form(0xfe));
    assert.equal(it.distinct(), 1);
    assert.equal((await it.sent[1].formData()).get('scan').size, 1);
  });

  for (const code of [400, 401, 404]) {
    test(`a ${code} that is no replay keeps the key`, async () => {
      const it = shop(lost, status(code));
      assert.equal((await it.order()).status, code);
      await assert.rejects(it.order('toaster'), unknown('another_request', it.key));
    });

    test(`without an intent, such a ${code} throws`, async () => {
      const it = shop(lost, status(code));
      await assert.rejects(it.order('kettle', { intent: undefined }), unknown('refused', it.key));
    });
  }

  test('a refusal that the server stored is asked for again, and its replay drops the key', async () => {
    const it = shop(lost, status(402), replay(402));
    assert.deepEqual([(await it.order()).status, it.distinct(), it.items.size], [402, 1, 0]);
  });

  test('a refusal in one tab keeps the key that another tab is sending', async () => {
    const it = shop(hang, status(400));
    const abort = new AbortController();
    const { idempotentFetch: inOtherTab } = await import('./node_modules/pg-idempotency/dist/browser/index.js');
    const other = inOtherTab(URL, { method: 'POST', body: 'kettle', signal: abort.signal }, { intent: 'cart', storage: it.storage, fetch: it.fetch });
    await it.until(1);
    assert.equal((await it.order()).status, 400);
    await assert.rejects(it.order('toaster'), unknown('another_request', it.key));
    abort.abort();
    await assert.rejects(other, { reason: 'aborted' });
  });
});

describe('after an answer', { concurrency: true }, () => {
  for (const [name, answer] of Object.entries({ 201: status(201), 303: status(303), erased: problem(410, 'erased') })) {
    test(`${name} keeps the key until done, whatever follows`, async () => {
      const it = shop(answer, status(401), status(400), replay(402), status(201));
      for (let i = 0; i < 5; i++) await it.order();
      await assert.rejects(it.order('toaster'), (error) => error instanceof AlreadyRanError && error.key === it.key());
      assert.deepEqual([it.sent.length, it.distinct()], [5, 1]);
      it.done();
      await it.order();
      assert.equal(it.distinct(), 2);
    });
  }

  for (const code of [400, 402, 404, 422]) {
    test(`${code} to the only attempt drops the key`, async () => {
      const it = shop(status(code), status(201));
      assert.equal((await it.order()).status, code);
      await it.order('toaster');
      assert.deepEqual([it.sent.length, it.distinct()], [2, 2]);
    });
  }

  // In mode external, each of these may have left the key in doubt.
  const unsure = { 401: [status(401)], 403: [status(403)], 409: [status(409)], '429, then 400': [status(429), status(400)], 'a redirect to 404': [redirected(404)] };
  for (const [name, answers] of Object.entries(unsure)) {
    test(`after ${name}, a changed request has the same key, so that the server decides`, async () => {
      const it = shop(...answers);
      await it.order();
      it.answer(status(400));
      await it.order('lamp');
      it.answer(status(201));
      assert.deepEqual([(await it.order('toaster')).status, it.distinct()], [201, 1]);
    });
  }

  test("a handler's 409 that left the key in doubt is found out", async () => {
    const it = shop(status(409), problem(409, 'in_doubt'));
    await assert.rejects(it.order(), unknown('in_doubt', it.key));
  });
});

describe('a double click', { concurrency: true }, () => {
  // The first answer waits until both calls have begun.
  const afterBoth = (it, answer) => async () => {
    while (JSON.parse([...it.items.values()][0]).open < 2) await setImmediate();
    return answer();
  };

  test('has one key, even if each click calls done, and leaves nothing behind', async () => {
    const it = shop();
    it.answer(afterBoth(it, status(201)), replay(201));
    const click = async () => {
      const response = await it.order();
      it.done();
      return response.text();
    };
    assert.deepEqual([await Promise.all([click(), click()]), it.distinct(), it.items.size], [['answer', 'answer'], 1, 0]);
  });

  test('that is refused leaves the form free to be corrected', async () => {
    const it = shop();
    let running = false;
    const refuse = async () => {
      if (running) return problem(409, 'in_progress')();
      running = true;
      for (let i = 0; i < 10; i++) await setImmediate();
      running = false;
      return status(400)();
    };
    it.answer(refuse);
    await Promise.all([it.order(), it.order()]);
    assert.equal(it.items.size, 0);
  });

  test('goes on when the first call is aborted', async () => {
    const it = shop(hang, status(201));
    const abort = new AbortController();
    const first = it.order('kettle', {}, { signal: abort.signal });
    await it.until(1);
    const second = it.order();
    abort.abort('left');
    await assert.rejects(first, { reason: 'aborted', cause: 'left' });
    assert.deepEqual([(await second).status, it.distinct()], [201, 1]);
  });

  test("a late answer does not touch the intent's next key", async () => {
    let release;
    const it = shop(() => new Promise((resolve) => { release = resolve; }), problem(409, 'in_doubt'));
    const late = it.order();
    await it.until(1);
    it.done({ force: true });
    const second = () => it.keys()[1];
    await assert.rejects(it.order('toaster'), unknown('in_doubt', second));
    release(replay(402)());
    await late;
    assert.throws(() => it.done(), unknown('unsettled', second));
  });
});

describe('an old key', () => {
  for (const hours of [24, 23.9, -24]) {
    test(`is neither sent nor replaced ${hours} hours later`, async (t) => {
      const [open, ran] = [shop(), shop(status(201))];
      await open.abandon();
      await ran.order();
      const later = Date.now() + hours * HOUR;
      t.mock.method(Date, 'now', () => later);

      for (let i = 0; i < 2; i++) {
        await assert.rejects(open.order(), unknown('expired', open.key));
        await assert.rejects(ran.order(), { name: 'AlreadyRanError', reason: 'expired' });
      }
      await ran.order('kettle', { retentionMs: 48 * HOUR });
      assert.deepEqual([open.sent.length, ran.sent.length, ran.distinct()], [1, 2, 1]);
    });
  }

  test('is not sent when the device wakes between two attempts', async (t) => {
    const later = Date.now() + 25 * HOUR;
    const it = shop(() => t.mock.method(Date, 'now', () => later) && lost());
    await assert.rejects(it.order(), unknown('expired', it.key));
    assert.equal(it.sent.length, 1);
  });
});

describe('storage', () => {
  const full = () => { throw new DOMException('full', 'QuotaExceededError'); };

  test('that cannot keep the key stops the request', async () => {
    const it = shop(status(201));
    await assert.rejects(it.order('kettle', { storage: { ...it.storage, setItem: full } }), { name: 'QuotaExceededError' });
    assert.equal(it.sent.length, 0);
  });

  test('that fails afterwards loses neither the response nor the key', async () => {
    const it = shop(() => Object.assign(it.storage, { setItem: full }) && status(201)());
    assert.equal((await it.order()).status, 201);
    assert.match([...it.items.values()][0], RegExp(it.key()));
  });

  test('that is damaged or asynchronous is not taken for empty', async () => {
    const it = shop(status(201));
    for (const item of ['', '{', 'null', '{"key": "a"}', Promise.resolve(null)]) {
      await assert.rejects(it.order('kettle', { storage: { ...it.storage, getItem: () => item } }), /damaged, or its getItem is not synchronous/);
    }
    assert.equal(it.sent.length, 0);
  });

  test('holds nothing of the request', async () => {
    const it = shop(status(201));
    await it.order('4242');
    assert.deepEqual(Object.keys(JSON.parse(it.items.get('pg-idempotency:cart'))), ['key', 'hash', 'since', 'open', 'held', 'ran']);
  });

  test('is one memory for import and require', async () => {
    const it = shop(status(201));
    await it.order('kettle', { storage: undefined });
    await createRequire(import.meta.url)('pg-idempotency/caller').idempotentFetch(URL, { method: 'POST', body: 'kettle' }, { intent: 'cart', fetch: it.fetch });
    assert.equal(it.distinct(), 1);
  });
});

describe('arguments', () => {
  test('without an intent, each call has its own UUID, and nothing is stored', async () => {
    const it = shop(status(201));
    for (let i = 0; i < 2; i++) await it.order('kettle', { intent: undefined });
    assert.deepEqual([it.distinct(), it.items.size], [2, 0]);
    assert.match(it.key(), /^[0-9a-f]{8}-[0-9a-f]{4}-7[0-9a-f]{3}-8[0-9a-f]{3}-[0-9a-f]{12}$/);
  });

  test("the program's own key is sent, and its headers are not changed", async () => {
    const it = shop(lost, status(401));
    assert.equal((await it.order('kettle', { intent: undefined }, { headers: { 'idempotency-key': 'mine' } })).status, 401);
    assert.deepEqual(it.keys(), ['mine', 'mine']);

    const headers = new Headers();
    await it.order('kettle', { header: 'X-Request-Id' }, { headers });
    assert.deepEqual([[...headers], it.sent[2].headers.has('X-Request-Id'), it.keys()[2]], [[], true, null]);
  });

  test('a mistake is named, and nothing is sent or stored', async () => {
    const it = shop(status(201));
    const mistakes = [
      [{ intent: '' }, {}, /intent must be a string/],
      [{ intent: null }, {}, /intent must be a string/],
      [{ deadlineMs: '5000' }, {}, /deadlineMs must be a number/],
      [{ retentionMs: NaN }, {}, /retentionMs must be a number/],
      [{}, { intent: 'cart' }, /third argument/],
      [{}, { mode: 'no-cors' }, /no-cors would drop/],
      [{}, { headers: { 'Idempotency-Key': 'mine' } }, /not both/],
      [{}, { signal: AbortSignal.abort() }, { name: 'AbortError' }],
    ];
    for (const [options, init, error] of mistakes) await assert.rejects(it.order('kettle', options, init), error);
    assert.deepEqual([it.sent.length, it.items.size], [0, 0]);
  });
});
