"""Where a call gets its connection: the caller's own, a pool, or an ORM."""

import importlib
import inspect
from contextlib import suppress
from datetime import timedelta
from typing import Any

import psycopg

from ._arguments import as_seconds
from ._concurrency import resolve
from ._errors import ConnectionLostError, InvalidArgumentError
from ._guard import Connection

CONNECT_TIMEOUT = 5
_BRIEFLY = 0.05


class Loan:
    """A connection, for the length of one transaction.  An ORM's adapter adds its state."""

    __slots__ = ("conn",)

    # Whether an open transaction is the call's to commit: a hook of the pool or ORM began it.
    owns_transaction = False

    def __init__(self, conn: Connection) -> None:
        self.conn = conn

    def for_work(self, tx: Connection) -> Any:
        """What the work is given."""
        return tx

    async def flush(self) -> None:
        """Sends what the ORM has held back of the work's writes."""

    async def discard(self) -> None:
        """Makes the ORM forget the work's writes, which are about to be rolled back."""

    async def end(self, kept: bool) -> None:
        """Gives the connection back, after the commit or the rollback."""


class Source:
    __slots__ = ("db", "is_async")

    is_pool = False

    def __init__(self, db: Any, is_async: bool) -> None:
        self.db = db
        self.is_async = is_async

    async def borrow(self, timeout: float | None) -> Loan:
        raise NotImplementedError

    def expect_spares(self) -> None:
        """Is called before the first borrow_spare(), while the connection is still good."""

    async def borrow_spare(self) -> Loan:
        """A connection that the work is not using, without queueing for it."""
        raise NotImplementedError


class ConnectionSource(Source):
    __slots__ = ("parameters",)

    async def borrow(self, timeout: float | None) -> Loan:
        return Loan(self.db)

    def expect_spares(self) -> None:
        options = () if self.db.closed else self.db.pgconn.info
        self.parameters = {"connect_timeout": CONNECT_TIMEOUT} | {
            option.keyword.decode(): option.val.decode() for option in options if option.val
        }

    async def borrow_spare(self) -> Loan:
        kind: Any = psycopg.AsyncConnection if self.is_async else psycopg.Connection
        try:
            return SpareLoan(await resolve(kind.connect(**self.parameters, prepare_threshold=None)))
        except psycopg.OperationalError as error:
            raise no_connection(error) from error


class SpareLoan(Loan):
    __slots__ = ()

    owns_transaction = True

    async def end(self, kept: bool) -> None:
        self.conn.pgconn.finish()


class PoolLoan(Loan):
    __slots__ = ("pool",)

    owns_transaction = True

    def __init__(self, conn: Connection, pool: Any) -> None:
        self.conn = conn
        self.pool = pool

    async def end(self, kept: bool) -> None:
        await resolve(self.pool.putconn(self.conn))


class PoolSource(Source):
    __slots__ = ()

    is_pool = True

    async def borrow(self, timeout: float | None) -> Loan:
        try:
            return PoolLoan(await resolve(self.db.getconn(timeout)), self.db)
        except psycopg.OperationalError as error:
            raise no_connection(error) from error

    async def borrow_spare(self) -> Loan:
        # To keep one of the pool's for the length of the work would not do: work that
        # uses the pool itself would deadlock once each connection was kept.
        with suppress(ConnectionLostError):
            return await self.borrow(_BRIEFLY)
        try:
            # This runs the pool's `configure`, where applications set their role.
            return SpareLoan(await resolve(self.db._connect(CONNECT_TIMEOUT)))
        except psycopg.OperationalError as error:
            raise no_connection(error) from error


def no_connection(error: Exception) -> ConnectionLostError:
    return ConnectionLostError(f"there is no connection to the database: {error}")


def pool_seconds(pool_timeout: timedelta | None) -> float | None:
    return None if pool_timeout is None else as_seconds("pool_timeout", pool_timeout)


def source_of(db: Any, is_async: bool) -> Source:
    if isinstance(db, psycopg.BaseConnection):
        source: Source = ConnectionSource(db, not isinstance(db, psycopg.Connection))
    elif hasattr(db, "getconn") and hasattr(db, "get_stats"):
        source = PoolSource(db, inspect.iscoroutinefunction(db.getconn))
    else:
        source = _orm_source(db)

    if source.is_async != is_async:
        kind, package = ("async", ".aio") if source.is_async else ("blocking", "")
        raise InvalidArgumentError(
            f"this {type(db).__name__} is {kind}, and needs the calls in pg_idempotency{package}"
        )
    return source


_ADAPTERS = {"django": ".django._source", "sqlalchemy": "._sqlalchemy"}


def _orm_source(db: object) -> Source:
    """Imports an ORM's adapter only for those who use that ORM."""
    for base in type(db).__mro__:
        adapter = _ADAPTERS.get(base.__module__.partition(".")[0])
        if adapter and (found := importlib.import_module(adapter, __package__).source_of(db)):
            source: Source = found
            return source
    raise InvalidArgumentError(
        "db must be a connection or pool of psycopg 3, a connection of Django, or an engine, "
        f"connection or session of SQLAlchemy, not {type(db).__module__}.{type(db).__name__}"
    )
