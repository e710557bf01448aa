"""What the core asks of an adapter.

A Driver sends statements, a Connection keeps an ORM in step with them, and a Source
lends connections.
"""

import copy
import importlib
from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any, Literal

from ._concurrency import resolve
from ._errors import ConnectionLostError, InvalidArgumentError
from ._statements import Query, Row

if TYPE_CHECKING:
    from ._context import Borrower, Context

CONNECT_TIMEOUT = 5

State = Literal["idle", "open", "failed", "closed"]


class Driver:
    """One connection to the server."""

    #: The driver's own connection.
    raw: Any
    #: Whether the application has it in autocommit.
    autocommit: bool
    #: Whether the last exchange committed, but had its wait for a standby cancelled.
    unreplicated = False

    def state(self) -> State:
        raise NotImplementedError

    async def prepare(self, isolation: str | None, single: bool) -> list[str]:
        """Returns what begins a transaction.  It is nothing if a `single` statement is one."""
        raise NotImplementedError

    async def send(self, statements: Sequence[str | Query]) -> list[Row]:
        """Stops at the first error.  Returns the rows of the Query, if there is one."""
        raise NotImplementedError

    async def restore(self) -> None:
        """Undoes the settings of prepare()."""
        raise NotImplementedError

    async def interrupt(self) -> None:
        """Makes the server roll back, even while another thread or task is in a statement."""
        raise NotImplementedError

    async def close(self) -> None:
        raise NotImplementedError


class Connection:
    """A driver's connection, for the length of one transaction."""

    #: Whether a transaction that is open on it is ours to commit, and not the caller's.
    owned = False
    #: Whether the work can send statements on it that we do not see.
    exposed = False
    #: Whether the call has rolled back, and so left no record.
    undone = False
    #: Who has lent it to us, if the call was made through a connection that has joined.
    lender: "Borrower | None" = None

    def __init__(self, driver: Driver, give_back: Callable[[], Any] | None = None) -> None:
        self.driver = driver
        self.give_back = give_back
        self.owned = give_back is not None

    def share(self) -> "Connection":
        """The same, for a call that is nested in the work."""
        shared = copy.copy(self)
        shared.give_back = None
        return shared

    def make_tx(self, context: "Context") -> Any:
        """What the work is given."""
        raise NotImplementedError

    def start_work(self, context: "Context") -> None:
        """Is called before the work runs."""

    async def end_work(self, context: "Context", keep: bool) -> None:
        """Sends the writes that the ORM has held back, or makes it forget them."""

    async def release(self, committed: bool, callbacks: Sequence[Callable[[], object]]) -> None:
        """Is called last.  `committed` is about the work's writes, which the callbacks follow."""
        if self.give_back:
            await resolve(self.give_back())


class Source:
    """What the application gave us as `db`."""

    is_pool = False
    lender: "Borrower | None" = None

    def __init__(self, db: Any, is_async: bool) -> None:
        self.db = db
        self.is_async = is_async

    @property
    def pool(self) -> object:
        """What the work's own statements go through, which is how they are known to join."""
        return self.db

    async def borrow(self, timeout: float | None) -> Connection:
        raise NotImplementedError

    def has_idle(self) -> bool:
        """Whether borrow() would give an idle connection at once."""
        raise NotImplementedError

    def home(self) -> tuple[dict[Any, Any], Hashable]:
        """Where to keep what all calls on this pool or database share, and under which key."""
        return vars(self.pool), "pg_idempotency"

    def spare_maker(self) -> Callable[[], Any]:
        """A function, which any thread may call, that gives a Source of one new connection."""
        raise NotImplementedError

    async def close(self) -> None:
        """Closes such a spare."""
        raise NotImplementedError

    def stepping_out(self) -> AbstractContextManager[object]:
        """Is held while `outside` runs."""
        return nullcontext()


def no_connection(error: Exception) -> ConnectionLostError:
    return ConnectionLostError(f"there is no connection to the database: {error}")


_ADAPTERS = {
    "django": "django",
    "pg_idempotency": "joined",
    "psycopg": "psycopg",
    "psycopg_pool": "psycopg",
    "sqlalchemy": "sqlalchemy",
}
_finders: dict[type, Callable[[Any], Source | None]] = {}


def source_of(db: Any, is_async: bool | None = None) -> Source:
    """Imports an adapter only for those who use its library."""
    kind = type(db)
    if kind not in _finders:
        adapters = (_ADAPTERS.get(base.__module__.partition(".")[0]) for base in kind.__mro__)
        if name := next(filter(None, adapters), None):
            _finders[kind] = importlib.import_module(f"._adapters.{name}", __package__).source_of
    source = _finders[kind](db) if kind in _finders else None
    if source is None:
        raise InvalidArgumentError(
            "db must be a connection or pool of psycopg 3, a connection of Django, or an engine, "
            f"connection or session of SQLAlchemy, not {kind.__module__}.{kind.__name__}"
        )
    if is_async not in (None, source.is_async):
        word, package = ("async", ".aio") if source.is_async else ("blocking", "")
        raise InvalidArgumentError(
            f"this {kind.__name__} is {word}, and needs the calls in pg_idempotency{package}"
        )
    return source
