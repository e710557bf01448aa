"""One call's hold on one connection: the rules for transactions are kept here."""

import functools
import os
import socket
import threading
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from contextvars import ContextVar
from typing import Any, TypeVar

import psycopg
from psycopg import IsolationLevel, pq

from ._concurrency import call, resolve
from ._errors import (
    ALREADY_RECORDED,
    NO_SUCH_STATEMENT,
    ConnectionLostError,
    IdempotencyError,
    InvalidArgumentError,
    OutcomeUnknownError,
    TransactionEndedError,
    TransactionStateError,
    is_transient,
    sqlstate_of,
)
from ._guard import ENDED, IDLE, Connection, Guard, depth, guard_of
from ._sources import CONNECT_TIMEOUT, Loan, Source
from ._wire import Batch, Row, Statement

T = TypeVar("T")
Values = dict[str, Any]

RETRIES = 5
ABORTED = (
    "a statement of the work failed, and aborted its transaction: "
    "to go on after an error, run the statement in a nested transaction"
)

_INTRANS, _INERROR = pq.TransactionStatus.INTRANS, pq.TransactionStatus.INERROR
_NO_VALUES: Values = {}
_BEGIN, _COMMIT = Statement("BEGIN"), Statement("COMMIT")
_NOTHING = Statement("", prepare=False)
_BACKEND_PID = Statement("SELECT pg_catalog.pg_backend_pid()", prepare=False)
# We hold the key, so only the work can have undone its claim or our savepoint.
_UNDONE = ("ID001", "ID002", ALREADY_RECORDED, "3B001")

# The transactions whose work this thread or task is running.
_enclosing: ContextVar[tuple["Transaction", ...]] = ContextVar("pg_idempotency", default=())
_holders = threading.Lock()


class _Facts:
    """What is known of a connection, kept on the connection itself."""

    holder: "Transaction | None" = None
    # Whether a prepared statement stays prepared.  Behind a pooler it does not.
    direct: bool | None = None
    # Whether the last exchange committed, but had its wait for a standby cancelled.
    unreplicated = False

    def notice(self, diag: psycopg.errors.Diagnostic) -> None:
        self.unreplicated |= diag.source_function == "SyncRepWaitForLSN"


def _learn(conn: Connection) -> _Facts:
    facts: _Facts = conn.__dict__.setdefault("_idempotency", _Facts())
    conn.add_notice_handler(facts.notice)
    return facts


@functools.cache
def command(sql: str) -> Statement:
    return Statement(sql, prepare=False)


