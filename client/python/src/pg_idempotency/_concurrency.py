"""How one core serves both blocking code and asyncio.

The core is written as coroutines, and passes whatever a driver returns through
resolve().  With a blocking driver nothing ever suspends, so drive() needs no event loop.
"""

import asyncio
import threading
import time
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, TypeVar

from ._errors import InvalidArgumentError

T = TypeVar("T")
Action = Callable[[], Coroutine[Any, Any, None]]

_MOMENT = 0.05

# The event loop holds its tasks only weakly.
_tasks: set[asyncio.Task[Any]] = set()


async def resolve(value: T | Awaitable[T]) -> T:
    return await value if hasattr(value, "__await__") else value


def drive(coroutine: Coroutine[Any, Any, T]) -> T:
    try:
        coroutine.send(None)
    except StopIteration as stop:
        result: T = stop.value
        return result
    coroutine.close()
    raise RuntimeError("a blocking call was suspended")


async def call(is_async: bool, work: Callable[[Any], Any], argument: object) -> Any:
    """Calls a function of the application's."""
    value = work(argument)
    if not hasattr(value, "__await__"):
        return value
    if is_async:
        return await value
    if isinstance(value, Coroutine):
        value.close()
    raise InvalidArgumentError("async work needs the calls in pg_idempotency.aio")


async def sleep(is_async: bool, seconds: float) -> None:
    await resolve((asyncio.sleep if is_async else time.sleep)(seconds))


def spawn(coroutine: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
    task = asyncio.create_task(coroutine)
    _tasks.add(task)
    task.add_done_callback(_tasks.discard)
    return task


def later(is_async: bool, seconds: float, action: Action) -> asyncio.TimerHandle | threading.Timer:
    """Runs an action beside the caller, unless that cancels it first."""
    if is_async:
        return asyncio.get_running_loop().call_later(seconds, lambda: spawn(action()))
    timer = threading.Timer(seconds, lambda: drive(action()))
    timer.daemon = True
    timer.start()
    return timer


class TimedOut(Exception):
    def __str__(self) -> str:
        return "the handler outlived its timeout"


async def within(
    is_async: bool, seconds: float, work: Callable[[], Coroutine[Any, Any, T]], interrupt: Action
) -> T:
    """Runs `interrupt` and raises TimedOut if the work takes too long.

    Async work is cancelled.  A thread cannot be, so there the error waits for the work.
    """
    if is_async:
        task = spawn(work())
        try:
            await asyncio.wait([task], timeout=seconds)
            if task.done():
                return task.result()
            # The interrupt comes first, and gets a moment to end the work's statement.  Or
            # psycopg would send a cancel request too, and two at once crash PgBouncer 1.18.
            await interrupt()
            await asyncio.wait([task], timeout=_MOMENT)
        finally:
            if not (task.cancel() or task.cancelled()):
                task.exception()  # or asyncio would log it as never retrieved
        raise TimedOut

    finished = threading.Lock()  # whoever takes it first has won

    def expire() -> None:
        if finished.acquire(blocking=False):
            drive(interrupt())

    timer = threading.Timer(seconds, expire)
    timer.daemon = True
    timer.start()
    try:
        return await work()
    finally:
        timer.cancel()
        if not finished.acquire(blocking=False):
            timer.join()
            raise TimedOut
