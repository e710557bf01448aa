"""The errors of this package.  None of them quotes a payload.

What the work raises is passed on as it is.  So is any error of the server's that has no
class here, such as a missing privilege or a deferred constraint that fails at COMMIT.
"""

from typing import Any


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
    """The key is running or in doubt.  Do not acknowledge the message."""


class MismatchError(IdempotencyError):
    """first_time found the key used for another payload or operation."""


class NotInstalledError(IdempotencyError):
    """The database lacks pg_idempotency."""


class UpdateRequiredError(IdempotencyError):
    """The database has a release that is too old for this package."""


_BY_SQLSTATE: dict[str, type[IdempotencyError]] = {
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


def sqlstate_of(error: BaseException | None) -> str | None:
    """psycopg 2 has a name of its own for it, and an ORM wraps the driver's error."""
    for it in (error, error and error.__cause__):
        if code := getattr(it, "sqlstate", None) or getattr(it, "pgcode", None):
            return str(code)
    return None


def is_transient(error: BaseException) -> bool:
    """Whether the same transaction may succeed if it is run again."""
    return sqlstate_of(error) in ("40001", "40P01", NO_SUCH_STATEMENT)


def translate(error: Exception) -> Exception:
    """Our class for what the server said to one of our statements, if we have one."""
    sqlstate = sqlstate_of(error)
    if sqlstate is None:
        return error
    # The detail and the context are left out, as they may quote data.
    diag: Any = getattr(error, "diag", None) or error.__cause__
    if hasattr(diag, "message_primary"):
        text, hint, position = diag.message_primary, diag.message_hint, diag.statement_position
    else:  # asyncpg
        text, hint, position = diag.message, diag.hint, diag.position
    if position and sqlstate == "3F000":
        return NotInstalledError(
            "pg_idempotency is not installed in this database: call install(db)", sqlstate
        )
    if position and sqlstate == "42883":
        return UpdateRequiredError(
            "the database has an older pg_idempotency: call install(db, update=True)", sqlstate
        )
    kind = _BY_SQLSTATE.get(sqlstate)
    return kind(f"{text}. {hint}" if hint else text, sqlstate) if kind else error
