// Usage: node driver.js CONTENDER
//
// Reads lines of "new MILLISECONDS" or "replay MILLISECONDS", and answers each
// with how many calls were served, and how many a second.  Replays go round the
// keys of the last "new", and each must bring its first response.
import { randomUUID } from 'node:crypto';
import { createInterface } from 'node:readline';
import { contenders } from './contenders.js';

const CALLERS = 8;

const call = await contenders[process.argv[2]]();
let paid = [];

function requestFor(key) {
  return { cents: 14_999, currency: 'EUR', reference: key, description: 'q'.repeat(100) };
}

const flows = {
  async new() {
    const key = randomUUID();
    const { id } = await call(key, requestFor(key));
    paid.push({ key, id });
  },
  async replay(number) {
    const { key, id } = paid[number % paid.length];
    const response = await call(key, requestFor(key));
    if (response.id !== id || response.reference !== key) throw new Error('a replay brought another response');
  },
};

for await (const line of createInterface(process.stdin)) {
  const [flow, milliseconds] = line.split(' ');
  if (flow === 'new') paid = [];

  let served = 0;
  const start = performance.now();
  await Promise.all(Array.from({ length: CALLERS }, async () => {
    do await flows[flow](served++);
    while (performance.now() - start < Number(milliseconds));
  }));
  console.log(served, (served * 1000) / (performance.now() - start));
}
process.exit();
