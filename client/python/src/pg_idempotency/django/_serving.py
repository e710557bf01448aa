"""One protected request, in Django or REST framework."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from django.core.exceptions import BadRequest, PermissionDenied
from django.core.handlers.exception import response_for_exception
from django.db import DatabaseError, connections
from django.http import Http404, HttpRequest

from .._adapters.django import Atomic
from .._errors import TransactionStateError
from .._http.exchange import Exchange
from .._http.messages import Refusal, Reply
from .._http.options import Options
from .._sources import source_of
from ._messages import from_reply, to_reply, to_request


def serve(
    options: Options, using: str, request: Any, native: Any, atomic: bool, view: Callable[[], Any]
) -> Any:
    """`request` is the view's, and `native` Django's own.  `atomic` is for ATOMIC_REQUESTS."""
    db = connections[using]
    exchange = Exchange(options, source_of(db))

    def handler() -> Reply:
        request.idempotency = native.idempotency = exchange.given
        with _atomic_view(db, exchange, wanted=atomic and exchange.external):
            return to_reply(_answer(db, exchange, request, view), exchange)

    try:
        scope, subject = options.scope(request), options.subject and options.subject(request)
        if exchange.external and db.in_atomic_block:
            raise TransactionStateError(
                "an external view cannot run in a transaction: with ATOMIC_REQUESTS, put "
                "@idempotent on the class or above @api_view, and test with TransactionTestCase"
            )
        message = to_request(request, options.header, options.body_limit)
        reply = exchange.serve(message, scope, subject, handler)
    except Refusal as refusal:
        reply = refusal.reply(options.documentation_url)
    if ("idempotent-replayed", "true") in reply.headers and not isinstance(request, HttpRequest):
        _check_object_permissions(request)
    return from_reply(reply)


@contextmanager
def _atomic_view(db: Any, exchange: Exchange, wanted: bool) -> Iterator[None]:
    """ATOMIC_REQUESTS for an external view, after its claim.  begin() takes the block over."""
    if not (wanted and exchange.lease):
        yield
        return
    blocks = [Atomic(db)]

    def adopt() -> Atomic:
        if db.savepoint_ids:
            raise TransactionStateError("begin() opens a transaction, so it cannot be in one")
        return blocks.pop()

    exchange.lease.adopt = adopt
    try:
        yield
    except BaseException:
        if blocks:
            db.set_rollback(True)
        raise
    finally:
        if blocks and blocks[0].give_back:
            blocks[0].give_back()


def _answer(db: Any, exchange: Exchange, request: Any, view: Callable[[], Any]) -> Any:
    """The view's response, also where it answers by raising, as with a 404."""
    try:
        response = view()
    except Exception as error:
        ours = exchange.context.transaction is not None
        if isinstance(request, HttpRequest):
            if not (
                exchange.external and isinstance(error, Http404 | PermissionDenied | BadRequest)
            ):
                raise
            if db.in_atomic_block and not ours:
                db.set_rollback(True)
            return response_for_exception(request, error)
        # REST framework marks the transaction for rollback, which is ours to decide.
        broken = ours and db.get_rollback()
        response = request.parser_context["view"].handle_exception(error)
        if ours:
            db.set_rollback(broken)
    if isinstance(request, HttpRequest):
        return response
    api_view = request.parser_context["view"]
    return api_view.finalize_response(request, response, *api_view.args, **api_view.kwargs)


def _check_object_permissions(request: Any) -> None:
    """REST framework checks these inside the handler, which a replay does not run."""
    view = request.parser_context["view"]
    lookup = getattr(view, "lookup_url_kwarg", None) or getattr(view, "lookup_field", None)
    get_object = getattr(type(view), "get_object", None)
    is_generic = getattr(get_object, "__module__", "").startswith("rest_framework.")
    if not get_object or (lookup not in view.kwargs and (is_generic or not view.kwargs)):
        return
    check, refusals = view.check_object_permissions, []

    def checking(*args: Any) -> None:
        try:
            check(*args)
        except Exception as error:
            refusals.append(error)
            raise

    view.check_object_permissions = checking
    try:
        # REST framework's tutorial gives it the URL's arguments.
        view.get_object(**view.kwargs if inspect.signature(view.get_object).parameters else {})
    except (PermissionDenied, DatabaseError):
        raise
    except Exception as error:
        # The first request may have taken the object out of the queryset, by deleting it or by
        # changing its state, and its caller must still hear of that.
        if refusals or getattr(error, "status_code", None) in (401, 403):
            raise
