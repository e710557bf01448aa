// Usage: node express.js express|express4
import { Readable } from 'node:stream';
import { buffer } from 'node:stream/consumers';
import multer from 'multer';
import { idempotent } from 'pg-idempotency/express';
import { announce, obey, routes, textOf } from './plan.js';

const { default: express } = await import(process.argv[2]);
const app = express();

app.use((req, res, next) => {
  if (req.get('Test-Outer')) res.set('Test-Outer', req.get('Test-Outer'));
  next();
});

async function handle(req, res) {
  const body = req.path === '/parsed' ? null : req.path.startsWith('/json/') ? textOf(req.body) : await buffer(req);
  const plan = await obey({ header: (name) => req.get(name), current: () => req.idempotency, body });
  res.status(plan.status).setHeader('Content-Type', 'application/json');
  for (const [name, value] of plan.headers) res.append(name, value);

  if (plan.pieces) Readable.from(plan.pieces).pipe(res);
  else res.end(plan.body);
  if (plan.answer === 'twice') res.status(500).json({ second: true });
}

app.use('/parsed', express.json(), express.urlencoded({ extended: true }), multer().any());
for (const [path, options] of routes((req, name) => req.get(name))) {
  app.all(path, idempotent(options), path.startsWith('/json/') ? [express.json()] : [], (req, res, next) => handle(req, res).catch(next));
}

const server = app.listen(0, '127.0.0.1', () => announce(server));
