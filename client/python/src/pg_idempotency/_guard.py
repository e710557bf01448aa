"""Keeps the work inside the transaction that holds its key.

Every statement of psycopg's, from any cursor or ORM, goes through its connection's
wait().  That is where the guard stands.  What this package needs of a connection's
private state is all in this file.
"""

import functools
from typing import Any, TypeVar

import psycopg
from psycopg import pq
from psycopg.abc import PQGen

from ._errors import TransactionEndedError, TransactionStateError

T = TypeVar("T")
Connection = psycopg.Connection[Any] | psycopg.AsyncConnection[Any]

IDLE = pq.TransactionStatus.IDLE
ENDED = (
    "the work ended the transaction that holds its key: it must not COMMIT or ROLLBACK, "
    "but may nest a transaction of its driver's or its ORM's"
)


def prepared_names(conn: Connection) -> dict[Any, bytes]:
    """psycopg's list of prepared statements.

    Ours are kept there too, because psycopg deallocates them all on any rollback.
    """
    return conn._prepared._names


def depth(conn: Connection) -> int:
    """How many of psycopg's transaction blocks, and of our guards, are open."""
    return conn._num_transactions


class Guard:
    """Watches a connection while the work runs.  Entering it gives the work's own."""

    __slots__ = ("conn", "depth", "ended", "open", "outer", "prepares", "threshold", "wait")

    def __init__(self, conn: Connection, prepares: bool) -> None:
        self.conn: Any = conn
        self.prepares = prepares
        self.ended = False

    def __enter__(self) -> Any:
        conn = self.conn
        self.open = True
        self.outer = conn.__dict__.get("wait")
        self.wait = conn.wait
        conn.wait = self._wait

        # As in conn.transaction(), psycopg now refuses commit() and rollback().
        self.depth = conn._num_transactions
        conn._num_transactions += 1

        # Behind a pooler, what the work prepares would vanish or meet its namesake.
        if not self.prepares:
            self.threshold = conn.prepare_threshold
            conn.prepare_threshold = None

        twin: Any = object.__new__(_twin_class(conn.__class__))
        twin.__dict__ = conn.__dict__
        twin._idempotency_guard = self
        return twin

    def __exit__(self, *_: object) -> None:
        conn = self.conn
        self.open = False
        conn._num_transactions = self.depth
        if self.outer is None:
            del conn.wait
        else:
            conn.wait = self.outer
        self.wait = None
        if not self.prepares:
            conn.prepare_threshold = self.threshold

    def _wait(self, statement: PQGen[T], *args: Any, **kwargs: Any) -> Any:
        return self.wait(self._watch(statement), *args, **kwargs)

    def _watch(self, statement: PQGen[T]) -> PQGen[T]:
        self.check()
        result = yield from statement
        self.check()
        return result

    def check(self) -> None:
        if self.ended or self.conn.pgconn.transaction_status == IDLE:
            self.ended = True
            raise TransactionEndedError(ENDED)


def guard_of(conn: Connection) -> Guard | None:
    """The guard that lent this connection to some work, which must still be running."""
    guard: Guard | None = getattr(conn, "_idempotency_guard", None)
    if guard and not guard.open:
        raise TransactionStateError("the call that lent this connection has ended")
    return guard


@functools.cache
def _twin_class(base: type) -> type:
    """A class of connections that share another's state, until their guard is lifted."""

    def lent(name: str) -> property:
        def get(twin: Any) -> Any:
            guard_of(twin)
            return getattr(twin._idempotency_guard.conn, name)

        return property(get)

    members = {name: lent(name) for name in ("wait", "close", "cancel", "cancel_safe")}
    return type(
        base.__name__,
        (base,),
        {"__slots__": ("_idempotency_guard",), "__del__": lambda _: None, **members},
    )
