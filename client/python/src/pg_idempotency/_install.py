"""Puts either edition into a database, at start-up or in a migration."""

import re
from dataclasses import replace
from importlib import resources

import psycopg

from ._errors import UpdateRequiredError
from ._sources import Source
from ._transaction import Transaction, command, transact
from ._values import Installation, logger
from ._wire import Statement

# Anyone may ask this.  Only a preloaded library defines stats_max_operations.
_EXTENSION = command(
    """SELECT (SELECT extversion FROM pg_catalog.pg_extension WHERE extname = 'pg_idempotency'),
              (SELECT pg_catalog.count(*) = 3 FROM pg_catalog.pg_settings
                WHERE setting NOT IN ('0', 'off') AND name IN ('idempotency.purge_enabled',
                      'idempotency.purge_interval', 'idempotency.stats_max_operations'))"""
)
# As in the portable script: this needs no snapshot, and runs nothing that another role may
# have written.
_FUNCTIONS = command(
    """SELECT pg_catalog.to_regproc('idempotency._request') IS NOT NULL,
              pg_catalog.substring(pg_catalog.pg_get_functiondef(
                  pg_catalog.to_regprocedure('idempotency.api_version()')
              ), '''([0-9]+[.][0-9]+)''')"""
)
_OFFERED = command(
    "SELECT default_version FROM pg_catalog.pg_available_extensions WHERE name = 'pg_idempotency'"
)
# As in the portable script.  Unlike an advisory lock, that on an object renews the catalog caches.
_LOCK = (
    command("SELECT pg_catalog.pg_advisory_xact_lock(7594306396727371124)"),
    command("SELECT pg_catalog.pg_get_object_address('schema', '{pg_catalog}', '{}')::text"),
)
_CREATE = command("CREATE EXTENSION pg_idempotency")
_UPDATE = command("ALTER EXTENSION pg_idempotency UPDATE")
_UPDATE_ACCESS = command("SELECT idempotency.update_access()")


def _is_older(version: str, other: str) -> bool:
    return [int(n) for n in version.split(".")] < [int(n) for n in other.split(".")]


async def _look(transaction: Transaction, *, locked: bool) -> Installation | None:
    [[listed, purges]] = await transaction.send([_EXTENSION])
    if listed and not locked:
        return Installation("extension", listed, "none", purges)

    [[portable, defined]] = await transaction.send([_FUNCTIONS])
    if portable:
        return Installation("portable", defined or "1.0", "none", purges=False)

    # The caller's snapshot may hide from pg_extension what was done while we waited.
    version = defined or listed
    return Installation("extension", version, "none", purges) if version and locked else None


async def _create(transaction: Transaction, script: Statement) -> None:
    if await transaction.send([_OFFERED]):
        try:
            await transaction.send([transaction.marker("SAVEPOINT"), _CREATE])
            return
        except psycopg.errors.InsufficientPrivilege:
            await transaction.send([transaction.marker("ROLLBACK TO")])
    await transaction.send([script])


async def _update(
    transaction: Transaction, found: Installation, script: Statement, release: str
) -> None:
    if found.edition == "extension":
        offered = await transaction.send([_OFFERED])
        if not offered or _is_older(offered[0][0], release):
            raise UpdateRequiredError(
                f"the server lacks the files of pg_idempotency {release}: "
                "install its package and restart, then update"
            )
    await transaction.send([_UPDATE if found.edition == "extension" else script, _UPDATE_ACCESS])


async def install(db: Source, /, *, update: bool = False) -> Installation:
    """Creates the extension if it can, else the portable edition, unless either is there.

    An older release is updated only with `update`.  Any number of instances may call it at once.
    """
    sql = resources.files(__package__).joinpath("portable.sql").read_bytes()
    release = re.findall(rb"pg_idempotency ([\d.]+),", sql)[0].decode()
    script = Statement.verbatim(sql)

    def will_do(found: Installation) -> bool:
        return not (update and _is_older(found.version, release))

    async def bring_up(transaction: Transaction) -> Installation:
        found = await _look(transaction, locked=False)
        if not (found and will_do(found)):
            await transaction.send(_LOCK)
            found = await _look(transaction, locked=True)
        if found and will_do(found):
            return found

        await (
            _update(transaction, found, script, release) if found else _create(transaction, script)
        )
        made = await _look(transaction, locked=True)
        assert made
        return replace(made, action="updated" if found else "installed")

    async def body(transaction: Transaction) -> Installation:
        await transaction.begin([], {})
        installation = await bring_up(transaction)
        await transaction.commit(wrote=installation.action != "none")
        return installation

    installation = await transact(db, body, isolation=psycopg.IsolationLevel.READ_COMMITTED)
    if not installation.purges:
        logger.warning(
            "this server does not delete expired idempotency keys by itself: "
            "schedule purge(db), or idempotency.purge() in SQL"
        )
    return installation
