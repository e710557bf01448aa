// Sends the requests on stdin through the Node recipe.  See recipes.sh.

import { readFileSync } from 'node:fs';
import pg from 'pg';
import { runOnce } from '../../release/1.0/recipes/idempotent.mjs';

const failure = new Error('the work failed');
const everyByte = Buffer.from([...Array(256).keys()]);
const client = new pg.Client();
await client.connect();

for (const line of readFileSync(0, 'utf8').trimEnd().split('\n')) {
  const [key, action, payload] = line.split('\t');
  try {
    const answer = await runOnce(client, 'shop', key, 'pay', payload, async () => {
      await client.query('INSERT INTO charges VALUES ($1)', [key]);
      if (action === 'throw') throw failure;
      return { status: 201, body: Buffer.concat([Buffer.from('\\x41\\\\'), everyByte]) };
    });
    console.log(`${answer.outcome} ${answer.status} ${answer.body.toString('hex') || '-'}`);
  } catch (error) {
    console.log(error === failure ? 'thrown' : `error ${error.code}`);
  }
}
await client.end();
