"""The drivers that have no pipeline: psycopg 2, and asyncpg under SQLAlchemy."""

import functools
import os
import socket
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any

from .._sources import CONNECT_TIMEOUT, Driver, State
from .._statements import Query, Row, Statement

#: Calls a function that uses a DB-API connection.  An async driver's needs a greenlet.
Bridge = Callable[[Callable[[], Any]], Awaitable[Any]]

_STATES: dict[int, State] = {0: "idle", 1: "open", 2: "open", 3: "failed"}
_PAYLOADS = ("payload", "payloads", "request", "target", "headers", "body", "result", "checkpoint")


async def directly(function: Callable[[], Any]) -> Any:
    return function()


def state_of(transaction_status: int) -> State:
    """What libpq's transaction status means."""
    return _STATES.get(transaction_status, "closed")


def hang_up(raw: Any) -> None:
    """Unlike close(), this is safe while another thread is using the connection."""
    with socket.socket(fileno=os.dup(raw.fileno())) as duplicate:
        duplicate.shutdown(socket.SHUT_RDWR)


def _setting(isolation: str | None) -> str:
    """It is never left out, as a `single` statement too needs its COMMIT."""
    return f"SET TRANSACTION ISOLATION LEVEL {isolation}" if isolation else ""


def _without_payloads(query: Query) -> tuple[str | None, dict[str, Any], dict[str, Any]]:
    """psycopg 2 writes values into a statement, and the server logs a statement that fails.

    So payloads go ahead, into settings that end with the transaction, by a query that refuses none.
    Returns that query, its values, and the values for the query that was given.
    """
    from psycopg2.extensions import AsIs  # type: ignore[import-untyped]

    values = dict(zip(query.statement.types, query.parameters, strict=True))
    ahead = {name: values[name] for name in _PAYLOADS if values.get(name) is not None}
    for name in ahead:
        values[name] = AsIs(f"pg_catalog.current_setting('pg_idempotency.{name}')")
    setting = "pg_catalog.set_config('pg_idempotency.{0}', %({0})s::text, true) IS NULL"
    return "SELECT " + ", ".join(map(setting.format, ahead)) if ahead else None, ahead, values


@functools.cache
def _in_halves(statement: Statement) -> tuple[str, str]:
    """One query that keeps the statement's row in a setting, and one that answers with it."""
    keep = "pg_catalog.set_config('pg_idempotency.row', it::text, true) IS NULL"
    kept = f"CAST(pg_catalog.current_setting('pg_idempotency.row') AS {statement.row_type})"
    return Statement(keep, f"{statement.source} it").named, Statement(statement.columns, kept).named


