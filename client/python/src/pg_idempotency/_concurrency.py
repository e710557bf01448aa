"""How one core serves both blocking code and asyncio.

The core is written as coroutines, and passes whatever a driver returns through
resolve().  With a blocking driver nothing ever suspends, so drive() needs no event loop.
"""

import asyncio
import contextvars
import math
import os
import threading
import time
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, TypeVar

from ._errors import InvalidArgumentError

T = TypeVar("T")
Action = Callable[[], Coroutine[Any, Any, None]]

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


async def call(is_async: bool, work: Callable[..., Any], *arguments: object) -> Any:
    """Calls a function of the application's."""
    value = work(*arguments)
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


class Slots:
    """A semaphore, for tasks or for threads."""

    def __init__(self, is_async: bool, count: int = 1) -> None:
        self.semaphore = (asyncio.Semaphore if is_async else threading.Semaphore)(count)

    async def acquire(self, timeout: float | None = None) -> bool:
        if isinstance(self.semaphore, threading.Semaphore):
            return self.semaphore.acquire(timeout=timeout)
        try:
            return await asyncio.wait_for(self.semaphore.acquire(), timeout)
        except asyncio.TimeoutError:
            return False

    def release(self) -> None:
        self.semaphore.release()

    async def __aenter__(self) -> None:
        await self.acquire()

    async def __aexit__(self, *_: object) -> None:
        self.release()


def later(is_async: bool, seconds: float, action: Action) -> Callable[[], object]:
    """Runs an action beside the caller, in a context of its own.  Returns what cancels it."""
    if not is_async:
        return _alarms.add(seconds, action)
    loop = asyncio.get_running_loop()
    return loop.call_later(seconds, lambda: spawn(action()), context=contextvars.Context()).cancel


class _Alarms:
    """Timers for blocking code.  Few ever fire, so they wait in one thread."""

    def __init__(self) -> None:
        self.reset()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self.reset)

    def reset(self) -> None:
        self.changed = threading.Condition()
        self.due: dict[object, tuple[float, Action]] = {}
        self.wake: float | None = None

    def add(self, seconds: float, action: Action) -> Callable[[], object]:
        ticket, when = object(), time.monotonic() + seconds
        with self.changed:
            self.due[ticket] = when, action
            if self.wake is None:
                self.wake = math.inf
                self._start(self._watch)
            elif when < self.wake:
                self.changed.notify()
        return lambda: self.due.pop(ticket, None)

    def _watch(self) -> None:
        with self.changed:
            while True:
                now, self.wake = time.monotonic(), math.inf
                for ticket, (when, action) in self.due.copy().items():
                    if when > now:
                        self.wake = min(self.wake, when)
                    elif self.due.pop(ticket, None):
                        self._start(drive, action())
                self.changed.wait(min(self.wake - now, 3600))

    @staticmethod
    def _start(function: Callable[..., object], *arguments: object) -> None:
        run = contextvars.Context().run
        threading.Thread(None, run, "pg_idempotency", (function, *arguments), daemon=True).start()


_alarms = _Alarms()
