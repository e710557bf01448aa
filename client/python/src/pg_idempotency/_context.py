"""How the pool joins the key's transaction.

Work runs in a Context.  Whoever asks the pool for a connection from there becomes a
Borrower, whose commits and rollbacks act on savepoints in the key's transaction.

A context can be older than its transaction: FastAPI authenticates before the claim, and
external work calls begin() when it likes.  Until then a borrower has a connection of its
own.  The transaction then takes that connection over, so a request never needs two.
"""

import re
import threading
from collections.abc import Callable, Iterator
from contextlib import AsyncExitStack, contextmanager, nullcontext
from contextvars import ContextVar
from functools import partial
from typing import TYPE_CHECKING, Any

from ._concurrency import resolve
from ._effects import NOTHING, WRITE, Effects, effects_of, has_written
from ._errors import TransactionStateError
from ._sources import Connection, Source

if TYPE_CHECKING:
    from ._transaction import Transaction

_current: ContextVar["Context | None"] = ContextVar("pg_idempotency", default=None)
_NESTING = re.compile(r"\s*(?:(ROLLBACK)\s+TO\s+(?:SAVEPOINT\s+)?|SAVEPOINT\s+)([^\s;]+)", re.I)


class Context:
    """The work of one call or request, and the tasks that it starts."""

    transaction: "Transaction | None" = None
    #: What current_idempotency() gives.
    idempotency: Any = None
    #: Set when the context may use the pool as usual again.
    over = False
    #: Whether external work has called begin(), which may be under way or may have failed.
    begun = False
    #: The early borrower whose connection has been taken over.
    taken: "Borrower | None" = None
    #: What taking it over has wrongly kept or undone.
    tangled = NOTHING

    def __init__(self, source: Source, *, is_outside: bool = False) -> None:
        self.source = source
        self.pool = source.pool
        self.is_outside = is_outside
        self.parent = _current.get()
        #: The borrowers that have a connection of their own.
        self.early: list[Borrower] = []
        #: The ORM's sessions that have begun in it.
        self.sessions: set[Any] = set()
        #: The borrowers that have set savepoints themselves.
        self.nesting: set[Borrower] = set()
        #: Keeps threads in the order that is recorded.  Tasks wait in the driver's own queue.
        self.turn = threading.RLock()
        self._tx: Any = None

    @property
    def tx(self) -> Any:
        if self._tx is None and self.transaction:
            self._tx = self.transaction.connection.make_tx(self)
        return self._tx

    async def take_over(self) -> Connection | None:
        """The connection of the early borrowers, which all share it from now on."""
        if self.taken:
            raise TransactionStateError(
                "begin() cannot be tried again: the work's connections were lost when it failed"
            )
        if not self.early:
            return None
        first, *others = sorted(self.early, key=lambda it: (not it.dirty >= WRITE, not it.dirty))
        dropped = NOTHING.union(*(it.dirty for it in others))
        if dropped >= WRITE:
            raise TransactionStateError(
                "two connections have uncommitted writes, and only one can commit with the key: "
                "commit them first, or write through one session"
            )
        # Other tasks may come and go at any await, so all borrowers move before the first.
        taken, *unused = [it.own for it in (first, *others) if it.own]
        for it in self.early:
            it.own, it.dbapi = None, first.dbapi
        self.early, self.taken, self.tangled = [], first, dropped
        try:
            async with AsyncExitStack() as stack:
                for connection in unused:
                    stack.push_async_callback(_give_up, connection)
        except BaseException:
            await _give_up(taken)
            raise
        return taken

    async def took_writes(self, transaction: "Transaction") -> bool:
        """Whether take_over() has brought uncommitted writes.  Is asked before ours begin."""
        taken = self.taken
        if taken and not await has_written(taken.dirty, transaction.send):
            taken.dirty = NOTHING
        return bool(taken and taken.dirty)


async def _give_up(connection: Connection) -> None:
    try:
        await connection.driver.send(["ROLLBACK"])
    except Exception:
        await connection.driver.close()
    finally:
        await connection.release(False, ())


@contextmanager
def entered(context: Context | None) -> Iterator[None]:
    token = _current.set(context)
    try:
        yield
    finally:
        _current.reset(token)


