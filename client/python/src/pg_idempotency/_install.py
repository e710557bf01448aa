"""Puts either edition into a database, at start-up or in a migration."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib import resources

from ._errors import InvalidArgumentError, UpdateRequiredError, sqlstate_of
from ._sources import Source
from ._statements import Statement
from ._transaction import Transaction, transact
from ._values import Installation
from ._version import __version__

Grants = Mapping[str, str | Sequence[str]]

_RELEASE = __version__.rpartition(".")[0]

# Anyone may ask this.  Only a preloaded library defines stats_max_operations.
_EXTENSION = Statement(
    """(SELECT extversion FROM pg_catalog.pg_extension WHERE extname = 'pg_idempotency'),
       (SELECT pg_catalog.count(*) = 3 FROM pg_catalog.pg_settings
         WHERE setting NOT IN ('0', 'off') AND name IN ('idempotency.purge_enabled',
               'idempotency.purge_interval', 'idempotency.stats_max_operations'))""",
    "(SELECT) one",
).bind({})
# As in the portable script: this needs no snapshot, and runs nothing that another role may
# have written.
_FUNCTIONS = Statement(
    """pg_catalog.to_regproc('idempotency._request') IS NOT NULL,
       pg_catalog.substring(pg_catalog.pg_get_functiondef(
           pg_catalog.to_regprocedure('idempotency.api_version()')
       ), '''([0-9]+[.][0-9]+)''')""",
    "(SELECT) one",
).bind({})
# A restore without rights leaves it so, and its calls refuse until the script has run again.
_IS_OPEN = Statement(
    """pg_catalog.bool_or(pg_catalog.has_function_privilege('public', oid, 'EXECUTE'))""",
    """(SELECT p.oid FROM pg_catalog.pg_proc p
          JOIN pg_catalog.pg_namespace n ON n.oid = pronamespace
         WHERE nspname = 'idempotency' AND proname = '_set_access') functions""",
).bind({})
_OFFERED = Statement(
    "default_version",
    "(SELECT * FROM pg_catalog.pg_available_extensions WHERE name = 'pg_idempotency') offered",
).bind({})
# As in the portable script.  Unlike an advisory lock, that on an object renews the catalog caches.
_LOCK = (
    Statement("1", "pg_catalog.pg_advisory_xact_lock(7594306396727371124)").bind({}),
    Statement("1", "pg_catalog.pg_get_object_address('schema', '{pg_catalog}', '{}')").bind({}),
)
_UPDATE_ACCESS = Statement("1", "idempotency.update_access()").bind({})
_GRANT = Statement(
    "1", "idempotency.grant_access(pg_catalog.quote_ident({role:text})::regrole, {level:text})"
)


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


def _script() -> str:
    return resources.files(__package__).joinpath("portable.sql").read_text("utf-8")


async def _create(transaction: Transaction) -> None:
    if await transaction.send([_OFFERED]):
        try:
            await transaction.send(["SAVEPOINT extension", "CREATE EXTENSION pg_idempotency"])
            return
        except Exception as error:
            if sqlstate_of(error) != "42501":
                raise
        await transaction.send(["ROLLBACK TO extension"])
    await transaction.send([_script()])


async def _update(transaction: Transaction, found: Installation) -> None:
    if found.edition == "portable":
        await transaction.send([_script()])
    else:
        offered = await transaction.send([_OFFERED])
        if not offered or _is_older(offered[0][0], _RELEASE):
            raise UpdateRequiredError(
                f"the server lacks the files of pg_idempotency {_RELEASE}: "
                "install its package and restart, then update"
            )
        await transaction.send(["ALTER EXTENSION pg_idempotency UPDATE"])
    await transaction.send([_UPDATE_ACCESS])


async def _bring_up(transaction: Transaction, update: bool) -> Installation:
    found = await _look(transaction, locked=False)
    if not found or _is_older(found.version, _RELEASE):
        await transaction.send(_LOCK)
        found = await _look(transaction, locked=True)
    if found and not _is_older(found.version, _RELEASE):
        if found.edition == "portable" and await transaction.send([_IS_OPEN]) == [(True,)]:
            await transaction.send([_script()])
            return replace(found, action="updated")
        return found
    if found and not update:
        raise UpdateRequiredError(
            f"the database has pg_idempotency {found.version}, and this package needs {_RELEASE}: "
            "call install(db, update=True) as the role that installed it"
        )
    if not found:
        await _create(transaction)
    # A server may offer only an older release of the extension.
    made = await _look(transaction, locked=True)
    assert made
    if _is_older(made.version, _RELEASE):
        await _update(transaction, made)
        made = await _look(transaction, locked=True) or made
    return replace(made, action="updated" if found else "installed")


async def install(
    db: Source, /, *, update: bool = False, grant: Grants | None = None
) -> Installation:
    """Creates the extension if it can, else the portable edition, unless either is there.

    An older release is updated with `update`, and is an error without.  `grant` gives roles
    their levels, as in {"shop": "application"}.  Any number of instances may call it at once.
    """
    if not isinstance(grant, Mapping | None):
        raise InvalidArgumentError('grant must map roles to levels, as in {"shop": "application"}')
    grants = [
        _GRANT.bind({"role": role, "level": level})
        for role, levels in (grant or {}).items()
        for level in ([levels] if isinstance(levels, str) else levels)
    ]

    async def body(transaction: Transaction) -> Installation:
        await transaction.begin()
        installation = await _bring_up(transaction, update)
        if grants:
            await transaction.send([*_LOCK, *grants])
        await transaction.commit(writes=installation.action != "none" or bool(grants))
        return installation

    return await transact(db, body, isolation="read committed")
