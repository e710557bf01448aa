"""Django's connection, with an atomic block kept in step with the call's transaction."""

import functools
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from django.db import DEFAULT_DB_ALIAS, InterfaceError, OperationalError, connections, transaction
from django.db.backends.base.base import BaseDatabaseWrapper
from django.utils.connection import ConnectionProxy

from .._concurrency import drive
from .._context import Borrower, Context, context_of, contexts
from .._effects import HINT, WRITE, can_write, effects_of
from .._errors import InvalidArgumentError, TransactionEndedError, TransactionStateError
from .._sources import CONNECT_TIMEOUT, Connection, Driver, Source, no_connection
from .._transaction import ABORTED
from .dbapi import Psycopg2
from .joined import JoinedConnection, Proxy

_by_database: dict[Hashable, Any] = {}


def _driver(db: Any) -> Driver:
    if db.Database.__name__ == "psycopg2":
        return Psycopg2(db.connection)
    from .psycopg import Psycopg

    return Psycopg(db.connection)


class _InTransaction(Proxy):
    """The driver's connection, as Django expects it to look in an atomic block."""

    autocommit = False

    def target(self) -> Any:
        return self.raw


@contextmanager
def _cursors_without_hold(db: Any) -> Iterator[None]:
    """Django declares a cursor WITH HOLD if the driver is in autocommit, as it is for our BEGIN.

    Such a cursor cannot lock rows, and outlives the commit.  psycopg 3 cannot leave autocommit
    during a transaction, so Django is shown a stand-in while it makes a named cursor.
    """
    create, replaced = db.create_cursor, "create_cursor" in vars(db)

    def create_cursor(name: str | None = None) -> Any:
        raw = db.connection
        if name:
            db.connection = _InTransaction(raw=raw)
        try:
            return create(name)
        finally:
            db.connection = raw

    db.create_cursor = create_cursor
    try:
        yield
    finally:
        if replaced:
            db.create_cursor = create
        else:
            del db.create_cursor


class Atomic(Connection):
    """An outermost block sends nothing itself, so the call's BEGIN and COMMIT are the block's."""

    def __init__(self, db: Any) -> None:
        self.db = db
        with ExitStack() as stack:
            # A spare takes the place of the thread's connection, which is all that the ORM knows.
            if (usual := connections[db.alias]) is not db:
                connections[db.alias] = db
                stack.callback(connections.__setitem__, db.alias, usual)
            outermost = db.get_autocommit()
            stack.enter_context(transaction.atomic(db.alias))
            super().__init__(_driver(db), stack.pop_all().close)
        self.owned, self.exposed = outermost, not outermost
        self.work = ExitStack()

    def make_tx(self, context: Context) -> Any:
        return JoinedConnection(borrower=Borrower(context, self.driver.raw, autocommit=False))

    def start_work(self, context: Context) -> None:
        if not self.owned:
            # So that the work's on_commit callbacks can be dropped without the caller's.
            self.work.enter_context(transaction.atomic(self.db.alias))
        if self.owned and self.driver.raw.autocommit:
            self.work.enter_context(_cursors_without_hold(self.db))
        for db in connections.all():
            guard = _watch if db is self.db else _refuse_write
            self.work.enter_context(db.execute_wrapper(functools.partial(guard, context)))

    async def end_work(self, context: Context, keep: bool) -> None:
        if keep and self.db.get_rollback():
            raise TransactionEndedError(ABORTED)
        if not (keep or self.owned):
            self.db.set_rollback(True)
        self.work.close()

    async def release(self, committed: bool, callbacks: Sequence[Callable[[], object]]) -> None:
        if self.driver.state() == "closed":
            self.db.close()
        else:
            # This drops the on_commit callbacks.  What we have committed stays.
            self.db.set_rollback(not committed if self.owned else self.undone)
        await super().release(committed, callbacks)


def _watch(work: Context, execute: Any, sql: Any, *more: Any) -> Any:
    assert work.transaction
    work.transaction.note(None, effects_of(sql))
    work.transaction.refuse_ending(sql)
    with work.transaction.watching():
        return execute(sql, *more)


def _writes(db: Any, sql: object) -> bool:
    effects = effects_of(sql)
    if db.vendor != "postgresql":
        return effects >= WRITE
    with db.wrap_database_errors:
        return drive(can_write(effects, _driver(db).send))


def _refuse_write(work: Context, execute: Any, sql: Any, params: Any, many: bool, call: Any) -> Any:
    db = call["connection"]
    joined = context_of(connections.settings[db.alias])
    has_own_key = joined and joined.transaction
    if work in contexts() and not (work.is_outside or has_own_key) and _writes(db, sql):
        raise TransactionStateError(
            f"a write to the database {db.alias!r} cannot commit with the key, which is in "
            f"{work.source.db.alias!r}: keep the keys there with `using`, or write in outside().  "
            + HINT
        )
    return execute(sql, params, many, call)


class _Source(Source):
    @property
    def pool(self) -> object:
        """It stands for the alias, whichever connection has that at the moment."""
        return connections.settings[self.db.alias]

    async def borrow(self, timeout: float | None) -> Connection:
        if self.db.in_atomic_block and self.db.get_rollback():
            raise TransactionStateError("the transaction has failed: leave its atomic block first")
        try:
            return Atomic(self.db)
        except (OperationalError, InterfaceError) as error:
            raise no_connection(error) from error

    def has_idle(self) -> bool:
        return self.db.connection is not None and self.db.autocommit

    def home(self) -> tuple[dict[Hashable, Any], Hashable]:
        return _by_database, (self.db.alias, self.db.settings_dict["NAME"])

    def spare_maker(self) -> Callable[[], Any]:
        kind, alias, settings = type(self.db), self.db.alias, self.db.settings_dict
        options = {"connect_timeout": CONNECT_TIMEOUT, **settings["OPTIONS"]}
        options.pop("pool", None)
        settings = {**settings, "OPTIONS": options, "AUTOCOMMIT": True}

        def make() -> Source:
            db = kind(settings, alias)
            db.inc_thread_sharing()
            return _Source(db, is_async=False)

        return make

    async def close(self) -> None:
        self.db.close()


def source_of(db: object) -> Source | None:
    if isinstance(db, ConnectionProxy):
        db = connections[getattr(db, "alias", DEFAULT_DB_ALIAS)]
    if not isinstance(db, BaseDatabaseWrapper):
        return None
    if db.vendor != "postgresql":
        raise InvalidArgumentError(f"the database {db.alias!r} must be PostgreSQL")
    return _Source(db, is_async=False)
