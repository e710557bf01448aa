"""SQLAlchemy's engines, connections and sessions, on psycopg 2, psycopg 3 or asyncpg.

An engine joins below the ORM: in the work, its pool hands out DB-API connections that are
Borrowers.  This file uses SQLAlchemy's blocking objects only, through a greenlet if need be.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, cast

import sqlalchemy
from sqlalchemy import Engine, NullPool, QueuePool, event, exc
from sqlalchemy.ext.asyncio import AsyncConnection, AsyncEngine, AsyncSession, async_scoped_session
from sqlalchemy.orm import Session, scoped_session

from .._concurrency import drive
from .._context import Borrower, Context, context_of, contexts, entered
from .._errors import IdempotencyError, InvalidArgumentError, TransactionStateError
from .._sources import Connection, Driver, Source, no_connection
from .._transaction import STAYED
from .._values import logger
from .dbapi import Asyncpg, Bridge, Psycopg2, directly
from .joined import Cursor, JoinedConnection, borrower_of, patching

_DRIVERS = ("psycopg", "psycopg2", "asyncpg")
# Keys of Session.info.
_TX, _CONTEXT = "pg_idempotency.tx", "pg_idempotency.context"
_ERRORS = (exc.SQLAlchemyError, IdempotencyError)


async def _in_greenlet(function: Callable[[], Any]) -> Any:
    return await _greenlets.run_sync(lambda _: function())


_greenlets = AsyncSession()


def _bridge(engine: Engine) -> Bridge:
    return _in_greenlet if engine.dialect.is_async else directly


def _driver(engine: Engine, pooled: Any, watched: bool = True) -> Driver:
    raw = pooled.driver_connection
    if engine.dialect.driver == "psycopg":
        from .psycopg import Psycopg

        return Psycopg(raw, watched)
    if engine.dialect.driver == "psycopg2":
        return Psycopg2(raw, watched)
    return Asyncpg(pooled.dbapi_connection, raw, _in_greenlet)


def _hand_over(borrower: Borrower) -> None:
    with borrower.context.turn:
        transaction = borrower.context.transaction
        if transaction and transaction.working and isinstance(transaction.driver, Psycopg2):
            transaction.driver.hand_over()


class _Cursor(Cursor):
    async def guarded(self, method: str, *args: Any, **kwargs: Any) -> Any:
        if getattr(self.cursor, "name", None):
            _hand_over(self.borrower)
        return await super().guarded(method, *args, **kwargs)


class _Joined(JoinedConnection):
    """Adds what SQLAlchemy's dialects call."""

    cursor_class = _Cursor
    #: The session that is using it.
    session: Session | None = None

    def close(self) -> None:
        if own := self.borrower.own:
            cast(_Connection, own).bridge = directly  # whoever closes it is in a greenlet already
        super().close()

    def terminate(self) -> None:
        if own := self.borrower.own:
            cast(_Connection, own).invalidate()
        self.close()

    def lobject(self, *args: Any, **kwargs: Any) -> Any:
        _hand_over(self.borrower)
        return drive(self.borrower.execute(None, lambda: self.target().lobject(*args, **kwargs)))

    def set_autocommit(self, value: bool) -> None:
        self.__setattr__("autocommit", value)

    def set_isolation_level(self, level: object) -> None:
        if self.borrower.own:
            self.target().set_isolation_level(level)
        if not hasattr(self.target(), "pgconn"):  # only psycopg 3 has no such level
            self.borrower.autocommit = level in (0, "autocommit")

    def commit(self) -> None:
        super().commit()
        transaction, session = self.borrower.context.transaction, self.session
        if transaction and session and not self.borrower.own:
            _postpone_after_commit(session, transaction.on_commit)


def _postpone_after_commit(session: Any, callbacks: list[Callable[[], object]]) -> None:
    """The session is about to tell its listeners of a commit that is only a savepoint's."""
    events = session.dispatch
    listeners = events.after_commit

    def postpone(session: Session) -> None:
        events.after_commit = listeners
        callbacks.append(lambda: listeners(session))

    if listeners:
        events.after_commit = postpone


def _check_out(engine: Engine, borrower: Borrower, info: dict[Any, Any]) -> Any:
    joined: Any = _Joined(borrower=borrower)
    pooled = NullPool(lambda: joined, reset_on_return=None, dialect=engine.dialect).connect()
    pooled.info.update(info)
    return pooled


