"""One call's hold on one connection: the rules for transactions are kept here."""

import threading
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, TypeVar

from ._arguments import as_seconds
from ._commands import ends_transaction
from ._concurrency import call
from ._context import Borrower, Context, context_of, contexts, entered
from ._effects import HINT, NOTHING, WRITE, Effects, can_write
from ._errors import (
    ALREADY_RECORDED,
    ConnectionLostError,
    InvalidArgumentError,
    OutcomeUnknownError,
    TransactionEndedError,
    TransactionStateError,
    is_transient,
    sqlstate_of,
    translate,
)
from ._sources import Connection, Source
from ._statements import Query, Row

T = TypeVar("T")

RETRIES = 5
ENDED = (
    "the work ended the transaction that holds its key: it must not send COMMIT or ROLLBACK, "
    "but may nest a transaction of its driver's or its ORM's"
)
ABORTED = (
    "a statement of the work failed, and aborted its transaction: to go on after an error, "
    "run the statement in a nested transaction, or in outside()"
)
STAYED = "this session or connection is the work's: in outside(), take a new one from the pool"
TANGLED = (
    "a rollback in the work could not undo its own writes alone, as they are mixed with others in "
    "the key's transaction: write through one session or connection at a time, or use outside().  "
    + HINT
)

_LEVELS = ("READ UNCOMMITTED", "READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE")
# We hold the key, so only the work can have undone its claim or our savepoint.
_UNDONE = ("ID001", "ID002", ALREADY_RECORDED, "3B001")

# The innermost call on each of the drivers' connections.
_holders: dict[int, "Transaction"] = {}
_holding = threading.Lock()


