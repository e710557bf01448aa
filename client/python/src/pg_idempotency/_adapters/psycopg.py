"""psycopg 3: its connections, whose pipeline saves round trips, and its pools."""

import inspect
from collections.abc import Callable, Hashable, Sequence
from contextlib import AsyncExitStack, suppress
from typing import Any

import psycopg
from psycopg.rows import tuple_row

from .._concurrency import drive, resolve
from .._context import Borrower, Context, context_of
from .._errors import NO_SUCH_STATEMENT, TransactionStateError, sqlstate_of
from .._sources import CONNECT_TIMEOUT, Connection, Driver, Source, State, no_connection
from .._statements import Query, Row, Statement
from .dbapi import hang_up, state_of
from .joined import AsyncJoinedConnection, JoinedConnection, borrower_of, patching

# A pooler gives its clients process ids of its own making.
_PROBE = Statement(
    """pg_catalog.pg_backend_pid(), pg_catalog.current_setting('role'),
       pg_catalog.current_setting('search_path')""",
    "(SELECT) one",
).bind({})
_IMITATE = Statement(
    """pg_catalog.set_config('role', {role:text}, false),
       pg_catalog.set_config('search_path', {path:text}, false)""",
    "(SELECT) one",
)
_GUARDED = ("cursor", "commit", "rollback", "transaction")

_by_database: dict[Hashable, Any] = {}


class _Facts:
    """What is known of a connection.  It is kept on the connection, and dies with it."""

    # Whether it reaches the server with no pooler between, so that what it prepares lasts.
    direct: bool | None = None
    session: Row | None = None
    unreplicated = False
    address: Hashable = None

    def notice(self, diag: psycopg.errors.Diagnostic) -> None:
        self.unreplicated |= diag.source_function == "SyncRepWaitForLSN"


def _facts_of(raw: Any) -> _Facts:
    facts: _Facts | None = vars(raw).get("pg_idempotency")
    if facts is None:
        facts = vars(raw)["pg_idempotency"] = _Facts()
        raw.add_notice_handler(facts.notice)
    return facts


