"""The decorator.

It protects a view's innermost part: the function, or a class's method for the request.
So permission mixins, and REST framework's authentication, also stand before a replay.
"""

import asyncio
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from asgiref.sync import async_to_sync, iscoroutinefunction, sync_to_async
from django.core.exceptions import BadRequest, ImproperlyConfigured, PermissionDenied
from django.core.handlers.exception import response_for_exception
from django.db import DEFAULT_DB_ALIAS, connections, transaction
from django.http import Http404, HttpRequest
from django.views import View

from .._concurrency import drive, spawn
from .._errors import TransactionStateError
from .._http.messages import Refusal, Reply
from .._http.options import Options
from .._http.serve import Exchange, Idempotency
from .._sources import source_of
from . import _messages

V = TypeVar("V", bound=Callable[..., Any])
Function = Callable[..., Any]

_KEY = "HTTP_IDEMPOTENCY_KEY"


@dataclass(kw_only=True, eq=False)
class idempotent(Options):
    """Runs a POST or PATCH once for each Idempotency-Key, and replays its response.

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
        exempt: set[str] = getattr(view, "_non_atomic_requests", set())

        def wrapper(*args: Any, **kwargs: Any) -> Any:
            request = _find_request(args)
            native = getattr(request, "_request", request)
            native.idempotency = getattr(native, "idempotency", None)
            if not self.protects(native.method, native.META.get(_KEY)):
                db = connections[self.using]
                # Such a request gets the transaction that our exemption took from it.
                wanted = db.settings_dict["ATOMIC_REQUESTS"] and self.using not in exempt
                if wanted and not (db.in_atomic_block or is_async):
                    return transaction.atomic(self.using)(view)(*args, **kwargs)
                return view(*args, **kwargs)

            if is_dispatch and isinstance(instance := bound_to or args[0], View):
                self._protect_method(instance)
            elif cls:
                native._idempotency_pending = self
            else:
                return self._protect(view, request)(*args, **kwargs)
            return view(*args, **kwargs)

        async def async_wrapper(*args: Any, **kwargs: Any) -> Any:
            return await wrapper(*args, **kwargs)

        decorated: Any = functools.wraps(view)(async_wrapper if is_async else wrapper)
        # The commit must be ours, so that we can tell a failure from an unknown outcome.
        decorated._non_atomic_requests = {*exempt, self.using}
        return decorated

    def _protect_method(self, view: Any) -> None:
        name = view.request.method.lower()
        if name in view.http_method_names and (method := getattr(view, name, None)):

            def protected(request: Any, *args: Any, **kwargs: Any) -> Any:
                return self._protect(method, request)(request, *args, **kwargs)

            setattr(view, name, protected)

    def _protect(self, view: Function, request: Any) -> Function:
        if not iscoroutinefunction(view):
            return lambda *args, **kwargs: self._serve(request, lambda: view(*args, **kwargs))

        # Django's transactions belong to a thread, to which the view's queries come back.
        async def protected(*args: Any, **kwargs: Any) -> Any:
            blocking = functools.partial(async_to_sync(view), *args, **kwargs)
            return await asyncio.shield(spawn(sync_to_async(self._serve)(request, blocking)))

        return protected

    def _serve(self, request: Any, view: Callable[[], Any]) -> Any:
        native = getattr(request, "_request", request)
        if native.idempotency is not None:
            raise ImproperlyConfigured("@idempotent is applied twice to this view")
        db = connections[self.using]
        exchange = Exchange(self, source_of(db, is_async=False))

        def handler(given: Idempotency) -> Reply:
            native.idempotency = given
            return _messages.to_reply(self._answer(request, view))

        try:
            drive(exchange.identify(request, native.method, native.META.get(_KEY)))
            if self.mode == "external" and db.in_atomic_block:
                raise TransactionStateError(
                    "an external view cannot run in a transaction: with ATOMIC_REQUESTS, put "
                    "@idempotent on the class or above @api_view, and test with TransactionTestCase"
                )
            body, content_type = _messages.body(native, request, self.body_limit)
            reply = drive(exchange.serve(_messages.target(native), body, content_type, handler))
        except Refusal as refusal:
            reply = refusal.reply(self.documentation_url)
        return _messages.from_reply(reply)

    def _answer(self, request: Any, view: Callable[[], Any]) -> Any:
        """The view's response, also where it answers by raising, as with a 404."""
        if isinstance(request, HttpRequest):
            try:
                return view()
            except (Http404, PermissionDenied, BadRequest) as error:
                if self.mode == "transaction":
                    raise
                return response_for_exception(request, error)

        api_view = request.parser_context["view"]
        try:
            response = view()
        except Exception as error:
            # REST framework marks the transaction for rollback, which is ours to decide.
            db = connections[self.using]
            broken = db.needs_rollback
            response = api_view.handle_exception(error)
            db.needs_rollback = broken
        return api_view.finalize_response(request, response, *api_view.args, **api_view.kwargs)


def _find_request(args: tuple[Any, ...]) -> Any:
    """It is a function's first argument, and a method's second."""
    for argument in args[:2]:
        if isinstance(getattr(argument, "_request", argument), HttpRequest):
            return argument
    raise TypeError("@idempotent decorates a view, whose first argument is the request")


@functools.cache
def _await_protection(cls: Any) -> None:
    """Lets a decorator around as_view() reach the instance that serves its request."""
    dispatch = cls.dispatch

    @functools.wraps(dispatch)
    def wrapper(view: Any, request: Any, *args: Any, **kwargs: Any) -> Any:
        if decorator := vars(request).pop("_idempotency_pending", None):
            decorator._protect_method(view)
        return dispatch(view, request, *args, **kwargs)

    cls.dispatch = wrapper
