"""From Django's request, or REST framework's, and to Django's response."""

import hashlib
import io
import json
from typing import Any

from django.core.exceptions import BadRequest, ImproperlyConfigured
from django.http import HttpResponse, HttpResponseBase, QueryDict
from django.utils.encoding import escape_uri_path

from .._http.messages import Refusal, Reply, check_length, decode_body, target_of

_JSON = "application/json"
_UNREADABLE = (
    "the request's body was read before @idempotent could fingerprint it: "
    "read request.body first, in a middleware"
)


def target(request: Any) -> str:
    """The path as it was sent, where the server tells."""
    scope, meta = getattr(request, "scope", {}), request.META
    sent = meta.get("RAW_URI") or meta.get("REQUEST_URI") or ""
    path = sent if sent.startswith("/") else escape_uri_path(request.path)
    query = meta.get("QUERY_STRING", "").encode("utf-8" if scope else "latin-1")
    return target_of((scope.get("raw_path") or path.encode("latin-1")).partition(b"?")[0], query)


def body(request: Any, parsed_by: Any, limit: int) -> tuple[bytes, str | None]:
    """What to fingerprint.  `parsed_by` is REST framework's request, or Django's again."""
    meta = request.META
    declared = check_length(meta.get("CONTENT_LENGTH"), limit)
    if not hasattr(request, "_body"):
        if request._read_started:
            _check_whole(getattr(request._stream, "_pos", declared), declared)
            return _parsed(request, vars(parsed_by).get("_data", NotImplemented), limit)
        # request.body would read one without a Content-Length whole.
        request._body = request.read(limit + 1)
        request._stream = io.BytesIO(request._body)

    _check_whole(len(request._body), declared)
    coding = meta.get("HTTP_CONTENT_ENCODING")
    return decode_body(request._body, meta.get("CONTENT_TYPE") or None, coding, limit)


def _check_whole(read: int, declared: int) -> None:
    if read < declared:
        raise BadRequest("The request's body is shorter than its Content-Length.")


def _parsed(request: Any, data: object, limit: int) -> tuple[bytes, str]:
    """What a parser has made of the body, such as the one that the CSRF check runs."""
    kind = request.META.get("CONTENT_TYPE", "").partition(";")[0].strip().lower()
    # To read POST or FILES would make them empty, if no parser has filled them.
    form: Any = vars(request).get("_post") or QueryDict()
    files: Any = vars(request).get("_files") or QueryDict()

    if kind == "multipart/form-data" and (form or files):
        digests = {name: [_digest(file) for file in each] for name, each in files.lists()}
        if sum(file.size for _, each in files.lists() for file in each) > limit:
            raise Refusal("body_too_large")
        return json.dumps({"fields": dict(form.lists()), "files": digests}).encode(), _JSON
    if kind == "application/x-www-form-urlencoded" and form:
        return form.urlencode().encode(), kind
    if kind.endswith("json") and type(data) in (dict, list, str, int, float, bool, type(None)):
        try:
            return json.dumps(data, allow_nan=False).encode(), _JSON
        except (TypeError, ValueError):
            pass
    raise ImproperlyConfigured(_UNREADABLE)


def _digest(file: Any) -> list[str]:
    digest = hashlib.sha256()
    try:
        position = file.tell()
        for chunk in file.chunks():
            digest.update(chunk)
        file.seek(position)
    except (OSError, ValueError, AttributeError) as error:
        raise ImproperlyConfigured(_UNREADABLE) from error
    return [file.name, digest.hexdigest()]


def to_reply(response: Any) -> Reply:
    """Renders the response and runs its stream, so that their queries are part of the work."""
    if not isinstance(response, HttpResponseBase):
        raise TypeError(f"the view must return an HttpResponse, not {type(response).__name__}")
    rendered: Any = response.render() if hasattr(response, "render") else response
    content = b"".join(rendered)
    if rendered.streaming:
        rendered.streaming_content = [content]
    return Reply(rendered.status_code, list(rendered.items()), content, rendered)


def from_reply(reply: Reply) -> Any:
    if reply.original is not None:
        return reply.original
    response = HttpResponse(reply.body, status=reply.status)
    del response["Content-Type"]
    for name, value in reply.headers:
        response[name.title()] = f"{response[name]}, {value}" if name in response else value
    return response
