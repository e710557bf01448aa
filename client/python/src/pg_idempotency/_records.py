"""Looking at records, and deleting those that have expired."""

from dataclasses import fields

from ._arguments import as_id, check_positive
from ._sources import Source
from ._transaction import transact
from ._values import Id, KeyRecord
from ._wire import Statement

_COLUMNS = ", ".join(field.name for field in fields(KeyRecord))
_INSPECT = Statement(f"SELECT {_COLUMNS} FROM idempotency.inspect({{scope:text}}, {{key:text}})")
_PURGE = Statement("SELECT idempotency.purge({batch_size:int})")


async def inspect(db: Source, /, *, scope: Id, key: Id) -> KeyRecord | None:
    """What happened to a request, or None if its key is unknown or has expired."""
    values = {"scope": as_id("scope", scope), "key": as_id("key", key)}
    rows = await transact(db, lambda it: it.whole(_INSPECT, values, writes=False))
    return KeyRecord(*rows[0]) if rows else None


async def purge(db: Source, /, *, batch_size: int = 1000) -> int:
    """Deletes every expired record, a batch to a transaction, and returns how many."""
    check_positive("batch_size", batch_size)
    total = 0
    while True:
        [[deleted]] = await transact(db, lambda it: it.whole(_PURGE, {"batch_size": batch_size}))
        total += int(deleted)
        if deleted < batch_size:
            return total