class Transaction:
    """A transaction on an idle or pooled connection, and a savepoint on any other.

    It opens with its first statement and commits with its last, each in one round trip.
    """

    __slots__ = (
        "adopted",
        "conn",
        "depth",
        "facts",
        "guard",
        "is_async",
        "isolation",
        "joined",
        "kept",
        "loan",
        "open",
        "outer",
        "prepares",
    )

    def __init__(self, loan: Loan, is_async: bool, isolation: IsolationLevel | None) -> None:
        self.loan = loan
        self.is_async = is_async
        self.isolation = isolation
        self.open = self.kept = self.prepares = False
        self.joined = True
        self.guard: Guard | None = None

    async def run(self, body: Callable[["Transaction"], Awaitable[T]]) -> T:
        """Rolls back whatever the body leaves uncommitted, and ends the loan."""
        try:
            self._hold(self.loan.conn)
            try:
                if self.conn.prepare_threshold is not None:
                    # Once a transaction has run a query, its isolation cannot be set.
                    if self.facts.direct is None and not (self.adopted and self.isolation):
                        # A pooler gives its clients process ids of its own making.
                        [[pid]] = await self.send([_BACKEND_PID])
                        self.facts.direct = pid == self.conn.pgconn.backend_pid
                    self.prepares = bool(self.facts.direct)
                return await body(self)
            finally:
                try:
                    if self.open:
                        await self._roll_back()
                finally:
                    self.facts.holder = self.outer
        finally:
            await self.loan.end(self.kept)

    def _hold(self, conn: Connection) -> None:
        lender = guard_of(conn)
        self.conn: Connection = lender.conn if lender else conn
        self.facts: _Facts = conn.__dict__.get("_idempotency") or _learn(conn)
        with _holders:
            outer = self.outer = self.facts.holder
            if outer and outer not in _enclosing.get() and not (lender and lender is outer.guard):
                raise TransactionStateError("another call is using this connection: share a pool")
            status = conn.pgconn.transaction_status
            if status not in (IDLE, _INTRANS) or conn.pgconn.pipeline_status:
                if conn.closed:
                    raise ConnectionLostError("the connection is closed")
                if status == _INERROR:
                    raise TransactionStateError("the transaction has failed: roll it back first")
                raise TransactionStateError("the connection is in a pipeline, or in a statement")
            self.open = self.adopted = (
                status == _INTRANS and self.loan.owns_transaction and not outer
            )
            self.joined = status == _INTRANS and not self.adopted
            self.depth = depth(conn)
            self.facts.holder = self

    @property
    def savepoint(self) -> str:
        return f"pg_idempotency_{self.depth}"

    def _opening(self) -> Statement:
        if self.joined:
            return command(f"SAVEPOINT {self.savepoint}")
        level, read_only = self.isolation or self.conn.isolation_level, self.conn.read_only
        if level is None and read_only is None:
            return _NOTHING if self.adopted else _BEGIN
        if not isinstance(level, IsolationLevel | None):
            raise InvalidArgumentError("isolation must be a psycopg.IsolationLevel")
        sql = "SET TRANSACTION" if self.adopted else "BEGIN"
        sql += f" ISOLATION LEVEL {level.name.replace('_', ' ')}" if level else ""
        return command(sql + {None: "", True: " READ ONLY", False: " READ WRITE"}[read_only])

    def _closing(self) -> Statement:
        return command(f"RELEASE {self.savepoint}") if self.joined else _COMMIT

    def marker(self, verb: str) -> Statement:
        """A command on a savepoint that lies between the claim and the work."""
        return command(f"{verb} {self.savepoint}_work")

    def begin(self, statements: Sequence[Statement], values: Values) -> Awaitable[list[Row]]:
        batch = Batch(self.conn, [self._opening(), *statements], values, self.prepares)
        self.open = True
        return self._exchange(batch, commits=False)

    async def commit(
        self, statements: Sequence[Statement] = (), values: Values = _NO_VALUES, wrote: bool = True
    ) -> None:
        batch = Batch(self.conn, [*statements, self._closing()], values, self.prepares)
        try:
            await self._exchange(batch, commits=wrote and not self.joined)
        except (IdempotencyError, psycopg.Error) as error:
            if self.guard and sqlstate_of(error) in _UNDONE:
                raise TransactionEndedError(ENDED) from error
            raise
        self.open, self.kept = False, True

    async def whole(self, statement: Statement, values: Values, writes: bool = True) -> list[Row]:
        """Begins, runs a statement and commits, in one round trip."""
        opening = self._opening()
        statements = [statement] if opening is _BEGIN else [opening, statement, self._closing()]
        batch = Batch(self.conn, statements, values, self.prepares)
        self.open = True
        rows = await self._exchange(batch, commits=writes and not self.joined)
        self.open, self.kept = False, True
        return rows

    async def send(self, statements: Sequence[Statement], values: Values = _NO_VALUES) -> list[Row]:
        return await self._exchange(Batch(self.conn, statements, values, self.prepares), False)

    async def _exchange(self, batch: Batch, commits: bool) -> list[Row]:
        conn = self.conn
        self.facts.unreplicated = False
        try:
            if isinstance(conn, psycopg.Connection):
                with conn.lock:
                    rows = conn.wait(batch.exchange())
            else:
                async with conn.lock:
                    rows = await conn.wait(batch.exchange())
        except psycopg.OperationalError as error:
            if error.sqlstate:
                raise
            conn.pgconn.finish()
            if commits:
                raise OutcomeUnknownError(
                    "the connection was lost while committing: retry with the same key"
                ) from error
            raise ConnectionLostError(f"the connection was lost: {error}") from error
        except BaseException as error:
            if sqlstate_of(error) == NO_SUCH_STATEMENT:
                self.facts.direct = False
            # Interrupted in mid-exchange, the connection would read another's replies.
            if not conn.closed and conn.pgconn.pipeline_status:
                conn.pgconn.finish()
            raise
        if commits and self.facts.unreplicated:
            raise OutcomeUnknownError(
                "committed locally, but the wait for a synchronous standby was cancelled", "01000"
            )
        return rows

    async def lend(
        self, work: Callable[[Any], Any], keeps: Callable[[Any], bool] | None = None
    ) -> Any:
        """Runs the work, and makes sure that its transaction is still good.

        `keeps` says of the work's result whether its writes are to be committed.
        """
        conn, loan = self.conn, self.loan
        guard = self.guard = Guard(conn, self.prepares)
        token = _enclosing.set((*_enclosing.get(), self))
        kept = False
        try:
            with guard as tx:
                try:
                    result = await call(self.is_async, work, loan.for_work(tx))
                    if keeps is None or keeps(result):
                        if conn.pgconn.transaction_status == _INERROR:
                            raise TransactionEndedError(ABORTED)
                        await loan.flush()
                        kept = True
                finally:
                    if not kept:
                        await loan.discard()
        except Exception as error:
            if conn.closed:
                raise ConnectionLostError("the connection was lost during the work") from error
            if not isinstance(error, TransactionEndedError):
                guard.check()
            raise
        finally:
            _enclosing.reset(token)

        if conn.closed:
            raise ConnectionLostError("the connection was lost during the work")
        guard.check()
        return result

    async def interrupt(self) -> None:
        """Makes the server roll back while the work still runs, from any thread or task."""
        if self.guard:
            self.guard.ended = True
        # A server that waits for a lock would not notice that we have gone.
        with suppress(psycopg.Error):
            await resolve(self.conn.cancel_safe(timeout=CONNECT_TIMEOUT))
        with (
            suppress(psycopg.Error, OSError),
            socket.socket(fileno=os.dup(self.conn.fileno())) as duplicate,
        ):
            duplicate.shutdown(socket.SHUT_RDWR)

    async def close(self) -> None:
        """Closes an interrupted connection, once the work's statement has let go of it."""
        conn = self.conn
        if isinstance(conn, psycopg.Connection):
            with conn.lock:
                conn.pgconn.finish()
        else:
            async with conn.lock:
                conn.pgconn.finish()

    async def _roll_back(self) -> None:
        """Never hides the first error.  A connection that cannot roll back is closed."""
        conn = self.conn
        try:
            if conn.closed or conn.pgconn.transaction_status == IDLE:
                return
            if self.joined:
                await self.send([command(f"ROLLBACK TO {self.savepoint}"), self._closing()])
            else:
                await resolve(conn.rollback())
        except BaseException as error:
            conn.pgconn.finish()
            if not isinstance(error, psycopg.Error | IdempotencyError):
                raise


async def transact(
    source: Source,
    body: Callable[[Transaction], Awaitable[T]],
    pool_timeout: float | None = None,
    isolation: IsolationLevel | None = None,
    retries: int = RETRIES,
    *,
    repeatable: bool = True,
    spare: bool = False,
) -> T:
    """Gives `body` a transaction, and another if one of our own only lost a race.

    Unless the work is `repeatable`, there is no other once it has been started.
    """
    while True:
        loan = await (source.borrow_spare() if spare else source.borrow(pool_timeout))
        transaction = Transaction(loan, source.is_async, isolation)
        try:
            return await transaction.run(body)
        except Exception as error:
            final = transaction.joined or transaction.kept or (transaction.guard and not repeatable)
            if final or retries <= 0 or not is_transient(error):
                raise
        retries -= 1
