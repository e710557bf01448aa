"""A few connections beside the pool, for what must not wait in its queue.

They are opened when they are needed, and closed soon after.
"""

import asyncio
import os
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any, TypeVar

from ._concurrency import Slots, later, resolve, spawn
from ._context import Context, contexts, entered
from ._errors import ConnectionLostError, InvalidArgumentError, TransactionStateError, sqlstate_of
from ._sources import Source
from ._statements import Query, Row
from ._transaction import RETRIES, Transaction, transact

T = TypeVar("T")

_SPARES = 3
# Renewals have their own, so that slow work in outside() cannot let a lease run out.
_SPARES_FOR_RENEWALS = 2
_WAIT = 30.0
_LINGER = 2.0
LOCK_TIMEOUT = "SET LOCAL lock_timeout = '2s'"


class Reserve:
    def __init__(self, is_async: bool, size: int, make_spare: Callable[[], Any]) -> None:
        self.is_async = is_async
        self.slots = Slots(is_async, size)
        self.make_spare = make_spare
        self.idle: list[tuple[float, Source]] = []
        self.sweeping = False

    @asynccontextmanager
    async def spare(self) -> AsyncIterator[Source]:
        if not await self.slots.acquire(_WAIT):
            raise ConnectionLostError("there is no connection: all the reserved ones are in use")
        try:
            try:
                spare = self.idle.pop()[1]
            except IndexError:
                spare = await resolve(self.make_spare())
            try:
                yield spare
            except BaseException:
                await spare.close()
                raise
            self.idle.append((time.monotonic(), spare))
            if not self.sweeping:
                self._sweep_later()
        finally:
            self.slots.release()

    async def run(self, body: Callable[[Transaction], Awaitable[T]], retries: int = RETRIES) -> T:
        async with self.spare() as spare:
            try:
                with entered(None):
                    return await transact(spare, body, retries=retries)
            except Exception as error:
                if sqlstate_of(error) != "55P03":
                    raise
                raise TransactionStateError(
                    "a statement outside the key's transaction waited too long for a lock, "
                    "which that transaction may hold: do not write the same row in both",
                    "55P03",
                ) from error

    async def send(self, query: Query) -> list[Row]:
        return await self.run(lambda transaction: transaction.whole(LOCK_TIMEOUT, query))

    def _sweep_later(self) -> None:
        self.sweeping = True
        if self.is_async:
            spawn(self._linger())
        else:
            later(False, _LINGER, self._sweep)

    async def _linger(self) -> None:
        """It is a task, so that the end of the event loop closes the connections too."""
        try:
            await asyncio.sleep(_LINGER)
        except asyncio.CancelledError:
            await self._sweep(age=0)
            raise
        await self._sweep()

    async def _sweep(self, age: float = _LINGER / 2) -> None:
        self.sweeping = False
        for entry in self.idle.copy():
            if time.monotonic() - entry[0] >= age:
                try:
                    self.idle.remove(entry)
                except ValueError:  # another thread has just taken it
                    continue
                await entry[1].close()
        if self.idle and not self.sweeping:
            self._sweep_later()


class Shared:
    """What all calls on one pool or database share."""

    def __init__(self, source: Source, owner: object) -> None:
        self.owner = owner
        make_spare = source.spare_maker()
        self.reserve = Reserve(source.is_async, _SPARES, make_spare)
        self.renewals = Reserve(source.is_async, _SPARES_FOR_RENEWALS, make_spare)
        self.next_purge = 0.0


def shared_by(source: Source) -> Shared:
    # No connection may pass to another process, or to another event loop.
    owner = os.getpid(), source.is_async and asyncio.get_running_loop()
    home, key = source.home()
    shared: Shared | None = home.get(key)
    if shared is None:
        shared = home.setdefault(key, Shared(source, owner))
    elif shared.owner != owner:
        shared = home[key] = Shared(source, owner)
    return shared


def innermost_work(is_async: bool) -> Context | None:
    """The context that `outside` steps out of, if there is one."""
    mine = [it for it in contexts() if it.transaction or it.early]
    if not mine or mine[0].is_outside:
        return None
    if mine[0].source.is_async != is_async:
        package = ".aio" if mine[0].source.is_async else ""
        raise InvalidArgumentError(f"this work's driver needs pg_idempotency{package}.outside")
    return mine[0]


async def step_out(of: Context, work: Callable[[], Any]) -> Any:
    context = Context(of.source, is_outside=True)

    async def body(transaction: Transaction) -> Any:
        await transaction.begin(LOCK_TIMEOUT)
        result = await transaction.lend(context, work)
        await transaction.finish(None, keep=True, commit=True)
        return result

    with of.source.stepping_out():
        return await shared_by(of.source).reserve.run(body, retries=0)
