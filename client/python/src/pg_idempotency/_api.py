"""Makes a blocking call and an async one out of each of the core's coroutines."""

import functools
from collections.abc import Callable, Coroutine
from typing import Any, Concatenate, ParamSpec, TypeVar

from ._concurrency import call, drive
from ._reserve import innermost_work, step_out
from ._sources import Source, source_of

P = ParamSpec("P")
T = TypeVar("T")


def blocking(
    core: Callable[Concatenate[Source, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[object, P], T]:
    @functools.wraps(core)
    def wrapper(db: object, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return drive(core(source_of(db, False), *args, **kwargs))

    return wrapper


def awaiting(
    core: Callable[Concatenate[Source, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[object, P], Coroutine[Any, Any, T]]:
    @functools.wraps(core)
    async def wrapper(db: object, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await core(source_of(db, True), *args, **kwargs)

    return wrapper


async def run_outside(is_async: bool, work: Callable[[], Any]) -> Any:
    context = innermost_work(is_async)
    return await (step_out(context, work) if context else call(is_async, work))