class Psycopg(Driver):
    """`watched` says that we see every statement of the work's.

    Only then do we send BEGIN ourselves, in the first pipeline.  That takes autocommit, in
    which a statement that followed the work's own ROLLBACK would commit.
    """

    def __init__(self, raw: Any, watched: bool = True) -> None:
        self.raw = raw
        self.watched = watched
        self.is_async = isinstance(raw, psycopg.AsyncConnection)
        self.facts = _facts_of(raw)
        self.autocommit = raw.autocommit
        self.threshold = raw.prepare_threshold

    def state(self) -> State:
        return state_of(self.raw.pgconn.transaction_status)

    async def prepare(self, isolation: str | None, single: bool) -> list[str]:
        raw, facts = self.raw, self.facts
        if raw.pgconn.pipeline_status:
            raise TransactionStateError("the connection is in a pipeline")
        idle = self.state() == "idle"
        if idle:
            await resolve(raw.set_autocommit(True))
        # Once a transaction has run a query, its isolation cannot be set.
        if facts.direct is None and (idle or not isolation):
            [row] = await self.send([_PROBE])
            facts.direct = row[0] == raw.info.backend_pid
            facts.session = row[1:] if facts.direct else None
        if not facts.direct:
            raw.prepare_threshold = None

        level = isolation or (raw.isolation_level and raw.isolation_level.name.replace("_", " "))
        mode = f" ISOLATION LEVEL {level}" if level else ""
        mode += {None: "", True: " READ ONLY", False: " READ WRITE"}[raw.read_only]
        if idle and (self.watched or single):
            return [] if single and not mode else [f"BEGIN{mode}"]
        if idle:
            await resolve(raw.set_autocommit(False))
        return [f"SET TRANSACTION ISOLATION LEVEL {isolation}"] if isolation else []

    async def restore(self) -> None:
        self.raw.prepare_threshold = self.threshold
        if self.raw.autocommit != self.autocommit:
            await resolve(self.raw.set_autocommit(self.autocommit))

    async def send(self, statements: Sequence[str | Query]) -> list[Row]:
        raw, facts = self.raw, self.facts
        facts.unreplicated = False
        try:
            if statements[0] == "ROLLBACK":
                await resolve(raw.rollback())
                return []
            cursor = await (self._execute if len(statements) == 1 else self._pipeline)(statements)
        except BaseException as error:
            # Left in mid-pipeline, the connection would read another's replies.
            if not raw.closed and raw.info.pipeline_status:
                await self.close()
            # If the replies come apart, psycopg raises for a statement that was only skipped.
            skipped = isinstance(error, psycopg.errors.PipelineAborted)
            cause = (skipped and error.__context__) or error
            if sqlstate_of(cause) == NO_SUCH_STATEMENT:
                facts.direct, raw.prepare_threshold = False, None
            raise cause from cause.__cause__
        self.unreplicated = facts.unreplicated
        return await resolve(cursor.fetchall()) if cursor else []

    async def _pipeline(self, statements: Sequence[str | Query]) -> Any:
        """An error that comes early is held back, or psycopg would log the skipped statements."""
        async with AsyncExitStack() as stack:
            if self.is_async:
                await stack.enter_async_context(self.raw.pipeline())
            else:
                stack.enter_context(self.raw.pipeline())
            try:
                return await self._execute(statements)
            except psycopg.Error:
                with suppress(psycopg.Error):
                    await stack.aclose()
                raise

    async def _execute(self, statements: Sequence[str | Query]) -> Any:
        kind: Any = psycopg.AsyncRawCursor if self.is_async else psycopg.RawCursor
        # In a pipeline a cursor keeps only its last result, so the answer has one to itself.
        cursor, answering = kind(self.raw, row_factory=tuple_row), None
        prepare = None if self.facts.direct else False
        for it in statements:
            if isinstance(it, Query):
                sql, sender = it.statement.numbered, cursor
                if it.statement.columns:
                    sender = answering = kind(self.raw, row_factory=tuple_row)
                await resolve(sender.execute(sql, it.parameters, prepare=prepare, binary=True))
            else:
                await resolve(cursor.execute(it, prepare=False))
        return answering

    async def interrupt(self) -> None:
        # A server that waits for a lock would not notice that we have gone.
        if self.raw.info.transaction_status == psycopg.pq.TransactionStatus.ACTIVE:
            with suppress(psycopg.Error):
                await resolve(self.raw.cancel_safe(timeout=CONNECT_TIMEOUT))
        with suppress(psycopg.Error, OSError):
            hang_up(self.raw)

    async def close(self) -> None:
        self.raw.pgconn.finish()  # with close_returns, close() would give it back to its pool


def joined(borrower: Borrower) -> Any:
    is_async = isinstance(borrower.dbapi, psycopg.AsyncConnection)
    return (AsyncJoinedConnection if is_async else JoinedConnection)(borrower=borrower)


class _Connection(Connection):
    def make_tx(self, context: Context) -> Any:
        return joined(Borrower(context, self.driver.raw, autocommit=False))


class _CallersConnection(_Connection):
    """The work may go on using the connection that the call was given, which then is `tx`."""

    def start_work(self, context: Context) -> None:
        members = vars(self.driver.raw)
        self.before = {name: members[name] for name in _GUARDED if name in members}
        members.update({name: getattr(context.tx, name) for name in _GUARDED})

    async def end_work(self, context: Context, keep: bool) -> None:
        members = vars(self.driver.raw)
        for name in _GUARDED:
            members.pop(name, None)
        members.update(self.before)


async def _connect(kind: Any, conninfo: str, session: Row | None, **options: Any) -> Source:
    options = {"connect_timeout": CONNECT_TIMEOUT, **options}
    try:
        raw = await resolve(kind.connect(conninfo, **options))
    except psycopg.OperationalError as error:
        raise no_connection(error) from error
    spare = _ConnectionSource(raw, isinstance(raw, psycopg.AsyncConnection))
    try:
        if session:
            await Psycopg(raw).send([_IMITATE.bind({"role": session[0], "path": session[1]})])
            await resolve(raw.commit())
    except BaseException:
        await spare.close()
        raise
    spare.is_spare = True
    return spare


