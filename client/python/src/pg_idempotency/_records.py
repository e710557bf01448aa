"""Looking at records, and deleting them."""

import json
import time
from dataclasses import fields
from typing import Any

from ._arguments import as_id, as_request, check_positive
from ._concurrency import later
from ._reserve import Reserve, shared_by
from ._sources import Source
from ._statements import Query, Row, Statement
from ._transaction import transact
from ._values import Id, KeyRecord, logger

_FIELDS = [field.name for field in fields(KeyRecord)]
_JSON = ("result", "checkpoint")
_COLUMNS = ", ".join(f"{name}::text" if name in _JSON else name for name in _FIELDS)
_INSPECT = Statement(_COLUMNS, "idempotency.inspect({scope:text}, {key:text})")
_LIST_KEYS = Statement(
    _COLUMNS,
    "idempotency.list_keys({scope:text}, {subject:text}, {after_key:text}, {max_keys:int})",
)
_FORGET = Statement("*", "idempotency.forget({scope:text}, {key:text})")
_ERASE_SCOPE = Statement("*", "idempotency.erase_scope({scope:text})")
_PURGE = Statement("*", "idempotency.purge({batch_size:int})")
_NEEDS_PURGING = Statement("*", "idempotency.needs_purging()")

_BATCH = 1000
_FIRST_PURGE = 1.0
_PURGE_INTERVAL = 60.0


async def _read(db: Source, query: Query) -> list[KeyRecord]:
    def record(row: Row) -> KeyRecord:
        found = dict(zip(_FIELDS, row, strict=True))
        found |= {name: found[name] and json.loads(found[name]) for name in _JSON}
        found["body"] = None if found["body"] is None else bytes(found["body"])
        return KeyRecord(**found)

    return [record(row) for row in await transact(db, lambda it: it.whole(query, writes=False))]


async def _change(db: Source, query: Query) -> Any:
    [[value]] = await transact(db, lambda it: it.whole(query))
    return value


async def inspect(db: Source, /, *, scope: Id, key: Id) -> KeyRecord | None:
    """What happened to a request, or None if its key is unknown or has expired."""
    return next(iter(await _read(db, _INSPECT.bind(as_request(scope, key)))), None)


async def list_keys(
    db: Source, /, *, scope: Id, subject: Id | None = None, after_key: str = "", max_keys: int = 100
) -> list[KeyRecord]:
    """A scope's records, in the order of their keys.  The next page is after the last key."""
    check_positive("max_keys", max_keys)
    values = {
        "scope": as_id("scope", scope),
        "subject": None if subject is None else as_id("subject", subject),
        "after_key": after_key,
        "max_keys": max_keys,
    }
    return await _read(db, _LIST_KEYS.bind(values))


async def forget(db: Source, /, *, scope: Id, key: Id) -> bool:
    """Deletes a finished record, so that its key runs again.  Says whether there was one."""
    return bool(await _change(db, _FORGET.bind(as_request(scope, key))))


async def erase_scope(db: Source, /, *, scope: Id) -> int:
    """Removes the responses of a scope's records, and returns how many.  The keys stay used."""
    return int(await _change(db, _ERASE_SCOPE.bind({"scope": as_id("scope", scope)})))


async def purge(db: Source, /, *, batch_size: int = _BATCH) -> int:
    """Deletes every expired record, a batch to a transaction, and returns how many."""
    check_positive("batch_size", batch_size)
    total, deleted = 0, batch_size
    while deleted == batch_size:
        deleted = await _change(db, _PURGE.bind({"batch_size": batch_size}))
        total += deleted
    return total


def purge_soon(db: Source, wanted: bool) -> None:
    """Is called after each call, so that a process which makes none purges nothing."""
    if wanted and (shared := shared_by(db)).next_purge <= time.monotonic():
        shared.next_purge = time.monotonic() + _PURGE_INTERVAL
        later(db.is_async, _FIRST_PURGE, lambda: _purge_if_needed(shared.reserve))


async def _purge_if_needed(reserve: Reserve) -> None:
    try:
        [[more]] = await reserve.send(_NEEDS_PURGING.bind({}))
        while more:
            [[deleted]] = await reserve.send(_PURGE.bind({"batch_size": _BATCH}))
            more = deleted == _BATCH
    except Exception as error:
        logger.warning("expired keys could not be purged: %s", error)
