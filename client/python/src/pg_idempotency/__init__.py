"""Idempotency keys in PostgreSQL.  pg_idempotency.aio has the same calls for asyncio."""

from . import _external, _first_time, _install, _once, _records
from ._api import blocking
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
from ._http.serve import Idempotency
from ._lease import Attempt
from ._values import Answer, Installation, KeyRecord, Outcome, OutcomeEvent, Reconciled, Response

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

first_time = blocking(_first_time.first_time)
first_time_batch = blocking(_first_time.first_time_batch)
inspect = blocking(_records.inspect)
install = blocking(_install.install)
once = blocking(_once.once)
once_external = blocking(_external.once_external)
purge = blocking(_records.purge)
reconcile = blocking(_external.reconcile)
run = blocking(_once.run)
