"""Lets one test, written with await, drive both the blocking calls and the async ones."""

import asyncio
import contextlib
import functools
import inspect
import os
import socket
import socketserver
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import psycopg
import psycopg_pool
from sqlalchemy import create_engine
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column

import pg_idempotency
import pg_idempotency.aio
from pg_idempotency import Response

TOP = Path(__file__).parents[4]
HOST = os.environ.get("POOLER", os.environ["PGHOST"])
PAY = "INSERT INTO payments (scope, receipt) VALUES (%s, %s)"


class Base(DeclarativeBase):
    pass


class Payment(Base):
    __tablename__ = "payments"
    id: Mapped[int] = mapped_column(primary_key=True)
    scope: Mapped[str]
    receipt: Mapped[str | None]


class Declined(Exception):
    pass


async def done(value):
    return await value if inspect.isawaitable(value) else value


def blocking(function):
    @functools.wraps(function)
    def run(*args, **kwargs):
        try:
            function(*args, **kwargs).send(None)
        except StopIteration as stop:
            return stop.value
        raise AssertionError("blocking work was suspended")

    return run


async def never(*_):
    raise AssertionError("the work ran")


class Client:
    """Has the package's calls as methods, with the test's scope and the key "k" filled in."""

    def __init__(self, is_async, scope):
        self.is_async = is_async
        self.scope = scope
        self.opened = []

    def __getattr__(self, name):
        function = getattr(pg_idempotency.aio if self.is_async else pg_idempotency, name)
        defaults = {"scope": self.scope, "key": "k", "purge": False}
        if name == "first_time_batch":
            del defaults["key"]
        accepted = inspect.signature(function).parameters

        async def call(db, **options):
            for option, value in options.items():
                if inspect.iscoroutinefunction(value) and not self.is_async:
                    options[option] = blocking(value)
            filled = {option: value for option, value in defaults.items() if option in accepted}
            return await done(function(db, **filled | options))

        return call

    async def connect(self, **options):
        kind = psycopg.AsyncConnection if self.is_async else psycopg.Connection
        self.opened.append(await done(kind.connect(**{"host": HOST} | options)))
        return self.opened[-1]

    async def pool(self, size=2, autocommit=False, host=HOST, **options):
        kind = psycopg_pool.AsyncConnectionPool if self.is_async else psycopg_pool.ConnectionPool
        self.opened.append(
            kind(
                kwargs={"host": host, "autocommit": autocommit},
                min_size=size,
                open=False,
                **options,
            )
        )
        await done(self.opened[-1].open(wait=True))
        return self.opened[-1]

    def engine(self, driver, size=1, host=HOST, **options):
        """`driver` is "psycopg", or "other": psycopg2 or asyncpg."""
        if driver == "other":
            driver = "asyncpg" if self.is_async else "psycopg2"
        # Behind a pooler, the application's own statements must not be prepared.
        pooled = driver == "psycopg" and "POOLER" in os.environ
        unprepared = {"prepare_threshold": None} if pooled else {}
        engine = (create_async_engine if self.is_async else create_engine)(
            f"postgresql+{driver}://",
            connect_args={"host": host} | unprepared,
            **{"pool_size": size, "max_overflow": 0} | options,
        )
        self.opened.append(SimpleNamespace(close=engine.dispose))
        return engine

    def session(self, bind):
        return (AsyncSession if self.is_async else Session)(bind)

    async def outside(self, work):
        if self.is_async:
            return await pg_idempotency.aio.outside(work)
        return pg_idempotency.outside(blocking(work))

    async def close(self):
        for thing in reversed(self.opened):
            await done(thing.close())

    @contextlib.asynccontextmanager
    async def within(self, manager):
        async with contextlib.AsyncExitStack() as stack:
            yield await done(
                (stack.enter_async_context if self.is_async else stack.enter_context)(manager)
            )

    async def until(self, condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline, "gave up waiting"
            await done((asyncio.sleep if self.is_async else time.sleep)(0.005))

    async def pay(self, tx, receipt=None):
        await done(tx.execute(PAY, [self.scope, receipt]))
        return Response(201, b"paid")


class Observer:
    """What another session sees of the test's scope."""

    def __init__(self, conn, scope):
        self.conn = conn
        self.scope = scope

    def value(self, query, *values):
        return self.conn.execute(query, values or None).fetchone()[0]

    @property
    def payments(self):
        return self.value("SELECT count(*) FROM payments WHERE scope = %s", self.scope)

    def column(self, expression, key="k"):
        return self.value(
            f"""SELECT (SELECT {expression} FROM idempotency.idempotency_keys
                         WHERE scope = %s AND key = %s)""",
            self.scope,
            key,
        )

    @property
    def state(self):
        """The number of payments, and the state of the key "k"."""
        return self.payments, self.column("state")

    def doubts(self):
        return self.value("SELECT count(*) FROM idempotency.in_doubt WHERE scope = %s", self.scope)


def until(condition):
    blocking(Client(False, None).until)(condition)


class Relay(socketserver.ThreadingUnixStreamServer):
    """Stands between clients and the server, on a Unix socket of its own in the folder `host`.

    It counts each ReadyForQuery, the message with which the server ends a round trip.
    """

    daemon_threads = True
    round_trips = 0

    def __init__(self, host):
        self.host, name = host, f".s.PGSQL.{os.environ['PGPORT']}"
        self.target = f"{HOST}/{name}"
        super().__init__(f"{host}/{name}", None)

    def finish_request(self, client, _):
        def forward():
            with contextlib.suppress(OSError):
                while data := client.recv(65536):
                    server.sendall(data)
                server.shutdown(socket.SHUT_WR)

        with socket.socket(socket.AF_UNIX) as server, contextlib.suppress(OSError):
            server.connect(self.target)
            threading.Thread(target=forward, daemon=True).start()
            with server.makefile("rb") as replies:
                while header := replies.read(5):
                    self.round_trips += header.startswith(b"Z")
                    client.sendall(header + replies.read(int.from_bytes(header[1:], "big") - 4))
