"""Sends several statements in one round trip, with libpq's pipeline mode."""

import itertools
import re
import struct
from collections.abc import Sequence
from typing import Any

import psycopg
from psycopg import pq
from psycopg.abc import PQGen
from psycopg.pq.abc import PGconn, PGresult
from psycopg.waiting import Wait

from ._binary import LOADERS, PARAMETERS
from ._errors import BY_SQLSTATE, InvalidArgumentError, NotInstalledError, UpdateRequiredError
from ._guard import Connection, prepared_names

Row = list[Any]

_BINARY = pq.Format.BINARY
_SYNC, _FAILED = pq.ExecStatus.PIPELINE_SYNC, pq.ExecStatus.FATAL_ERROR
_DONE, _ROWS = pq.ExecStatus.COMMAND_OK, pq.ExecStatus.TUPLES_OK
_CONNECTED = pq.ConnStatus.OK
_READ, _READ_OR_WRITE = Wait.R, Wait.RW
_serial = itertools.count(1)
_NOT_INSTALLED = "pg_idempotency is not installed in this database: call install(db)"
_TOO_OLD = "this call needs pg_idempotency 1.1 in the database: call install(db, update=True)"


class Statement:
    """SQL whose parameters are written {name:type}."""

    __slots__ = ("formats", "key", "oids", "parameters", "sql")

    def __init__(self, template: str, *, prepare: bool = True) -> None:
        types = dict(re.findall(r"\{(\w+):(.+?)\}", template))
        numbers = {name: f"${number}" for number, name in enumerate(types, 1)}
        self.sql = re.sub(r"\{(\w+):.+?\}", lambda match: numbers[match[1]], template).encode()
        self.parameters = [(name, *PARAMETERS[kind][1:]) for name, kind in types.items()]
        self.oids = tuple(PARAMETERS[kind][0] for kind in types.values())
        self.formats = [_BINARY] * len(types)
        self.key = (b"pg_idempotency: " + self.sql, self.oids) if prepare else None

    @classmethod
    def verbatim(cls, sql: bytes) -> "Statement":
        statement = cls("", prepare=False)
        statement.sql = sql
        return statement

    def dump(self, values: dict[str, Any], encoding: str) -> list[bytes | None]:
        dumped = []
        for name, dump, wanted in self.parameters:
            value = values[name]
            try:
                dumped.append(None if value is None else dump(value, encoding))
            except (TypeError, ValueError, struct.error):
                raise InvalidArgumentError(f"{name} must be {wanted}") from None
        return dumped


class Batch:
    """Statements that go out together.  After an error the server skips the rest."""

    __slots__ = ("conn", "encoding", "prepare", "queries")

    def __init__(
        self,
        conn: Connection,
        statements: Sequence[Statement],
        values: dict[str, Any],
        prepare: bool,
    ) -> None:
        utf8 = conn.pgconn.parameter_status(b"client_encoding") == b"UTF8"
        self.encoding = "utf-8" if utf8 else conn.info.encoding
        self.conn = conn
        self.prepare = prepare
        self.queries = [
            (statement, statement.dump(values, self.encoding) if statement.parameters else None)
            for statement in statements
        ]

    def exchange(self) -> PQGen[list[Row]]:
        """Returns the rows of all the statements, or raises the first error.

        It is to be run by the connection's wait(), which blocks or awaits.
        """
        pgconn = self.conn.pgconn
        pgconn.enter_pipeline_mode()
        preparing = self._send(pgconn)
        pgconn.pipeline_sync()
        while pgconn.flush():
            yield _READ_OR_WRITE
            pgconn.consume_input()

        rows: list[Row] = []
        failure = None
        position = 0
        while True:
            while pgconn.is_busy():
                if (yield _READ):
                    pgconn.consume_input()
            result = pgconn.get_result()
            if result is None:
                if pgconn.status != _CONNECTED:
                    raise psycopg.OperationalError("the connection is closed")
                continue
            status = result.status
            if status == _SYNC:
                break
            if status == _ROWS:
                rows += self._load(result)
            elif status == _FAILED:
                failure = failure or result
            elif status == _DONE and position in preparing:
                prepared_names(self.conn).update([preparing[position]])
            position += 1
        pgconn.exit_pipeline_mode()
        if failure:
            raise self._error(failure)
        return rows

    def _send(self, pgconn: PGconn) -> dict[int, tuple[Any, bytes]]:
        """Returns the statements that it prepares, by the position of their results."""
        names = prepared_names(self.conn)
        preparing: dict[int, tuple[Any, bytes]] = {}
        for position, (statement, values) in enumerate(self.queries):
            if not (self.prepare and statement.key):
                pgconn.send_query_params(
                    statement.sql, values, statement.oids, statement.formats, _BINARY
                )
                continue
            name = names.get(statement.key)
            if name is None:
                name = b"pg_idempotency_%d" % next(_serial)
                pgconn.send_prepare(name, statement.sql, statement.oids)
                preparing[position + len(preparing)] = statement.key, name
            pgconn.send_query_prepared(name, values, statement.formats, _BINARY)
        return preparing

    def _load(self, result: PGresult) -> list[Row]:
        rows = []
        for number in range(result.ntuples):
            row: Row = [None] * result.nfields
            for column in range(len(row)):
                if (data := result.get_value(number, column)) is not None:
                    row[column] = LOADERS[result.ftype(column)](data, self.encoding)
            rows.append(row)
        return rows

    def _error(self, result: PGresult) -> Exception:
        error = psycopg.errors.error_from_result(result, self.encoding)
        sqlstate, diag = error.sqlstate, error.diag
        if sqlstate is None or sqlstate.startswith("08") or diag.severity_nonlocalized != "ERROR":
            return psycopg.OperationalError(diag.message_primary or str(error))

        # The detail and the context are left out, as they may quote data.
        message = ". ".join(filter(None, [diag.message_primary, diag.message_hint]))
        if not diag.context and re.search(r"\bidempotency\b", message):
            if sqlstate == "3F000":
                return NotInstalledError(_NOT_INSTALLED, sqlstate)
            if sqlstate == "42883" and diag.statement_position:
                return UpdateRequiredError(_TOO_OLD, sqlstate)
        kind = BY_SQLSTATE.get(sqlstate)
        return kind(message, sqlstate) if kind else error
