"""The drivers that take one statement at a time: psycopg 2, and asyncpg under SQLAlchemy."""

import os
import socket
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from .._sources import CONNECT_TIMEOUT, Driver, State
from .._statements import Query, Row

#: Calls a function that uses a DB-API connection.  An async driver's needs a greenlet.
Bridge = Callable[[Callable[[], Any]], Awaitable[Any]]

_STATES: dict[int, State] = {0: "idle", 1: "open", 2: "open", 3: "failed"}
_PAYLOADS = ("payload", "payloads", "request", "target", "headers", "body", "result", "checkpoint")


async def directly(function: Callable[[], Any]) -> Any:
    return function()


def libpq_state(raw: Any) -> State:
    return "closed" if raw.closed else _STATES.get(raw.info.transaction_status, "closed")


def hang_up(raw: Any) -> None:
    """Unlike close(), this is safe while another thread is using the connection."""
    with socket.socket(fileno=os.dup(raw.fileno())) as duplicate:
        duplicate.shutdown(socket.SHUT_RDWR)


class _DbApi(Driver):
    """The driver sends BEGIN, so that it knows of the transaction, as its cursors need."""

    def __init__(self, dbapi: Any, raw: Any, bridge: Bridge) -> None:
        self.dbapi = dbapi
        self.raw = raw
        self.bridge = bridge
        self.autocommit = dbapi.autocommit
        self.changed = False

    async def prepare(self, isolation: str | None, single: bool) -> list[str]:
        if self.state() == "idle" and self.dbapi.autocommit:
            self._set_autocommit(False)
            self.changed = True
        return [f"SET TRANSACTION ISOLATION LEVEL {isolation}" if isolation else ""]

    async def restore(self) -> None:
        if self.changed:
            self._set_autocommit(True)

    def _set_autocommit(self, value: bool) -> None:
        self.dbapi.autocommit = value

    async def send(self, statements: Sequence[str | Query]) -> list[Row]:
        rows: list[Row] = await self.bridge(lambda: self._send(statements))
        return rows

    def _send(self, statements: Sequence[str | Query]) -> list[Row]:
        rows = []
        cursor = self._cursor()
        for statement in self._merge(statements):
            if isinstance(statement, tuple):
                cursor.execute(*statement)
                rows = [tuple(row) for row in cursor.fetchall()]
            elif statement in ("COMMIT", "ROLLBACK"):
                getattr(self.dbapi, statement.lower())()
            elif statement:
                cursor.execute(statement)
        cursor.close()
        return rows

    def _cursor(self) -> Any:
        return self.dbapi.cursor()

    def _merge(self, statements: Sequence[str | Query]) -> list[str | tuple[str, Any]]:
        raise NotImplementedError


def _without_payloads(query: Query) -> Iterator[tuple[str, dict[str, Any]]]:
    """psycopg 2 writes values into a statement, and the server logs a statement that fails.

    So payloads go ahead, into settings that end with the transaction, by a query that refuses none.
    """
    from psycopg2.extensions import AsIs  # type: ignore[import-untyped]

    values = dict(zip(query.statement.types, query.parameters, strict=True))
    if ahead := {name: values[name] for name in _PAYLOADS if values.get(name) is not None}:
        setting = "pg_catalog.set_config('pg_idempotency.{0}', %({0})s::text, true) IS NULL"
        yield "SELECT " + ", ".join(map(setting.format, ahead)), ahead
    for name in ahead:
        values[name] = AsIs(f"pg_catalog.current_setting('pg_idempotency.{name}')")
    yield query.statement.named, values


class Psycopg2(_DbApi):
    def __init__(self, raw: Any) -> None:
        super().__init__(raw, raw, directly)

    def state(self) -> State:
        return libpq_state(self.raw)

    def _cursor(self) -> Any:
        from psycopg2.extensions import cursor

        return self.raw.cursor(cursor_factory=cursor)

    def _merge(self, statements: Sequence[str | Query]) -> list[str | tuple[str, Any]]:
        """It returns the rows of a string's last statement, so commands can go before a query."""
        merged: list[Any] = []
        for it in statements:
            if isinstance(it, Query):
                for sql, values in _without_payloads(it):
                    commands = ""
                    while merged and isinstance(merged[-1], str):
                        commands = f"{merged.pop()};{commands}"
                    merged.append((commands + sql, values))
            else:
                merged.append(it)
        return merged

    async def interrupt(self) -> None:
        # A server that waits for a lock would not notice that we have gone.
        for step in (self.raw.cancel, lambda: hang_up(self.raw)):
            with suppress(self.raw.Error, OSError):
                step()

    async def close(self) -> None:
        self.raw.close()


class Asyncpg(_DbApi):
    def state(self) -> State:
        """asyncpg does not tell a failed transaction from a good one."""
        if self.raw.is_closed():
            return "closed"
        return "open" if self.raw.is_in_transaction() else "idle"

    def _set_autocommit(self, value: bool) -> None:
        self.dbapi.set_isolation_level("autocommit" if value else None)

    def _merge(self, statements: Sequence[str | Query]) -> list[str | tuple[str, Any]]:
        return [
            (it.statement.numbered, it.parameters) if isinstance(it, Query) else it
            for it in statements
        ]

    async def interrupt(self) -> None:
        with suppress(Exception):
            await self.raw.close(timeout=CONNECT_TIMEOUT)  # which cancels a running statement

    async def close(self) -> None:
        self.raw.terminate()
