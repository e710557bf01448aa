"""The calls of pg_idempotency, for asyncio.  Their work may be a coroutine function."""

from . import _external, _first_time, _install, _once, _records
from ._api import awaiting
from ._lease import AsyncAttempt
from ._values import Response

__all__ = [
    "AsyncAttempt",
    "Response",
    "first_time",
    "first_time_batch",
    "inspect",
    "install",
    "once",
    "once_external",
    "purge",
    "reconcile",
    "run",
]

first_time = awaiting(_first_time.first_time)
first_time_batch = awaiting(_first_time.first_time_batch)
inspect = awaiting(_records.inspect)
install = awaiting(_install.install)
once = awaiting(_once.once)
once_external = awaiting(_external.once_external)
purge = awaiting(_records.purge)
reconcile = awaiting(_external.reconcile)
run = awaiting(_once.run)
