import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import type { Database } from '../db/borrow';
import type { Connection } from '../db/connection';
import { plain, select } from '../db/statement';
import { transact } from '../db/transaction';
import { sqlstate, UpdateRequiredError } from '../errors';
import { members } from '../values';
import { leavePurging } from './purge';

export interface InstallOptions {
  /** Updates an older release.  By default that is an error. */
  update?: boolean;
  /** Says that you purge, with `startPurging` or a scheduler, so that calls on this pool need not. */
  purged?: boolean;
}

export interface Installation {
  edition: 'extension' | 'portable';
  version: string;
  /** What this call did. */
  action: 'none' | 'installed' | 'updated';
  /** Whether the server deletes expired records by itself. */
  purges: boolean;
}

type Found = Omit<Installation, 'action'>;

const readOwn = (name: string) => readFile(join(__dirname, '..', name), 'utf8');

/** As in the portable script.  Unlike an advisory lock, that on an object renews the catalog caches. */
const LOCK = plain(
  'SELECT pg_catalog.pg_advisory_xact_lock(7594306396727371124)::text',
  "SELECT pg_catalog.pg_get_object_address('schema', '{pg_catalog}', '{}')::text",
);

const setting = (name: string) => `pg_catalog.current_setting('idempotency.${name}', true)`;

// Anyone may ask this.  Only a preloaded library defines stats_max_operations.
const EXTENSION = select([
  "(SELECT extversion FROM pg_catalog.pg_extension WHERE extname = 'pg_idempotency')",
  `(${setting('stats_max_operations')} <> '' AND ${setting('purge_enabled')} = 'on' AND ${setting('purge_interval')} <> '0')::integer`,
]);
// As in the portable script: this needs no snapshot, and runs nothing that another role may have written.
const FUNCTIONS = select([
  "(pg_catalog.to_regproc('idempotency._request') IS NOT NULL)::integer",
  "pg_catalog.substring(pg_catalog.pg_get_functiondef(pg_catalog.to_regprocedure('idempotency.api_version()')), '''([0-9]+[.][0-9]+)''')",
]);
// A restore without rights leaves it so, and its calls refuse until the script has run again.
const IS_OPEN = select(["pg_catalog.has_function_privilege('public', pg_catalog.to_regproc('idempotency._set_access'), 'EXECUTE')::integer"]);
const AVAILABLE = select(['name'], "(SELECT name FROM pg_catalog.pg_available_extensions WHERE name = 'pg_idempotency') available");

const checkOptions = members('the options', ['update', 'purged']);

async function look(connection: Connection, { locked }: { locked: boolean }): Promise<Found | undefined> {
  const [[listed, worker] = []] = await connection.send([[EXTENSION]]);
  const extension = (version: string): Found => ({ edition: 'extension', version, purges: worker === '1' });
  if (listed && !locked) return extension(listed);

  const [[portable, defined] = []] = await connection.send([[FUNCTIONS]]);
  if (portable === '1') return { edition: 'portable', version: defined ?? '1.0', purges: false };

  // The caller's snapshot may hide from pg_extension what was done while we waited.
  const version = defined ?? listed;
  return version && locked ? extension(version) : undefined;
}

async function runPortableScript(connection: Connection): Promise<void> {
  await connection.send(plain(await readOwn('portable.sql')));
}

async function create(connection: Connection): Promise<void> {
  if ((await connection.send([[AVAILABLE]])).length > 0) {
    try {
      await connection.send(plain('SAVEPOINT pgidem_install', 'CREATE EXTENSION pg_idempotency'));
      return;
    } catch (error) {
      if (sqlstate(error) !== '42501') throw error;
      await connection.send(plain('ROLLBACK TO SAVEPOINT pgidem_install'));
    }
  }
  await runPortableScript(connection);
}

async function update(connection: Connection, { edition }: Found): Promise<void> {
  if (edition === 'portable') await runPortableScript(connection);
  else await connection.send(plain('ALTER EXTENSION pg_idempotency UPDATE'));
}

/**
 * For start-up and migrations.  An empty database gets the extension if it can,
 * and else the portable edition.  Any number of instances may call it at once.
 */
export async function install(db: Database, options: InstallOptions = {}): Promise<Installation> {
  checkOptions(options);
  if (options.purged) leavePurging(db);
  const release = (JSON.parse(await readOwn('../package.json')) as { version: string }).version.split('.', 2).join('.');
  const isOld = ({ version }: Found) => version.localeCompare(release, 'en', { numeric: true }) < 0;
  const isDue = (found: Found | undefined) => !found || (options.update === true && isOld(found));

  // At this level we see what another instance did while we waited for the lock.
  return transact(db, { isolation: 'read committed' }, async (transaction) => {
    const { connection } = transaction;
    let action: Installation['action'] = 'none';
    await transaction.begin([]);
    let found = await look(connection, { locked: false });
    if (isDue(found)) {
      await connection.send(LOCK);
      found = await look(connection, { locked: true });
    }
    if (isDue(found)) {
      await (found ? update(connection, found) : create(connection));
      action = found ? 'updated' : 'installed';
      found = await look(connection, { locked: true });
    }
    if (!found || isOld(found)) {
      throw new UpdateRequiredError(action === 'none'
        ? `the database has pg_idempotency ${String(found?.version)}, and this package needs ${release}: call install(pool, { update: true }) as its owner`
        : `the server lacks the files of pg_idempotency ${release}: install its package there first`);
    }
    if (action === 'updated') await connection.send(plain('SELECT idempotency.update_access()::text'));
    if (found.edition === 'portable' && found.version === release && (await connection.send([[IS_OPEN]]))[0]?.[0] === '1') {
      await runPortableScript(connection);
      action = 'updated';
    }
    await transaction.commit();
    return { ...found, action };
  });
}
