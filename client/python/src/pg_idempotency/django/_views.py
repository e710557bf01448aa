"""The decorator.

It protects a view's innermost part: the function, or a class's method for the request.
So permission mixins, and REST framework's authentication, also stand before a replay.
"""

import asyncio
import copy
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from asgiref.sync import async_to_sync, iscoroutinefunction, sync_to_async
from django.core.exceptions import ImproperlyConfigured
from django.db import DEFAULT_DB_ALIAS, connections, transaction
from django.http import HttpRequest
from django.views import View

from .._concurrency import spawn
from .._http.options import Options
from ._messages import key_header
from ._serving import serve

V = TypeVar("V", bound=Callable[..., Any])
Function = Callable[..., Any]


@dataclass(kw_only=True, eq=False)
class idempotent(Options):
    """Runs a request once for each Idempotency-Key, and replays its response.

    It decorates a function view, a class-based view or one of its methods, in Django or
    REST framework.  The view finds an Idempotency in `request.idempotency`, or None if the
    request is not protected.
    """

    #: The database that holds the keys.
    using: str = DEFAULT_DB_ALIAS

    def __call__(self, view: V) -> V:
        target: Any = view
        if not isinstance(view, type):
            decorated: V = self._around(target, iscoroutinefunction(view))
            return decorated
        if not issubclass(view, View):
            raise TypeError("@idempotent decorates a view function, a View or its method")
        target.dispatch = self._around(target.dispatch, is_async=False)
        return view

    def _around(self, view: Function, is_async: bool) -> Any:
        # What as_view() returns knows its class, and method_decorator's partial its instance.
        cls = getattr(view, "view_class", None) or getattr(view, "cls", None)
        bound_to = getattr(getattr(view, "func", None), "__self__", None)
        is_dispatch = getattr(view, "__name__", None) == "dispatch"
        if cls:
            _await_protection(cls)

        def wrapper(*args: Any, **kwargs: Any) -> Any:
            request = _find_request(args)
            request.idempotency = getattr(request, "idempotency", None)
            run = functools.partial(view, *args, **kwargs)
            atomic = not is_async and self._takes_atomic_from(view)
            if is_dispatch and isinstance(instance := bound_to or args[0], View):
                return self.dispatch(instance, run, atomic)
            if cls:
                request.idempotency_pending = functools.partial(self.dispatch, atomic=atomic)
                return run()
            if not self.covers(request):
                return transaction.atomic(self.using)(run)() if atomic else run()
            atomic = getattr(request, "idempotency_atomic", atomic)
            return self._serve(request, run, is_async, atomic)

        async def async_wrapper(*args: Any, **kwargs: Any) -> Any:
            return await wrapper(*args, **kwargs)

        decorated: Any = functools.wraps(view)(async_wrapper if is_async else wrapper)
        members = vars(decorated)
        members |= {name: copy.copy(it) for name, it in members.items() if isinstance(it, set)}
        decorated.idempotent = self
        # The commit must be ours, so that we can tell a failure from an unknown outcome.
        return transaction.non_atomic_requests(self.using)(decorated)

    def covers(self, request: Any) -> bool:
        return self.protects(request.method, key_header(request, self.header))

    def _takes_atomic_from(self, view: Function) -> bool:
        """Whether our exemption from ATOMIC_REQUESTS has cost the view its transaction."""
        db = connections[self.using]
        if db.in_atomic_block or not db.settings_dict["ATOMIC_REQUESTS"]:
            return False
        marks = vars(transaction.non_atomic_requests(self.using)(lambda: None))
        return not any(self.using in getattr(view, mark, ()) for mark in marks)

    def dispatch(self, view: Any, run: Callable[[], Any], atomic: bool) -> Any:
        """Dispatches a class-based view, with the method for this request protected."""
        request = view.request
        name = request.method.lower()
        method = getattr(view, name, None) if name in view.http_method_names else None
        # An action that has a decorator of its own goes by that one's options.
        own: idempotent | None = getattr(method, "idempotent", None)
        if not (method and (own or self).covers(request)):
            return transaction.atomic(self.using)(run)() if atomic else run()

        def protected(inner: Any, *args: Any, **kwargs: Any) -> Any:
            handler = functools.partial(method, inner, *args, **kwargs)
            return self._serve(inner, handler, iscoroutinefunction(method), atomic, request)

        if own:
            request.idempotency_atomic = atomic
        else:
            setattr(view, name, protected)
        return run()

    def _serve(
        self, request: Any, view: Function, is_async: bool, atomic: bool, native: Any = None
    ) -> Any:
        if request.idempotency is not None:
            raise ImproperlyConfigured("@idempotent is applied twice to this view")
        work = functools.partial(serve, self, self.using, request, native or request, atomic)
        if not is_async:
            return work(view)

        # Django's transactions belong to a thread, to which the view's queries come back.
        async def run() -> Any:
            return await view()

        async def protected() -> Any:
            return await asyncio.shield(spawn(sync_to_async(work)(async_to_sync(run))))

        return protected()


def _find_request(args: tuple[Any, ...]) -> Any:
    """It is a function's first argument, and a method's second."""
    for argument in args[:2]:
        if isinstance(argument, HttpRequest) or hasattr(argument, "parser_context"):
            return argument
    raise TypeError("@idempotent decorates a view, whose first argument is the request")


@functools.cache
def _await_protection(cls: Any) -> None:
    """Lets a decorator around as_view() reach the instance that serves its request."""
    dispatch = cls.dispatch

    @functools.wraps(dispatch)
    def wrapper(view: Any, request: Any, *args: Any, **kwargs: Any) -> Any:
        run = functools.partial(dispatch, view, request, *args, **kwargs)
        pending = vars(request).pop("idempotency_pending", None)
        return pending(view, run) if pending else run()

    cls.dispatch = wrapper
