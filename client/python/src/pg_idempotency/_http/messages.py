"""A request's body and target, and a reply's headers, as the server takes and gives them."""

import hashlib
import io
import json
import re
import zlib
from dataclasses import dataclass
from typing import IO, Any
from urllib.parse import quote, urlencode

from .._problems import problem

HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
CODINGS = ("gzip", "x-gzip", "deflate")

_HEADER_VALUE = re.compile(r"[\t -~\x80-\xff]*")
_NOT_ASCII = re.compile(r"[^\x01-\x7f]")
_PRINTABLE = bytes(range(0x7F))
_REFUSED = re.compile(r"\s*q\s*=\s*0(\.0*)?\s*")
_PIECE = 1024
_COUNTED = "pg_idempotency.input"

Headers = list[tuple[str, str]]


class Refusal(Exception):
    """The request is answered with a problem."""

    def reply(self, documentation_url: str | None) -> "Reply":
        status, body = problem(self.args[0], documentation_url)
        headers = [("content-type", "application/problem+json")]
        if status == 503:
            headers.append(("retry-after", "1"))
        if documentation_url:
            headers.append(("link", f'<{documentation_url}>; rel="describedby"'))
        return Reply(status, headers, body)


@dataclass(slots=True)
class Request:
    """Text has one character for each byte."""

    method: str
    target: str
    key_header: str | None
    body: bytes
    content_type: str | None
    accept_encoding: str | None


@dataclass(slots=True)
class Reply:
    """An HTTP response.  Headers have one character for each byte."""

    status: int
    headers: Headers
    body: bytes
    #: The framework's own response, if the handler made this one.
    original: object = None
    #: Whether `body` is only the beginning, because the whole is too large to store.
    partial: bool = False


def sendable(key_header: str | None) -> str | None:
    """The server refuses DEL as it would the character, which might not reach it."""
    return key_header and _NOT_ASCII.sub("\x7f", key_header)


def target_of(path: bytes, query: bytes) -> str:
    return quote(path + b"?" + query if query else path, _PRINTABLE)


def check_length(declared: str | None, limit: int) -> int:
    """Refuses a body by its Content-Length, before it is read."""
    length = int(declared) if declared and declared.isdecimal() else 0
    if length > limit:
        raise Refusal("body_too_large")
    return length


class _CountedInput(io.IOBase):
    def __init__(self, stream: IO[bytes]) -> None:
        self.stream = stream
        self.count = 0

    def _counted(self, piece: bytes) -> bytes:
        self.count += len(piece)
        return piece

    def read(self, *size: Any) -> bytes:
        return self._counted(self.stream.read(*size))

    def readline(self, *size: Any) -> bytes:
        return self._counted(self.stream.readline(*size))


def count_form(environ: dict[str, Any]) -> None:
    """A check of CSRF parses a form before we see it, and accepts one that was cut short."""
    if "form" in environ.get("CONTENT_TYPE", "").lower() and "wsgi.input" in environ:
        environ["wsgi.input"] = environ[_COUNTED] = _CountedInput(environ["wsgi.input"])


def form_is_short(environ: dict[str, Any], declared: int) -> bool:
    return _COUNTED in environ and environ[_COUNTED].count < declared


def _inflate(body: bytes, coding: str, limit: int) -> bytes | None:
    """None if it does not inflate.  It stops once it is past the limit, unless that is 0.

    zlib copies what follows each gzip member, so the body is fed to it in small pieces.
    """
    bits = zlib.MAX_WBITS + (0 if coding == "deflate" else 16)
    inflater, inflated = zlib.decompressobj(bits), bytearray()
    for start in range(0, len(body), _PIECE):
        piece = body[start : start + _PIECE]
        while piece:
            if inflater.eof and coding == "deflate":
                return None
            if inflater.eof:
                if not (piece := piece.lstrip(b"\0")):
                    break
                inflater = zlib.decompressobj(bits)
            try:
                inflated += inflater.decompress(piece)
            except zlib.error:
                return None
            if 0 < limit < len(inflated):
                return bytes(inflated)
            piece = inflater.unused_data
    return bytes(inflated) if inflater.eof else None


def decode_body(
    body: bytes, content_type: str | None, coding: str | None, limit: int
) -> tuple[bytes, str | None]:
    """What to fingerprint.  A retry may compress the same request to other bytes."""
    coding = (coding or "identity").strip(" \t").lower()
    decoded = _inflate(body, coding, limit) if coding in CODINGS else None
    if max(len(body), len(decoded or b"")) > limit:
        raise Refusal("body_too_large")
    if decoded is not None:
        return decoded, content_type
    return body, content_type if coding == "identity" else None


def parsed_form(
    kind: str, fields: Headers, files: list[tuple[str, Any, IO[bytes]]], limit: int
) -> tuple[bytes, str]:
    """What to fingerprint once a parser has consumed a form.  A file has a field and a name."""
    if kind != "multipart/form-data":
        return urlencode(fields).encode(), kind
    parts: dict[str, dict[str, list[object]]] = {"fields": {}, "files": {}}
    for name, value in fields:
        parts["fields"].setdefault(name, []).append(value)
    for name, filename, file in files:
        digest, position = hashlib.sha256(), file.tell()
        file.seek(0)
        while piece := file.read(65536):
            digest.update(piece)
            if (limit := limit - len(piece)) < 0:
                raise Refusal("body_too_large")
        file.seek(position)
        parts["files"].setdefault(name, []).append([filename, digest.hexdigest()])
    return json.dumps(parts).encode(), "application/json"


def headers_as_json(reply: Reply) -> str:
    """It refuses a header that would fail only once the response had been stored."""
    values: dict[str, list[str]] = {}
    for name, value in reply.headers:
        if not (HEADER_NAME.fullmatch(name) and _HEADER_VALUE.fullmatch(value)):
            raise ValueError(f"the response's header {name!r} cannot be sent")
        values.setdefault(name.lower(), []).append(value.strip(" \t"))
    return json.dumps({name: it[0] if len(it) == 1 else it for name, it in values.items()})


def _accepts(accept_encoding: str | None, coding: str) -> bool:
    offers = (it.partition(";") for it in (accept_encoding or "").lower().split(","))
    accepted = {name.strip(): not _REFUSED.fullmatch(weight) for name, _, weight in offers}
    return accepted.get(coding, accepted.get("*", False))


def answer_to_reply(status: int, headers: str, body: bytes, accept_encoding: str | None) -> Reply:
    """What http_begin has answered, in a content coding that this request accepts."""
    stored = json.loads(headers)
    coding = str(stored.get("content-encoding")).lower()
    if coding in CODINGS and not _accepts(accept_encoding, coding):
        inflated = _inflate(body, coding, limit=0)
        if inflated is not None:
            body = inflated
            del stored["content-encoding"]
    each = ((name, it if isinstance(it, list) else [it]) for name, it in stored.items())
    return Reply(status, [(name, value) for name, values in each for value in values], body)
