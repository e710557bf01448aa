"""The errors of this package.  None of them quotes a payload.

What the work raises is passed on as it is.  So is any error of the server's that has no
class here, such as a missing privilege or a deferred constraint that fails at COMMIT.
"""


class IdempotencyError(Exception):
    """The base of them all.  `sqlstate` is set if the server raised it."""

    def __init__(self, message: str, sqlstate: str | None = None) -> None:
        super().__init__(message)
        self.sqlstate = sqlstate


class InvalidArgumentError(IdempotencyError, ValueError):
    """An argument is missing or malformed."""


class TooLargeError(IdempotencyError):
    """A key, response or checkpoint is larger than the server stores."""


class ConnectionLostError(IdempotencyError):
    """There was no connection, or it was lost.  The call committed nothing."""


class OutcomeUnknownError(IdempotencyError):
    """The call may have taken effect.  Repeat it with the same key."""


class TransactionStateError(IdempotencyError):
    """The connection cannot serve this call in the state that it is in."""


class TransactionEndedError(IdempotencyError):
    """The work ended, or aborted, the transaction that holds its key."""


class LeaseLostError(IdempotencyError):
    """Somebody else has taken the key over, or settled it."""


class UnfinishedError(IdempotencyError):
    """first_time found the key running or in doubt.  Do not acknowledge the message."""


class MismatchError(IdempotencyError):
    """first_time found the key used for another payload or operation."""


class NotInstalledError(IdempotencyError):
    """The database lacks pg_idempotency."""


class UpdateRequiredError(IdempotencyError):
    """The database has a release that is too old for this call."""


BY_SQLSTATE: dict[str, type[IdempotencyError]] = {
    "ID001": LeaseLostError,
    "ID002": LeaseLostError,
    "ID003": UnfinishedError,
    "ID004": MismatchError,
    "22004": InvalidArgumentError,
    "22021": InvalidArgumentError,
    "22023": InvalidArgumentError,
    "54000": TooLargeError,
}

ALREADY_RECORDED = "ID005"
NO_SUCH_STATEMENT = "26000"


def sqlstate_of(error: BaseException) -> str | None:
    """An ORM wraps the driver's error in one of its own."""
    return getattr(error, "sqlstate", None) or getattr(error.__cause__, "sqlstate", None)


def is_transient(error: BaseException) -> bool:
    """Whether the same transaction may succeed if it is run again."""
    return sqlstate_of(error) in ("40001", "40P01", NO_SUCH_STATEMENT)
