"""The calls of pg_idempotency, for asyncio.  Their work may be a coroutine function."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

from . import _external, _first_time, _install, _once, _records
from ._api import awaiting, run_outside
from ._lease import AsyncAttempt
from ._values import Response

__all__ = [
    "AsyncAttempt",
    "Response",
    "erase_scope",
    "first_time",
    "first_time_batch",
    "first_time_external",
    "forget",
    "inspect",
    "install",
    "list_keys",
    "once",
    "once_external",
    "outside",
    "purge",
    "reconcile",
    "run",
]

_T = TypeVar("_T")

erase_scope = awaiting(_records.erase_scope)
first_time = awaiting(_first_time.first_time)
first_time_batch = awaiting(_first_time.first_time_batch)
first_time_external = awaiting(_external.first_time_external)
forget = awaiting(_records.forget)
inspect = awaiting(_records.inspect)
install = awaiting(_install.install)
list_keys = awaiting(_records.list_keys)
once = awaiting(_once.once)
once_external = awaiting(_external.once_external)
purge = awaiting(_records.purge)
reconcile = awaiting(_external.reconcile)
run = awaiting(_once.run)


async def outside(work: Callable[[], Awaitable[_T]]) -> _T:
    """Runs `work()` outside the key's transaction, so that its writes survive a rollback.

    There the pool joins a transaction of its own, which commits when `work` returns.
    """
    result: _T = await run_outside(True, work)
    return result
