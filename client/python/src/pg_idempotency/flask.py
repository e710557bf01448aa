"""A decorator for Flask's views."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar
from urllib.parse import quote

from flask import Response, current_app, g, request, request_started
from werkzeug.exceptions import ClientDisconnected

from ._errors import InvalidArgumentError
from ._http.exchange import Exchange
from ._http.messages import (
    Refusal,
    Reply,
    Request,
    check_length,
    count_form,
    decode_body,
    form_is_short,
    parsed_form,
    target_of,
)
from ._http.options import PoolOptions
from ._sources import Source, source_of

__all__ = ["idempotent"]

V = TypeVar("V", bound=Callable[..., Any])

request_started.connect(lambda _, **__: count_form(request.environ), weak=False)


@dataclass(eq=False)
class idempotent(PoolOptions):
    """Runs a view once for each Idempotency-Key, and replays its response.

    The option `scope` is called with the request.  The view finds an Idempotency in
    `g.idempotency`, or None if the request is not protected.
    """

    #: A scoped_session or an Engine of SQLAlchemy, or a ConnectionPool of psycopg.
    pool: Any

    def __post_init__(self) -> None:
        super().__post_init__()
        self.is_scoped = hasattr(self.pool, "session_factory")
        if not (self.is_scoped or self._source().is_pool):
            raise InvalidArgumentError("pool must be a scoped_session, an Engine or a pool")

    def _source(self) -> Source:
        if not self.is_scoped:
            return source_of(self.pool, is_async=False)
        from ._adapters.sqlalchemy import pool_of

        return pool_of(self.pool)

    def __call__(self, view: V) -> V:
        @functools.wraps(view)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            run = functools.partial(current_app.ensure_sync(view), *args, **kwargs)
            g.idempotency = None
            if not self.protects(request.method, request.headers.get(self.header)):
                return run()
            try:
                reply = self._serve(run)
            except Refusal as refusal:
                reply = refusal.reply(self.documentation_url)
            if reply.original is not None:
                return reply.original
            response = Response(reply.body, reply.status)
            del response.headers["Content-Type"]
            response.headers.extend(reply.headers)
            return response

        return wrapper  # type: ignore[return-value]

    def _serve(self, view: Callable[[], Any]) -> Reply:
        scope, subject = self.scope(request), self.subject and self.subject(request)
        sent = request.environ.get("RAW_URI") or request.environ.get("REQUEST_URI") or ""
        path = sent if sent.startswith("/") else quote(request.root_path + request.path)
        message = Request(
            request.method,
            target_of(path.encode("latin-1").partition(b"?")[0], request.query_string),
            request.headers.get(self.header),
            *_body(self.body_limit),
            request.headers.get("Accept-Encoding"),
        )
        exchange = Exchange(self, self._source(), self.pool_timeout)

        def handler() -> Reply:
            g.idempotency = exchange.given
            try:
                answer = view()
            except Exception as error:
                # abort(402), or an error that has a handler, is the view's answer.
                answer = current_app.handle_user_exception(error)
            response = current_app.make_response(answer)
            body, rest = exchange.buffer(response.iter_encoded())
            if response.is_streamed:
                if close := getattr(response.response, "close", None):
                    response.call_on_close(close)
                response.response, response.direct_passthrough = rest or [body], False
            return Reply(response.status_code, list(response.headers), body, response, bool(rest))

        return exchange.serve(message, scope, subject, handler)


def _body(limit: int) -> tuple[bytes, str | None]:
    """What to fingerprint."""
    declared = check_length(request.headers.get("Content-Length"), limit)
    if request.content_length is None:
        # Only so does get_data() stop reading a body that has no Content-Length.
        request.max_content_length = min(limit + 1, request.max_content_length or limit + 1)
    body = request.get_data()
    if not body and (request.form or request.files):  # a check of CSRF has parsed it
        if form_is_short(request.environ, declared):
            raise ClientDisconnected
        files = [(name, it.filename, it.stream) for name, it in request.files.items(multi=True)]
        return parsed_form(request.mimetype, list(request.form.items(multi=True)), files, limit)
    if len(body) < declared:
        raise ClientDisconnected
    return decode_body(body, request.content_type, request.content_encoding, limit)