def contexts(*, past_outside: bool = False) -> Iterator[Context]:
    """Those that the caller is in, innermost first."""
    context = _current.get()
    while context:
        if not context.over:
            yield context
        if context.is_outside and not past_outside:
            return
        context = context.parent


def context_of(pool: object) -> Context | None:
    """The one that this pool joins."""
    mine = [it for it in contexts() if it.pool is pool]
    return next((it for it in mine if it.transaction), mine[0] if mine else None)


def holds_connection(pool: object) -> bool:
    """Whether to wait in the pool's queue could be to wait for oneself."""
    mine = (it for it in contexts(past_outside=True) if it.pool is pool)
    return any(it.transaction or it.early for it in mine)


class Borrower:
    """One user of a context's connection.  The adapters wrap it to look like their driver's."""

    #: The savepoint that rollback() goes back to.
    mark: int | None = None
    #: Whether it has sent a statement since it last ended.
    active = False
    #: What it has left uncommitted from before the transaction.
    dirty = NOTHING
    failed = closed = False

    def __init__(
        self, context: Context, dbapi: Any, autocommit: bool, own: Connection | None = None
    ) -> None:
        self.context = context
        self.dbapi = dbapi
        self.autocommit = autocommit
        self.own = own
        #: The savepoints that it has set itself, each with what others did before the next.
        self.nested: list[tuple[str, set[str]]] = []
        if own:
            context.early.append(self)

    @property
    def transaction(self) -> "Transaction":
        transaction = self.context.transaction
        if self.closed or not transaction:
            raise TransactionStateError("the call that lent this connection has ended")
        return transaction

    async def send(self, sql: str) -> None:
        cursor = type(self.dbapi).cursor(self.dbapi)
        await resolve(cursor.execute(sql))
        await resolve(cursor.close())

    async def before(self, effects: Effects = NOTHING) -> None:
        """Is called before each statement."""
        if self.own:
            self.dirty |= NOTHING if self.autocommit else effects
        else:
            # While it waits for its savepoint another task may set one, so it is noted again.
            while savepoint := self.transaction.note(self, effects):
                await self.run(partial(self.send, savepoint))
        self.active = not self.autocommit

    async def execute(self, sql: object, execute: Callable[[], Any]) -> Any:
        with nullcontext() if self.own else self.context.turn:
            await self.before(effects_of(sql))
            if not self.own:
                self.transaction.refuse_ending(sql)
            if isinstance(sql, str) and (nesting := _NESTING.match(sql)):
                undoes, name = nesting.groups()
                if undoes:
                    self._undo_to(name)
                self.nested.append((name, set()))
                self.context.nesting.add(self)
            return await self.run(execute)

    def _undo_to(self, savepoint: str) -> None:
        """What others have done since the savepoint is lost with it."""
        while self.nested:
            name, undone = self.nested.pop()
            if undone:
                self.transaction.tangled |= undone
            if name == savepoint:
                return

    async def run(self, execute: Callable[[], Any]) -> Any:
        if self.own:
            return await resolve(execute())
        self.failed = True
        with self.transaction.watching():
            result = await resolve(execute())
        self.failed = False
        return result

    async def end(self, commit: bool) -> None:
        if self.own:
            self.active, self.dirty = False, NOTHING
            await resolve(self.dbapi.commit() if commit else self.dbapi.rollback())
        elif self.active and (transaction := self.context.transaction):
            with self.context.turn:
                sql = None if transaction.committed else transaction.settle(self, commit)
                self.mark, self.active, self.dirty, self.failed = None, False, NOTHING, False
                if sql:
                    await self.run(lambda: self.send(sql))
        elif self.dirty and self.context.begun:
            if commit:
                raise TransactionStateError(
                    "begin() has taken these writes over, but its transaction is not open: "
                    "they cannot commit while it is under way, or after it has failed"
                )
            self.context.tangled |= self.dirty

    async def close(self) -> None:
        if own := self.own:
            self.context.early.remove(self)
            self.own, self.closed = None, True
            await own.release(False, ())
        elif not self.closed:
            try:
                await self.end(commit=False)
            finally:
                self.closed = True