class Transaction:
    """A transaction on an idle or pooled connection, and a savepoint on any other.

    It opens with its first statement and commits with its last, in one round trip each
    where the driver allows.  Whoever has made one must close() it.
    """

    context: Context | None = None
    #: Why the work may send no more statements.
    broken: str | None = None
    #: Whether the connection came with writes of the work's, older than our savepoint.
    dirty = False
    #: Whether the work's last statement failed in the server, which asyncpg does not remember.
    aborted = False
    #: What a rollback in the work has wrongly kept or undone.  A write here forbids the commit.
    tangled = NOTHING
    #: What the work around this nested call has done while it ran, from another task.
    mixed = NOTHING
    #: Whether the server has our transaction, or savepoint, open.
    is_open = False
    working = committed = closed = interrupted = False

    def __init__(self, connection: Connection, isolation: object = None) -> None:
        self.connection = connection
        self.driver = connection.driver
        self.isolation = isolation
        self.outer: Transaction | None = None
        self.depth = 0
        self.joined = self.holds = False
        #: For each savepoint in the work: who has run a statement since, and to what effect.
        self.savepoints: list[dict[Borrower | None, Effects]] = [{}]
        self.on_commit: list[Callable[[], object]] = []

    def hold(self) -> None:
        lender, state = self.connection.lender, self.driver.state()
        with _holding:
            outer = _holders.get(id(self.driver.raw))
            if outer and not (
                outer.context in [*contexts()] or (lender and lender.transaction is outer)
            ):
                raise TransactionStateError(
                    "another call is using this connection: share a pool, and in the work of a "
                    "call make one call at a time"
                )
            if outer:
                outer.note(None)
            if state == "closed":
                raise ConnectionLostError("the connection is closed")
            if state == "failed":
                raise TransactionStateError("the transaction has failed: roll it back first")
            self.joined = bool(outer) or (state == "open" and not self.connection.owned)
            self.is_open = state == "open" and not self.joined
            self.outer, self.depth = outer, outer.depth + 1 if outer else 0
            _holders[id(self.driver.raw)], self.holds = self, True

    def _savepoint(self, mark: int | None = None) -> str:
        return f"pg_idempotency_{self.depth}" + ("" if mark is None else f"_{mark}")

    async def _opening(self, single: bool = False) -> list[str]:
        if self.joined:
            return [f"SAVEPOINT {self._savepoint()}"]
        level = self.isolation and str(getattr(self.isolation, "name", self.isolation))
        level = level.replace("_", " ").upper() if isinstance(level, str) else None
        if level and level not in _LEVELS:
            raise InvalidArgumentError('isolation must be an IsolationLevel, as "serializable"')
        try:
            return await self.driver.prepare(level, single)
        except Exception as error:
            if (explained := await self._explain(error, commits=False)) is error:
                raise
            raise explained from error

    def _closing(self) -> str:
        return f"RELEASE {self._savepoint()}" if self.joined else "COMMIT"

    async def begin(self, *statements: str | Query) -> list[Row]:
        """Sends the statements, and sets the savepoint at which the work starts."""
        retries = 0 if self.joined or self.dirty else RETRIES
        while True:
            opening = await self._opening()
            self.is_open = True
            try:
                return await self.send([*opening, *statements, f"SAVEPOINT {self._savepoint(0)}"])
            except Exception as error:
                if not (retries and is_transient(error)):
                    raise
            retries -= 1
            await self.send(["ROLLBACK"])

    async def whole(self, *statements: str | Query, writes: bool = True) -> list[Row]:
        """Begins, runs the statements and commits."""
        single = len(statements) == 1 and self.driver.state() == "idle"
        opening = await self._opening(single)
        closing = [] if single and not opening else [self._closing()]
        self.is_open = True
        rows = await self.send([*opening, *statements, *closing], commits=writes)
        self.is_open, self.committed = False, True
        return rows

    async def finish(
        self, query: Query | None, *, keep: bool, commit: bool, checks: bool = False
    ) -> list[Row]:
        """Keeps or undoes what the work wrote, and sends the query that stores its response.

        If the work has swapped the transaction for another, our savepoint is gone with the key,
        and its release fails.  A query that `checks` the transaction itself saves that statement.
        """
        mark = self._savepoint(0)
        statements: list[str | Query] = [] if keep else [f"ROLLBACK TO {mark}"]
        statements += filter(None, [None if checks else f"RELEASE {mark}", query])
        try:
            if commit:
                return await self.commit(*statements, keep=keep)
            return await self.send(statements)
        except Exception as error:
            if sqlstate_of(error) == "25P02":
                raise TransactionEndedError(ABORTED) from error
            if sqlstate_of(error) in _UNDONE:
                raise TransactionEndedError(ENDED) from error
            raise

    async def commit(self, *last: str | Query, keep: bool = True, writes: bool = True) -> list[Row]:
        rows = await self.send([*last, self._closing()], commits=writes)
        self.is_open, self.committed = False, keep and writes
        return rows

    async def send(self, statements: Sequence[str | Query], commits: bool = False) -> list[Row]:
        if self.interrupted:
            raise ConnectionLostError("the connection was closed at the timeout")
        commits = commits and not self.joined
        try:
            rows = await self.driver.send(statements)
        except Exception as error:
            explained = await self._explain(error, commits)
            if explained is error:
                raise
            raise explained from error
        if commits and self.driver.unreplicated:
            raise OutcomeUnknownError(
                "committed locally, but the wait for a synchronous standby was cancelled", "01000"
            )
        return rows

    async def _explain(self, error: Exception, commits: bool) -> Exception:
        # A server that is going away may say so before it closes the connection.
        going = (sqlstate_of(error) or "").startswith(("08", "57P"))
        if not (going or self.driver.state() == "closed"):
            return translate(error)
        await self.driver.close()
        if commits:
            return OutcomeUnknownError(
                "the connection was lost while committing: retry with the same key"
            )
        return ConnectionLostError(f"the connection was lost: {error}")

    def start_work(self, context: Context) -> None:
        self.context, context.transaction, self.working = context, self, True
        self.tangled |= context.tangled
        if self.connection.exposed:
            self.savepoints[0][None] = NOTHING
        self.connection.start_work(context)

    async def end_work(self, keep: bool) -> None:
        """Makes sure that the transaction is still good, and refuses the work's late statements."""
        if not (self.working and self.context):
            return
        try:
            try:
                if keep:
                    self.check()
                    self._check_not_aborted()
                    if await can_write(self.tangled, self.send):
                        raise TransactionEndedError(TANGLED)
                    await self.connection.end_work(self.context, True)
            except BaseException:
                keep = False
                raise
            finally:
                self._stop_work(self.context)
                if not keep:
                    await self.connection.end_work(self.context, False)
        finally:
            if self.driver.state() == "closed":
                raise ConnectionLostError("the connection was lost during the work")
        if self.broken or self.driver.state() == "idle":
            raise TransactionEndedError(self.broken or ENDED)

    def _stop_work(self, context: Context) -> None:
        """It waits for a thread's statement that is on its way, which must not follow our last."""
        with context.turn:
            self.working = False

    async def lend(self, context: Context, work: Callable[[], Any]) -> Any:
        """Runs a call's work, whose writes are to be kept unless it raises."""
        with entered(context):
            self.start_work(context)
            try:
                result = await call(context.source.is_async, work)
            except Exception:
                await self.end_work(keep=False)
                raise
            await self.end_work(keep=True)
        return result

    def check(self) -> None:
        if not self.working:
            raise TransactionStateError("the call that lent this connection has ended")
        if self.broken or self.driver.state() == "idle":
            self.broken = self.broken or ENDED
            raise TransactionEndedError(self.broken)

    def refuse_ending(self, sql: object) -> None:
        """The call fails even if the work goes on, as the work may have meant to undo writes."""
        if ends_transaction(sql, self.driver.raw):
            self.broken = ENDED
            raise TransactionEndedError(ENDED)

    def _check_not_aborted(self) -> None:
        if self.aborted or self.driver.state() == "failed":
            raise TransactionEndedError(ABORTED)

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Is held around each statement of the work's."""
        try:
            yield
        except Exception as error:
            self.aborted |= sqlstate_of(error) is not None
            if sqlstate_of(error) == "25P02":
                raise TransactionEndedError(ABORTED) from error
            raise
        self.aborted = False
        self.check()

    def note(self, borrower: Borrower | None, effects: Effects = NOTHING) -> str | None:
        """Records a statement that is about to run.  Returns a savepoint to set before it."""
        self.check()
        inner = list(contexts())
        if inner and inner[-1].is_outside and self.context not in inner:
            raise TransactionStateError(STAYED)
        if effects:
            self._note_write(borrower, effects, inner)
        sql = None
        if borrower and borrower.mark is None and not borrower.autocommit:
            if self.savepoints[-1]:
                self.savepoints.append({})
                sql = f"SAVEPOINT {self._savepoint(len(self.savepoints) - 1)}"
            borrower.mark = len(self.savepoints) - 1
        self.record(borrower, effects)
        return sql

    def record(self, borrower: Borrower | None, effects: Effects) -> None:
        users = self.savepoints[-1]
        users[borrower] = users.get(borrower, NOTHING) | effects

    def _note_write(self, writer: Borrower | None, effects: Effects, inner: list[Context]) -> None:
        """A savepoint that is not the writer's own must not undo the write in silence."""
        assert self.context
        for other in self.context.nesting - {writer}:
            other.nested[-1][1].update(effects)
        call = _holders.get(id(self.driver.raw))
        while call and call is not self:
            call.mixed |= NOTHING if call.context in inner else effects
            call = call.outer

    def settle(self, borrower: Borrower, commit: bool) -> str | None:
        """What to send for a borrower's commit or rollback."""
        if commit:
            self.check()
            self._check_not_aborted()
        elif self.broken or not self.working or self.driver.state() in ("idle", "closed"):
            return None
        else:
            self.tangled |= borrower.dirty
        mark = borrower.mark
        if mark is None:
            return None
        since = [entry for users in self.savepoints[mark:] for entry in users.items()]
        others = [(user, effects) for user, effects in since if user is not borrower]
        if commit:
            if others or not 0 < mark == len(self.savepoints) - 1:
                return None
            self.record(borrower, self.savepoints.pop().get(borrower, NOTHING))
            return f"RELEASE {self._savepoint(mark)}"

        own = NOTHING.union(*(effects for user, effects in since if user is borrower))
        if others and not (borrower.failed or own >= WRITE):
            self.tangled |= own  # it has only read, unless one of these functions writes
            return None
        theirs = NOTHING.union(*(effects for _, effects in others))
        self.tangled |= theirs
        if theirs >= WRITE:
            return None
        for user, _ in others:
            if user and user.mark is not None and user.mark >= mark:
                user.mark = None
        self.savepoints[mark:] = [{None: NOTHING} if self.connection.exposed else {}]
        return f"ROLLBACK TO {self._savepoint(mark)}"

    async def interrupt(self) -> None:
        """Makes the server roll back, from any thread or task.  It must not overlap close()."""
        if self.holds:
            self.broken, self.interrupted = "the handler has outlived its timeout", True
            await self.driver.interrupt()

    async def close(self) -> None:
        """Rolls back whatever is uncommitted, and gives the connection back."""
        if self.closed:
            return
        self.closed = True
        try:
            if self.holds:
                await self._let_go()
        finally:
            if self.context:
                self.context.over = self.committed
            callbacks = self.on_commit if self.committed else []
            if self.outer:
                self.outer.on_commit += callbacks
            await self.connection.release(self.committed, [] if self.outer else callbacks)

    async def _let_go(self) -> None:
        """Never hides the first error.  A connection that cannot roll back is closed."""
        driver, key = self.driver, id(self.driver.raw)
        try:
            if self.working and self.context:
                self._stop_work(self.context)
                await self.connection.end_work(self.context, False)
            self.connection.undone = self.is_open
            if self.is_open and driver.state() in ("open", "failed"):
                undo = [f"ROLLBACK TO {self._savepoint()}", self._closing()]
                await driver.send(undo if self.joined else ["ROLLBACK"])
            if self.interrupted or driver.state() == "closed":
                await driver.close()
            elif not self.joined:
                await driver.restore()
        except BaseException as error:
            await driver.close()
            if not isinstance(error, Exception):
                raise
        finally:
            if self.outer:
                self.outer.record(self.connection.lender, WRITE if self.committed else NOTHING)
                self.outer.aborted &= not self.connection.undone
                self.outer.tangled |= self.mixed if self.connection.undone else NOTHING
            if self.outer and self.outer.holds:
                _holders[key] = self.outer
            else:
                _holders.pop(key, None)
            self.holds = False


async def borrow(source: Source, timeout: timedelta | None = None) -> Connection:
    """Inside work on the same pool, it is the work's own connection."""
    seconds = None if timeout is None else as_seconds("pool_timeout", timeout)
    if lender := source.lender:
        await lender.before()
    if not source.is_pool:
        connection = await source.borrow(seconds)
    elif (context := lender.context if lender else context_of(source.pool)) and context.transaction:
        connection = context.transaction.connection.share()
    else:
        with entered(None):
            connection = await source.borrow(seconds)
    connection.lender = lender or connection.lender
    return connection


async def transact(
    source: Source,
    body: Callable[[Transaction], Awaitable[T]],
    pool_timeout: timedelta | None = None,
    isolation: object = None,
    retries: int = RETRIES,
) -> T:
    """Gives `body` a transaction, and another if one of our own only lost a race."""
    while True:
        transaction = Transaction(await borrow(source, pool_timeout), isolation)
        try:
            transaction.hold()
            return await body(transaction)
        except Exception as error:
            if transaction.joined or retries <= 0 or not is_transient(error):
                raise
        finally:
            await transaction.close()
        retries -= 1
