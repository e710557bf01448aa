"""What a pool hands out in the work: a Borrower that looks like the driver's connection."""

import copy
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from .._concurrency import drive
from .._context import Borrower
from .._errors import TransactionStateError
from .._sources import Source
from .._sources import source_of as source_of_any

#: Is held while a pool is taught to join, which must happen once.
patching = threading.Lock()

_COPIES = ("copy", "copy_expert", "copy_from", "copy_to")


class Proxy:
    """It has the attributes of its target, and passes for one in isinstance()."""

    borrower: Borrower

    def __init__(self, **attributes: Any) -> None:
        vars(self).update(attributes)

    def target(self) -> Any:
        raise NotImplementedError

    def __getattr__(self, name: str) -> Any:
        return getattr(self.target(), name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self.target(), name, value)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.target())


class _BaseCursor(Proxy):
    cursor: Any
    dbapi: Any

    def target(self) -> Any:
        return self.cursor

    async def guarded(self, method: str, *args: Any, **kwargs: Any) -> Any:
        if self.dbapi is not self.borrower.dbapi:
            raise TransactionStateError("this cursor is older than the key's transaction")
        execute = getattr(self.cursor, method)
        sql = args[0] if args else kwargs.get("query", kwargs.get("sql"))
        result = await self.borrower.execute(sql, lambda: execute(*args, **kwargs))
        return self if result is self.cursor else result


class Cursor(_BaseCursor):
    def __getattr__(self, name: str) -> Any:
        if name in ("execute", "executemany", "callproc", "stream") or name in _COPIES:
            return lambda *args, **kwargs: drive(self.guarded(name, *args, **kwargs))
        return getattr(self.cursor, name)

    def __iter__(self) -> Any:
        return iter(self.cursor)

    def __next__(self) -> Any:
        return next(self.cursor)

    def __enter__(self) -> "Cursor":
        return self

    def __exit__(self, *_: object) -> None:
        self.cursor.close()


class AsyncCursor(_BaseCursor):
    def __getattr__(self, name: str) -> Any:
        if name in ("execute", "executemany"):
            return lambda *args, **kwargs: self.guarded(name, *args, **kwargs)
        return getattr(self.cursor, name)

    @asynccontextmanager
    async def copy(self, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        async with await self.guarded("copy", *args, **kwargs) as copy:
            yield copy

    async def stream(self, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        async for row in await self.guarded("stream", *args, **kwargs):
            yield row

    def __aiter__(self) -> Any:
        return aiter(self.cursor)

    def __anext__(self) -> Any:
        return anext(self.cursor)

    async def __aenter__(self) -> "AsyncCursor":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.cursor.close()


class _Block:
    """psycopg's transaction(): the borrower's whole transaction, or a savepoint in it."""

    def __init__(
        self, borrower: Borrower, savepoint_name: str | None = None, force_rollback: bool = False
    ) -> None:
        self.borrower = borrower
        self.savepoint_name = savepoint_name
        self.name = f"pg_idempotency_block_{id(self)}"
        self.force_rollback = force_rollback

    async def _send(self, sql: str) -> None:
        await self.borrower.execute(sql, lambda: self.borrower.send(sql))

    async def __aenter__(self) -> "_Block":
        borrower = self.borrower
        self.nested, self.autocommit = borrower.active, borrower.autocommit
        borrower.autocommit = False
        if self.nested:
            await self._send(f"SAVEPOINT {self.name}")
        elif borrower.own and self.autocommit:
            await self._send("BEGIN")
        else:
            await borrower.before()
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, _: object) -> bool:
        from psycopg import Rollback

        commit = not (error or self.force_rollback)
        self.borrower.autocommit = self.autocommit
        if not self.nested:
            await self.borrower.end(commit)
        elif commit:
            await self._send(f"RELEASE {self.name}")
        else:
            await self._send(f"ROLLBACK TO {self.name}; RELEASE {self.name}")
        return isinstance(error, Rollback) and (error.transaction or self) is self

    def __enter__(self) -> "_Block":
        return drive(self.__aenter__())

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        return drive(self.__aexit__(kind, error, traceback))


class _BaseConnection(Proxy):
    cursor_class: type[_BaseCursor] = Cursor

    def target(self) -> Any:
        return self.borrower.dbapi

    @property
    def autocommit(self) -> Any:
        """In the key's transaction it is the borrower's, as the driver's is ours to set."""
        return self.target().autocommit if self.borrower.own else self.borrower.autocommit

    def __setattr__(self, name: str, value: Any) -> None:
        """The key's transaction has its settings already."""
        if name == "autocommit":
            self.borrower.autocommit = value
        if self.borrower.own or name not in ("autocommit", "isolation_level"):
            setattr(self.target(), name, value)

    def cursor(self, *args: Any, **kwargs: Any) -> Any:
        dbapi = self.target()
        cursor = type(dbapi).cursor(dbapi, *args, **kwargs)
        return self.cursor_class(
            borrower=self.borrower, cursor=cursor, dbapi=dbapi, connection=self
        )

    def execute(self, query: Any, params: Any = None, *, binary: bool = False, **more: Any) -> Any:
        return self.cursor(binary=binary).execute(query, params, **more)

    def transaction(self, *args: Any, **kwargs: Any) -> _Block:
        return _Block(self.borrower, *args, **kwargs)


class JoinedConnection(_BaseConnection):
    def commit(self) -> None:
        drive(self.borrower.end(commit=True))

    def rollback(self) -> None:
        drive(self.borrower.end(commit=False))

    def close(self) -> None:
        drive(self.borrower.close())

    def __enter__(self) -> "JoinedConnection":
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        drive(self.borrower.end(commit=kind is None))


class AsyncJoinedConnection(_BaseConnection):
    cursor_class = AsyncCursor

    async def commit(self) -> None:
        await self.borrower.end(commit=True)

    async def rollback(self) -> None:
        await self.borrower.end(commit=False)

    async def close(self) -> None:
        await self.borrower.close()

    async def __aenter__(self) -> "AsyncJoinedConnection":
        return self

    async def __aexit__(self, kind: object, *_: object) -> None:
        await self.borrower.end(commit=kind is None)


def borrower_of(connection: object) -> Borrower | None:
    return connection.borrower if issubclass(type(connection), _BaseConnection) else None  # type: ignore[attr-defined]


def source_of(db: object) -> Source | None:
    """A call on `tx` nests in the work's transaction, and is undone if `tx` rolls back."""
    borrower = borrower_of(db)
    if borrower is None:
        return None
    if borrower.own:
        return source_of_any(borrower.dbapi)
    source = copy.copy(borrower.context.source)
    source.lender = borrower
    return source
