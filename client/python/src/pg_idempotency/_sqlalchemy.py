"""SQLAlchemy's engines, connections and sessions, on psycopg 3.

The work is given a Session of its own on the call's connection.  Its commit() and
rollback() act on a savepoint, and it cannot be used once the call has ended.
"""

from contextlib import AsyncExitStack, suppress
from typing import Any

import psycopg
from sqlalchemy import Connection, Engine, exc
from sqlalchemy.ext.asyncio import AsyncConnection, AsyncEngine, AsyncSession
from sqlalchemy.orm import Session

from ._concurrency import resolve
from ._errors import IdempotencyError, InvalidArgumentError
from ._guard import IDLE
from ._sources import Loan, Source, no_connection

_ERRORS = (exc.SQLAlchemyError, psycopg.Error, IdempotencyError)
_KINDS = (Engine, Connection, Session, AsyncEngine, AsyncConnection, AsyncSession)


class _Loan(Loan):
    """Keeps a transaction of SQLAlchemy's in step with ours, which does the committing."""

    def __init__(self, is_async: bool) -> None:
        self.is_async = is_async
        self.connection: Any = None
        self.session: Any = None
        self.callers_session: Any = None
        self.cleanup = AsyncExitStack()

    async def start(self, db: Any) -> None:
        if _is_engine(db):
            db = await resolve(db.connect())
            self.cleanup.push_async_callback(lambda: resolve(db.close()))

        joined = db.in_transaction() or _is_bound_to_transaction(db)
        self.owns_transaction = not joined
        self.transaction = None if joined else await resolve(db.begin())
        if isinstance(db, Session | AsyncSession):
            self.callers_session = db
            self.connection = await resolve(db.connection())
        else:
            self.connection = db
        raw = await _pooled_connection(self.connection)
        self.conn = raw.driver_connection
        if not isinstance(self.conn, psycopg.BaseConnection):
            raise InvalidArgumentError("the engine's URL must start with postgresql+psycopg://")

        # SQLAlchemy counts itself in a transaction even where the driver autocommits.
        if joined and not (self.conn.autocommit and self.conn.pgconn.transaction_status == IDLE):
            self.transaction = await resolve(db.begin_nested())
            if self.callers_session:
                await resolve(db.connection())  # which sends the savepoint

    def for_work(self, tx: Any) -> Any:
        self.session = (AsyncSession if self.is_async else Session)(
            self.connection,
            join_transaction_mode="create_savepoint",
            expire_on_commit=False,
            close_resets_only=False,
        )
        return self.session

    async def flush(self) -> None:
        if self.callers_session:
            await resolve(self.callers_session.flush())
        await resolve(self.session.commit())
        await resolve(self.session.close())

    async def discard(self) -> None:
        with suppress(*_ERRORS):
            await resolve(self.session.close())

    async def end(self, kept: bool) -> None:
        async with self.cleanup:
            if self.conn.closed:
                await resolve(self.connection.invalidate())
            if self.transaction and kept:
                await resolve(self.transaction.commit())
            elif self.transaction:
                with suppress(*_ERRORS):
                    await resolve(self.transaction.rollback())


def _is_engine(db: object) -> bool:
    return isinstance(db, Engine | AsyncEngine)


def _is_bound_to_transaction(db: object) -> bool:
    bind = db.get_bind() if isinstance(db, Session | AsyncSession) else None
    return isinstance(bind, Connection) and bind.in_transaction()


async def _pooled_connection(connection: Any) -> Any:
    if isinstance(connection, AsyncConnection):
        return await connection.get_raw_connection()
    return connection.connection


class _Source(Source):
    @property
    def is_pool(self) -> bool:  # type: ignore[override]
        return _is_engine(self.db)

    async def borrow(self, timeout: float | None) -> Loan:
        return await self._start(_Loan(self.is_async), self.db)

    async def borrow_spare(self) -> Loan:
        db = self.db.get_bind() if isinstance(self.db, Session | AsyncSession) else self.db
        engine = getattr(db, "sync_engine", db).engine
        loan = _Loan(self.is_async)
        # A copy of the pool has its listeners, which is where applications set their role.
        spare: Any = Engine(engine.pool.recreate(), engine.dialect, engine.url)
        if self.is_async:
            spare = AsyncEngine(spare)
        loan.cleanup.push_async_callback(lambda: resolve(spare.dispose()))
        return await self._start(loan, spare)

    async def _start(self, loan: _Loan, db: Any) -> Loan:
        try:
            await loan.start(db)
        except BaseException as error:
            await loan.cleanup.aclose()
            if isinstance(error, exc.OperationalError | exc.TimeoutError):
                raise no_connection(error) from error
            raise
        return loan


def source_of(db: object) -> Source | None:
    if not isinstance(db, _KINDS):
        return None
    return _Source(db, isinstance(db, AsyncEngine | AsyncConnection | AsyncSession))