class _Connection(Connection):
    #: A session or connection of the caller's, and its transaction that follows ours.
    callers: Any = None
    following: Any = None

    def __init__(
        self, engine: Engine, pooled: Any, driver: Driver, give_back: Callable[[], Any] | None
    ) -> None:
        super().__init__(driver, give_back)
        self.engine = engine
        self.bridge = _bridge(engine)
        self.pooled = pooled
        self.dbapi = pooled.dbapi_connection
        self.invalidate: Callable[[], object] = pooled.invalidate

    def join(self, context: Context, autocommit: bool) -> Any:
        return _check_out(self.engine, Borrower(context, self.dbapi, autocommit), self.pooled.info)

    def make_tx(self, context: Context) -> Any:
        bind = sqlalchemy.Connection(self.engine, self.join(context, autocommit=False))
        options: Any = {"expire_on_commit": False, "close_resets_only": False}
        if self.engine.dialect.is_async:
            session: Any = AsyncSession(**options)
            plain = session.sync_session
            session.bind = AsyncConnection(AsyncEngine(self.engine), bind)
        else:
            session = plain = Session(**options)
        plain.bind = bind
        plain.info[_TX] = context
        context.sessions.add(plain)
        return session

    async def end_work(self, context: Context, keep: bool) -> None:
        if context.sessions or self.callers:
            await self.bridge(lambda: self._end_sessions(context, keep))

    def _end_sessions(self, context: Context, keep: bool) -> None:
        """A session that the work has left open commits with the key."""
        if keep and isinstance(self.callers, Session):
            self.callers.flush()
        for session in list(context.sessions):
            if (
                session.in_transaction()
                and session is not self.callers
                and _serves(context, session)
            ):
                if keep:
                    with entered(context):
                        session.commit()
                else:
                    with suppress(*_ERRORS):
                        session.rollback()
            if session.info.get(_TX) is context:
                with suppress(*_ERRORS):
                    session.close()
                    session.bind.close()

    async def release(self, committed: bool, callbacks: Sequence[Callable[[], object]]) -> None:
        def release() -> None:
            with ExitStack() as stack:
                if self.give_back:
                    stack.callback(self.give_back)
                if self.driver.state() == "closed" and not self.lender:
                    self.invalidate()
                if self.following and committed:
                    self.following.commit()
                elif self.following:
                    with suppress(*_ERRORS):
                        self.following.rollback()
            for callback in callbacks:
                try:
                    callback()
                except Exception:
                    logger.exception("an after_commit listener failed")

        await self.bridge(release)

    def share(self) -> Connection:
        shared: Any = super().share()
        shared.callers = shared.following = None
        shared.invalidate = lambda: None
        return shared  # type: ignore[no-any-return]


def _serves(context: Context, session: Session) -> bool:
    """Whether the session has joined the context, or will when it sends its first statement."""
    if joined := session.info.get(_TX) or session.info.get(_CONTEXT):
        return joined is context
    try:
        bind = session.get_bind()
    except exc.UnboundExecutionError:
        return False
    return isinstance(bind, Engine) and bind.pool is context.pool


def _teach(engine: Engine) -> None:
    """Makes the engine's pool join.  dispose() gives an engine a new pool, so each call asks."""
    pool: Any = engine.pool
    with patching:
        if "connect" in vars(pool):
            return
        connect = pool.connect

        def connect_or_join() -> Any:
            context = context_of(pool)
            if context is None:
                return connect()
            if context.transaction:
                held: Any = context.transaction.connection
                return held.join(context, held.driver.autocommit)
            pooled = connect()
            own = _Connection(engine, pooled, _driver(engine, pooled), pooled.close)
            return _check_out(
                engine, Borrower(context, own.dbapi, own.driver.autocommit, own), pooled.info
            )

        pool.connect = connect_or_join
        if not event.contains(engine, "commit", _refuse_stray_commit):
            event.listen(engine, "commit", _refuse_stray_commit)


def _refuse_stray_commit(connection: sqlalchemy.Connection) -> None:
    context = context_of(connection.engine.pool)
    transaction = context and context.transaction
    if (
        transaction
        and transaction.working
        and not borrower_of(connection.connection.dbapi_connection)
    ):
        raise TransactionStateError(
            "this session or connection was in use before the key's transaction began, so its "
            "commit would not be part of it: open it in the work, or write through `tx`"
        )


@event.listens_for(Session, "after_transaction_create")
def _note_session(session: Session, transaction: Any) -> None:
    if transaction.parent is None:
        session.info.pop(_CONTEXT, None)
        for context in contexts():
            context.sessions.add(session)