class _ConnectionSource(Source):
    is_spare = False

    async def borrow(self, timeout: float | None) -> Connection:
        return (_Connection if self.is_spare else _CallersConnection)(Psycopg(self.db))

    def has_idle(self) -> bool:
        return state_of(self.db.pgconn.transaction_status) == "idle"

    def home(self) -> tuple[dict[Hashable, Any], Hashable]:
        """A program that connects for each job must not purge for each job."""
        facts = _facts_of(self.db)
        if facts.address is None and not self.db.closed:
            facts.address = self.db.info.dsn, self.is_async
        return _by_database, facts.address

    def spare_maker(self) -> Callable[[], Any]:
        kind = psycopg.AsyncConnection if self.is_async else psycopg.Connection
        info = self.db.info
        dsn, password = ("", None) if self.db.closed else (info.dsn, info.password or None)
        return lambda: _connect(kind, dsn, None, password=password)

    async def close(self) -> None:
        await resolve(self.db.close())


class _Joiner:
    """Stands in for a pool's getconn and putconn, through which its connection() goes too."""

    def __init__(self, pool: Any, is_async: bool) -> None:
        self.pool = pool
        self.getconn, self.putconn = pool.getconn, pool.putconn
        # Spares copy the role and the search path that the pool's `configure` has set.
        self.facts = _Facts()
        if is_async:
            pool.getconn, pool.putconn = self.get, self.put
        else:
            pool.getconn = lambda timeout=None: drive(self.get(timeout))
            pool.putconn = lambda conn: drive(self.put(conn))

    async def borrow(self, timeout: float | None) -> Connection:
        raw = await resolve(self.getconn(timeout))
        driver = Psycopg(raw)
        self.facts = self.facts if self.facts.direct is not None else driver.facts
        return _Connection(driver, lambda: self.putconn(raw))

    async def get(self, timeout: float | None = None) -> Any:
        context = context_of(self.pool)
        if context is None:
            return await resolve(self.getconn(timeout))
        if context.transaction:
            driver = context.transaction.driver
            return joined(Borrower(context, driver.raw, driver.autocommit))
        own = await self.borrow(timeout)
        if self.facts.direct is None:
            await own.driver.prepare(None, single=True)
            await own.driver.restore()
        return joined(Borrower(context, own.driver.raw, own.driver.autocommit, own))

    async def put(self, conn: Any) -> None:
        borrower = borrower_of(conn)
        await (borrower.close() if borrower else resolve(self.putconn(conn)))


class _PoolSource(Source):
    is_pool = True

    def __init__(self, pool: Any) -> None:
        super().__init__(pool, inspect.iscoroutinefunction(type(pool).getconn))
        with patching:
            if "pg_idempotency_joiner" not in vars(pool):
                pool.pg_idempotency_joiner = _Joiner(pool, self.is_async)
        self.joiner: _Joiner = pool.pg_idempotency_joiner

    async def borrow(self, timeout: float | None) -> Connection:
        try:
            return await self.joiner.borrow(timeout)
        except psycopg.OperationalError as error:
            raise no_connection(error) from error

    def has_idle(self) -> bool:
        return bool(self.db.get_stats()["pool_available"])

    def spare_maker(self) -> Callable[[], Any]:
        pool = self.db

        async def make() -> Source:
            conninfo, options = [
                await resolve(it()) if callable(it) else it for it in (pool.conninfo, pool.kwargs)
            ]
            kind = pool.connection_class
            return await _connect(kind, conninfo, self.joiner.facts.session, **options or {})

        return make


def source_of(db: Any) -> Source | None:
    if isinstance(db, psycopg.BaseConnection):
        return _ConnectionSource(db, isinstance(db, psycopg.AsyncConnection))
    return _PoolSource(db) if hasattr(db, "getconn") and hasattr(db, "get_stats") else None
