"""Idempotency keys in PostgreSQL.  pg_idempotency.aio has the same calls for asyncio."""

from collections.abc import Callable
from typing import TypeVar

from . import _external, _first_time, _install, _once, _records
from ._api import blocking, run_outside
from ._concurrency import drive
from ._errors import (
    ConnectionLostError,
    IdempotencyError,
    InvalidArgumentError,
    LeaseLostError,
    MismatchError,
    NotInstalledError,
    OutcomeUnknownError,
    TooLargeError,
    TransactionEndedError,
    TransactionStateError,
    UnfinishedError,
    UpdateRequiredError,
)
from ._http.exchange import Idempotency, current_idempotency
from ._lease import Attempt
from ._values import Answer, Installation, KeyRecord, Outcome, OutcomeEvent, Reconciled, Response
from ._version import __version__

__all__ = [
    "Answer",
    "Attempt",
    "ConnectionLostError",
    "Idempotency",
    "IdempotencyError",
    "Installation",
    "InvalidArgumentError",
    "KeyRecord",
    "LeaseLostError",
    "MismatchError",
    "NotInstalledError",
    "Outcome",
    "OutcomeEvent",
    "OutcomeUnknownError",
    "Reconciled",
    "Response",
    "TooLargeError",
    "TransactionEndedError",
    "TransactionStateError",
    "UnfinishedError",
    "UpdateRequiredError",
    "__version__",
    "current_idempotency",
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

erase_scope = blocking(_records.erase_scope)
first_time = blocking(_first_time.first_time)
first_time_batch = blocking(_first_time.first_time_batch)
first_time_external = blocking(_external.first_time_external)
forget = blocking(_records.forget)
inspect = blocking(_records.inspect)
install = blocking(_install.install)
list_keys = blocking(_records.list_keys)
once = blocking(_once.once)
once_external = blocking(_external.once_external)
purge = blocking(_records.purge)
reconcile = blocking(_external.reconcile)
run = blocking(_once.run)


def outside(work: Callable[[], _T]) -> _T:
    """Runs `work()` outside the key's transaction, so that its writes survive a rollback.

    There the pool joins a transaction of its own, which commits when `work` returns.
    """
    result: _T = drive(run_outside(False, work))
    return result
