"""From Django's request, or REST framework's, and to Django's response."""

import json
from typing import Any

from django.core.exceptions import BadRequest, ImproperlyConfigured, RequestDataTooBig
from django.core.signals import request_started
from django.http import HttpRequest, HttpResponse, HttpResponseBase, RawPostDataException
from django.utils.encoding import escape_uri_path

from .._http.exchange import Exchange
from .._http.messages import (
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

_UNREADABLE = (
    "the request's body was read before @idempotent could fingerprint it: "
    "read request.body first, in a middleware"
)
_SHORT = "The request's body is shorter than its Content-Length."

# Under ASGI there is no environ, and Django itself drops a request that was cut short.
request_started.connect(lambda environ=None, **_: count_form(environ or {}), weak=False)


def key_header(request: Any, name: str) -> str | None:
    value: str | None = request.META.get("HTTP_" + name.upper().replace("-", "_"))
    return value


def to_request(request: Any, header: str, limit: int) -> Request:
    return Request(
        request.method,
        _target(request),
        key_header(request, header),
        *_body(request, limit),
        request.META.get("HTTP_ACCEPT_ENCODING"),
    )


def _target(request: Any) -> str:
    """The path as it was sent, where the server tells."""
    scope, meta = getattr(request, "scope", {}), request.META
    sent = meta.get("RAW_URI") or meta.get("REQUEST_URI") or ""
    path = sent if sent.startswith("/") else escape_uri_path(request.path)
    query = meta.get("QUERY_STRING", "").encode("utf-8" if scope else "latin-1")
    return target_of((scope.get("raw_path") or path.encode("latin-1")).partition(b"?")[0], query)


def _body(request: Any, limit: int) -> tuple[bytes, str | None]:
    """What to fingerprint."""
    meta = request.META
    declared = check_length(meta.get("CONTENT_LENGTH"), limit)
    kind = meta.get("CONTENT_TYPE", "").partition(";")[0].strip().lower()
    try:
        body = request.body
    except (RawPostDataException, RequestDataTooBig) as error:
        # DATA_UPLOAD_MAX_MEMORY_SIZE does not count files.
        if isinstance(error, RequestDataTooBig) and kind != "multipart/form-data":
            raise Refusal("body_too_large") from None
        parsed = _parsed(request, kind, limit)
        if form_is_short(meta, declared):
            raise BadRequest(_SHORT) from None
        return parsed
    if len(body) < declared:
        raise BadRequest(_SHORT)
    return decode_body(
        body, meta.get("CONTENT_TYPE") or None, meta.get("HTTP_CONTENT_ENCODING"), limit
    )


def _parsed(request: Any, kind: str, limit: int) -> tuple[bytes, str]:
    """What a parser has made of the body, such as the one that the CSRF check runs."""
    try:
        if request.POST or request.FILES:
            fields = [(name, it) for name, each in request.POST.lists() for it in each]
            files = [(name, it.name, it) for name, each in request.FILES.lists() for it in each]
            return parsed_form(kind, fields, files, limit)
        if kind.endswith("json") and not isinstance(request, HttpRequest):
            return json.dumps(request.data, allow_nan=False).encode(), "application/json"
    except (OSError, TypeError, ValueError, AttributeError, RawPostDataException) as error:
        raise ImproperlyConfigured(_UNREADABLE) from error
    raise ImproperlyConfigured(_UNREADABLE)


def to_reply(response: Any, exchange: Exchange) -> Reply:
    """Renders the response and runs its stream, so that their queries are part of the work."""
    if not isinstance(response, HttpResponseBase):
        raise TypeError(f"the view must return an HttpResponse, not {type(response).__name__}")
    rendered: Any = response.render() if hasattr(response, "render") else response
    body, rest = exchange.buffer(rendered)
    if rendered.streaming:
        rendered.streaming_content = rest or [body]
    return Reply(rendered.status_code, list(rendered.items()), body, rendered, bool(rest))


def from_reply(reply: Reply) -> Any:
    if reply.original is not None:
        return reply.original
    response = HttpResponse(reply.body, status=reply.status)
    del response["Content-Type"]
    for name, value in reply.headers:
        response[name.title()] = f"{response[name]}, {value}" if name in response else value
    return response
