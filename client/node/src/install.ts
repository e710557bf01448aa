import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import type { Database } from './database';
import { sqlstate, UpdateRequiredError, warn } from './errors';
import { type Link, plain, select } from './link';
import { inUnit } from './unit';
import { members } from './values';

export interface InstallOptions {
  /** Updates an older release.  By default that is kept, with a warning. */
  update?: boolean;
  /** Says that you purge, with `startPurging` or a scheduler, so that no warning is due. */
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

const RELEASE = '1.1';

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
const AVAILABLE = select(['name'], "pg_catalog.pg_available_extensions WHERE name = 'pg_idempotency'");

const checkOptions = members('the options', ['update', 'purged']);

function isOld({ version }: Found): boolean {
  return version.localeCompare(RELEASE, 'en', { numeric: true }) < 0;
}

async function look(link: Link, { locked }: { locked: boolean }): Promise<Found | undefined> {
  const [[listed, worker] = []] = await link.send([[EXTENSION]]);
  const extension = (version: string): Found => ({ edition: 'extension', version, purges: worker === '1' });
  if (listed && !locked) return extension(listed);

  const [[portable, defined] = []] = await link.send([[FUNCTIONS]]);
  if (portable === '1') return { edition: 'portable', version: defined ?? '1.0', purges: false };

  // The caller's snapshot may hide from pg_extension what was done while we waited.
  const version = defined ?? listed;
  return version && locked ? extension(version) : undefined;
}

async function runPortableScript(link: Link): Promise<void> {
  await link.send(plain(await readFile(join(__dirname, 'portable.sql'), 'utf8')));
}

async function create(link: Link): Promise<void> {
  if ((await link.send([[AVAILABLE]])).length > 0) {
    try {
      await link.send(plain('SAVEPOINT pgidem_install', 'CREATE EXTENSION pg_idempotency'));
      return;
    } catch (error) {
      if (sqlstate(error) !== '42501') throw error;
      await link.send(plain('ROLLBACK TO SAVEPOINT pgidem_install'));
    }
  }
  await runPortableScript(link);
}

async function update(link: Link, { edition }: Found): Promise<void> {
  if (edition === 'portable') await runPortableScript(link);
  else await link.send(plain('ALTER EXTENSION pg_idempotency UPDATE'));

  const found = await look(link, { locked: true });
  if (!found || isOld(found)) {
    throw new UpdateRequiredError(`the server lacks the files of pg_idempotency ${RELEASE}: install its package there first`);
  }
  await link.send(plain('SELECT idempotency.update_access()::text'));
}

/**
 * For start-up and migrations.  An empty database gets the extension if it can,
 * and else the portable edition.  Any number of instances may call it at once.
 */
export async function install(db: Database, options: InstallOptions = {}): Promise<Installation> {
  checkOptions(options);
  const isDue = (found: Found | undefined) => !found || (options.update === true && isOld(found));

  // At this level we see what another instance did while we waited for the lock.
  const installation = await inUnit(db, { isolation: 'read committed' }, async (unit) => {
    const { link } = unit;
    let action: Installation['action'] = 'none';
    await unit.begin([]);
    let found = await look(link, { locked: false });
    if (isDue(found)) {
      await link.send(LOCK);
      found = await look(link, { locked: true });
    }
    if (isDue(found)) {
      await (found ? update(link, found) : create(link));
      action = found ? 'updated' : 'installed';
      found = await look(link, { locked: true });
    }
    await unit.commit();
    return { ...found, action } as Installation;
  });

  if (isOld(installation)) {
    warn(`the database has pg_idempotency ${installation.version}, which lacks some calls: use install(pool, { update: true })`);
  }
  if (!installation.purges && !options.purged) {
    warn('nothing will delete expired keys: call startPurging(pool) or schedule idempotency.purge(), and pass { purged: true } to install');
  }
  return installation;
}