@event.listens_for(Session, "after_begin")
def _note_connection(session: Session, _: object, connection: sqlalchemy.Connection) -> None:
    dbapi = connection.connection.dbapi_connection
    if borrower := borrower_of(dbapi):
        if borrower.context.is_outside and session not in borrower.context.sessions:
            # What it has not sent yet is the work's, and would commit with no key.
            raise TransactionStateError(STAYED)
        vars(dbapi)["session"] = session
        session.info[_CONTEXT] = borrower.context
        borrower.context.sessions.add(session)


class _Source(Source):
    registry: Any = None

    def __init__(self, db: Any, is_async: bool) -> None:
        super().__init__(db, is_async)
        self.is_pool = isinstance(db, Engine)
        self.engine: Engine = (db.get_bind() if isinstance(db, Session) else db).engine
        if self.engine.dialect.name != "postgresql" or self.engine.dialect.driver not in _DRIVERS:
            raise InvalidArgumentError("the engine must be on psycopg, psycopg2 or asyncpg")

    @property
    def pool(self) -> object:
        if "connect" not in vars(self.engine.pool):
            _teach(self.engine)
        return self.engine.pool

    async def borrow(self, timeout: float | None) -> Connection:
        try:
            borrowed: Connection = await _bridge(self.engine)(self._borrow)
        except (exc.DBAPIError, exc.TimeoutError, OSError) as error:
            raise no_connection(error) from error
        return borrowed

    def _borrow(self) -> Connection:
        with ExitStack() as stack:
            db = stack.enter_context(self.db.connect()) if self.is_pool else self.db
            bind = db.get_bind() if isinstance(db, Session) else db
            in_callers = db.in_transaction() or (
                isinstance(bind, sqlalchemy.Connection) and bind.in_transaction()
            )
            following = None if in_callers else db.begin()
            connection = db.connection() if isinstance(db, Session) else db
            pooled = connection.connection
            if lender := borrower_of(pooled.dbapi_connection):
                lent: Any = lender.own or lender.transaction.connection
                held: Any = lent.share()
                held.owned, held.lender = not in_callers, None if lender.own else lender
                if lender.own:
                    # The caller's statements, commits and rollbacks go straight to the driver.
                    held.driver = _driver(self.engine, lent.pooled, self.is_pool)
            else:
                held = _Connection(
                    self.engine, pooled, _driver(self.engine, pooled, self.is_pool), None
                )
                held.owned, held.invalidate = not in_callers, connection.invalidate

            # SQLAlchemy counts itself in a transaction even where the driver autocommits.
            idle = held.driver.autocommit and held.driver.state() == "idle"
            if held.lender or (in_callers and not idle):
                following = db.begin_nested()
                if isinstance(db, Session):
                    db.connection()  # which sends the savepoint
            if not self.is_pool:
                held.callers, held.following, held.exposed = db, following, True
            held.give_back = stack.pop_all().close
            return held  # type: ignore[no-any-return]

    def has_idle(self) -> bool:
        pool = self.engine.pool
        return self.is_pool and isinstance(pool, QueuePool) and pool.checkedin() > 0

    def spare_maker(self) -> Callable[[], Any]:
        engine = self.engine
        # A copy of the pool has its listeners, which is where applications set their role.
        return lambda: _Source(
            Engine(engine.pool.recreate(), engine.dialect, engine.url), self.is_async
        )

    async def close(self) -> None:
        await _bridge(self.engine)(self.engine.dispose)

    @contextmanager
    def stepping_out(self) -> Iterator[None]:
        """A scoped_session gives `outside` a session of its own."""
        if self.registry is None or not self.registry.has():
            yield
            return
        session = self.registry()
        self.registry.clear()
        try:
            yield
        finally:
            if self.registry.has():
                self.registry().close()
            self.registry.set(session)


def pool_of(scoped: "scoped_session[Any]") -> Source:
    """The engine of a scoped_session, whose session has let go of any connection."""
    session = scoped()
    if session.in_transaction():
        session.commit()
    source = _Source(session.get_bind(), is_async=False)
    source.registry = scoped.registry
    return source


def source_of(db: Any) -> Source | None:
    if isinstance(db, scoped_session | async_scoped_session):
        db = db()
    if isinstance(db, AsyncEngine):
        return _Source(db.sync_engine, is_async=True)
    if isinstance(db, AsyncConnection):
        return _Source(db.sync_connection, is_async=True)
    if isinstance(db, AsyncSession):
        return _Source(db.sync_session, is_async=True)
    return _Source(db, False) if isinstance(db, Engine | sqlalchemy.Connection | Session) else None
