"""Django's connection, with an atomic block kept in step with the call's transaction."""

from typing import Any

import psycopg
from django.db import DEFAULT_DB_ALIAS, InterfaceError, OperationalError, connections, transaction
from django.db.backends.base.base import BaseDatabaseWrapper
from django.utils.connection import ConnectionProxy

from .._errors import InvalidArgumentError, TransactionEndedError, TransactionStateError
from .._sources import CONNECT_TIMEOUT, Loan, Source, no_connection
from .._transaction import ABORTED


class _Loan(Loan):
    """An outermost block sends nothing itself, so the call's BEGIN and COMMIT are the block's."""

    def __init__(self, db: Any) -> None:
        self.db = db
        self.block = transaction.atomic(db.alias)
        self.block.__enter__()
        self.conn = db.connection
        self.callbacks = len(db.run_on_commit)

    async def flush(self) -> None:
        if self.db.needs_rollback:
            raise TransactionEndedError(ABORTED)

    async def discard(self) -> None:
        self.db.needs_rollback = False
        del self.db.run_on_commit[self.callbacks :]

    async def end(self, kept: bool) -> None:
        if self.conn.closed:
            self.db.close()
        elif not kept:
            self.db.needs_rollback = True
        self.block.__exit__(None, None, None)


class _SpareLoan(Loan):
    def __init__(self, db: Any) -> None:
        options = {"connect_timeout": CONNECT_TIMEOUT, **db.settings_dict["OPTIONS"]}
        options.pop("pool", None)
        self.db = type(db)({**db.settings_dict, "OPTIONS": options, "AUTOCOMMIT": True}, db.alias)
        self.db.connect()
        self.conn = self.db.connection

    async def end(self, kept: bool) -> None:
        self.db.close()


class _Source(Source):
    async def borrow(self, timeout: float | None) -> Loan:
        if self.db.in_atomic_block and self.db.needs_rollback:
            raise TransactionStateError("the transaction has failed: leave its atomic block first")
        try:
            return _Loan(self.db)
        except (OperationalError, InterfaceError) as error:
            raise no_connection(error) from error

    async def borrow_spare(self) -> Loan:
        try:
            return _SpareLoan(self.db)
        except (OperationalError, psycopg.OperationalError) as error:
            raise no_connection(error) from error


def source_of(db: object) -> Source | None:
    if isinstance(db, ConnectionProxy):
        db = connections[getattr(db, "alias", DEFAULT_DB_ALIAS)]
    if not isinstance(db, BaseDatabaseWrapper):
        return None
    if getattr(db, "Database", None) is not psycopg:
        raise InvalidArgumentError(f"the database {db.alias!r} must be PostgreSQL, on psycopg 3")
    return _Source(db, is_async=False)