class Psycopg2(Driver):
    """It sends several statements in one string, and returns the rows of the last.

    Its own BEGIN and COMMIT take a round trip each.  So we send them ourselves, in autocommit,
    if the connection is `watched`: the work reaches it only through a joined connection.
    """

    def __init__(self, raw: Any, watched: bool = False) -> None:
        self.raw = raw
        self.watched = watched
        self.autocommit = raw.autocommit

    def state(self) -> State:
        raw = self.raw
        return "closed" if raw.closed else state_of(raw.info.transaction_status)

    async def prepare(self, isolation: str | None, single: bool) -> list[str]:
        raw, ours = self.raw, False
        if self.state() == "idle":
            # With any of these, leaving autocommit would reset a setting of the session's.
            modes = raw.isolation_level, raw.readonly, raw.deferrable
            ours = self.watched and modes == (None, None, None)
            if raw.autocommit != ours:
                raw.autocommit = ours
        return ["BEGIN" if ours else "", _setting(isolation)]

    def hand_over(self) -> None:
        """Lets psycopg 2 know of our transaction, as named cursors and large objects need.

        It sends a BEGIN before its next statement, to which the server answers with a warning.
        """
        if self.raw.autocommit and self.state() == "open":
            self.raw.autocommit = False

    async def restore(self) -> None:
        if self.raw.autocommit != self.autocommit:
            self.raw.autocommit = self.autocommit

    async def send(self, statements: Sequence[str | Query]) -> list[Row]:
        from psycopg2.extensions import STATUS_READY, cursor

        raw = self.raw
        # commit() and rollback() do nothing to a transaction that psycopg 2 has not begun.
        ours = raw.status == STATUS_READY and (
            self.state() in ("open", "failed") or statements[0] == "BEGIN"
        )
        if ours and not raw.autocommit:
            raw.autocommit = True
        with raw.cursor(cursor_factory=cursor) as sender:
            return self._send(sender, statements, ours)

    def _send(self, cursor: Any, statements: Sequence[str | Query], ours: bool) -> list[Row]:
        unsent: list[bytes] = []
        rows: list[Row] = []
        answer = None

        def flush(sql: str | None = None, values: object = None) -> Any:
            if sql:
                unsent.append(cursor.mogrify(sql, values))
            if unsent:
                cursor.execute(b"\n;".join(unsent))
                unsent.clear()
            return cursor

        for it in statements:
            if isinstance(it, Query):
                ahead, payloads, values = _without_payloads(it)
                if ahead:
                    flush(ahead, payloads)
                if it.statement.row_type:
                    sql, answer = _in_halves(it.statement)
                    unsent.append(cursor.mogrify(sql, values))
                elif it.statement.columns:
                    rows = flush(it.statement.named, values).fetchall()
                else:
                    unsent.append(cursor.mogrify(it.statement.named, values))
            elif it in ("COMMIT", "ROLLBACK") and not ours:
                flush()
                getattr(self.raw, it.lower())()
            elif it:
                unsent.append(cursor.mogrify(it))
        flush(answer)
        return cursor.fetchall() if answer else rows

    async def interrupt(self) -> None:
        # A server that waits for a lock would not notice that we have gone.
        for step in (self.raw.cancel, lambda: hang_up(self.raw)):
            with suppress(self.raw.Error, OSError):
                step()

    async def close(self) -> None:
        self.raw.close()


class Asyncpg(Driver):
    """A statement with parameters goes alone.  The driver sends BEGIN, as its cursors need."""

    def __init__(self, dbapi: Any, raw: Any, bridge: Bridge) -> None:
        self.dbapi = dbapi
        self.raw = raw
        self.bridge = bridge
        self.autocommit = dbapi.autocommit
        self.changed = False

    def state(self) -> State:
        """asyncpg does not tell a failed transaction from a good one."""
        if self.raw.is_closed():
            return "closed"
        return "open" if self.raw.is_in_transaction() else "idle"

    async def prepare(self, isolation: str | None, single: bool) -> list[str]:
        if self.state() == "idle" and self.dbapi.autocommit:
            self.dbapi.set_isolation_level(None)
            self.changed = True
        return [_setting(isolation)]

    async def restore(self) -> None:
        if self.changed:
            self.dbapi.set_isolation_level("autocommit")

    async def send(self, statements: Sequence[str | Query]) -> list[Row]:
        rows: list[Row] = await self.bridge(lambda: self._send(statements))
        return rows

    def _send(self, statements: Sequence[str | Query]) -> list[Row]:
        rows = []
        cursor = self.dbapi.cursor()
        for it in statements:
            if isinstance(it, Query):
                cursor.execute(it.statement.numbered, it.parameters)
                rows = [tuple(row) for row in cursor.fetchall()]
            elif it in ("COMMIT", "ROLLBACK"):
                getattr(self.dbapi, it.lower())()
            elif it:
                cursor.execute(it)
        cursor.close()
        return rows

    async def interrupt(self) -> None:
        with suppress(Exception):
            await self.raw.close(timeout=CONNECT_TIMEOUT)  # which cancels a running statement

    async def close(self) -> None:
        self.raw.terminate()
