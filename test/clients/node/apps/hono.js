// Its pool is used through Prisma.
import { serve } from '@hono/node-server';
import { PrismaPg } from '@prisma/adapter-pg';
import { Hono } from 'hono';
import { idempotent } from 'pg-idempotency/hono';
import { joinTransactions } from 'pg-idempotency/prisma';
import { PrismaClient } from '../prisma/client/index.js';
import { announce, obey, pool, respond, routes, textOf } from './plan.js';

const prisma = new PrismaClient({ adapter: new PrismaPg(pool) }).$extends(joinTransactions);
const poolPay = async (tag, derivedKey) => (await prisma.payment.create({ data: { tag, derivedKey }, select: { id: true } })).id;

async function bodyOf({ req }) {
  if (req.path === '/parsed') return null;
  return req.path.startsWith('/json/') ? textOf(await req.json()) : Buffer.from(await req.arrayBuffer());
}

const app = new Hono();
app.use((c, next) => {
  if (c.req.header('Test-Outer')) c.header('Test-Outer', c.req.header('Test-Outer'));
  return next();
});
app.use('/parsed', async ({ req }, next) => {
  await (req.header('Content-Type')?.includes('json') ? req.json() : req.parseBody());
  await next();
});
for (const [path, options] of routes((c, name) => c.req.header(name))) {
  app.all(path, idempotent(options), async (c) =>
    respond(await obey({ header: (name) => c.req.header(name), current: () => c.var.idempotency, body: await bodyOf(c), poolPay })));
}

const server = serve({ fetch: app.fetch, port: 0, hostname: '127.0.0.1' }, () => announce(server));
