"""Reading a request's key and body, and storing and replaying a reply."""

import gzip
import io
import math
import re
import zlib
from dataclasses import dataclass
from datetime import timedelta
from urllib.parse import quote

from .._problems import problem
from .._values import Answer, Response

TOO_LARGE = {"too_large": True}

_MAX_KEY = 255
_MAX_RETRY_AFTER = 5
_PRINTABLE = bytes(range(0x7F))
_STRING = r'(?:[ !#-\[\]-~]|\\["\\])*'
_QUOTED = re.compile(f'"({_STRING})')
_BARE = re.compile(r"[ !#-+\--~]*")
_PARAMETERS = re.compile(
    r"(?:; *[a-z*][a-z0-9_.*-]*(?:=(?:-?\d{1,12}\.\d{1,3}|@?-?\d{1,15}"
    rf'|"{_STRING}"'
    r"|[A-Za-z*][\w!#$%&'*+.^`|~:/-]*|:[A-Za-z0-9+/=]*:|\?[01]"
    r'|%"(?:[ !#$&-~]|%[0-9a-f]{2})*"))?)*',
    re.ASCII,
)
_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_VALUE = re.compile(r"[\t -~\x80-\xff]*")
_NEVER_STORED = frozenset(
    [
        "connection",
        "content-length",
        "date",
        "idempotent-replayed",
        "keep-alive",
        "proxy-authenticate",
        "proxy-authorization",
        "proxy-connection",
        "set-cookie",
        "te",
        "trailer",
        "transfer-encoding",
        "upgrade",
    ]
)

Headers = list[tuple[str, str]]


class Refusal(Exception):
    """The request is answered with a problem."""

    def __init__(self, code: str, retry_after: timedelta | None = None) -> None:
        super().__init__(code)
        self.code = code
        self.retry_after = timedelta(seconds=1) if code in _RETRIED else retry_after

    def reply(self, documentation_url: str | None) -> "Reply":
        headers = [("content-type", "application/problem+json")]
        if self.retry_after is not None:
            seconds = math.ceil(self.retry_after.total_seconds())
            headers.append(("retry-after", str(min(max(seconds, 1), _MAX_RETRY_AFTER))))
        if documentation_url:
            headers.append(("link", f'<{documentation_url}>; rel="describedby"'))
        status, body = problem(self.code, documentation_url)
        return Reply(status, headers, body)


_RETRIED = ("try_again", "outcome_unknown")


@dataclass(slots=True)
class Reply:
    """An HTTP response.  Headers have one character for each byte."""

    status: int
    headers: Headers
    body: bytes
    # The framework's own response, if the handler made this one.
    original: object = None


def parse_key(header: str | None) -> str:
    if header is None:
        raise Refusal("key_missing")
    text = header.strip(" \t")
    if text.startswith("'"):
        raise Refusal("key_malformed")

    quoted = _QUOTED.match(text)
    match = quoted or _BARE.match(text)
    assert match
    key = re.sub(r"\\(.)", r"\1", match[1]) if quoted else match[0]
    rest = text[match.end() :]
    if len(key) > _MAX_KEY:
        raise Refusal("key_too_long")
    if rest and not " " <= rest[0] <= "~":
        raise Refusal("key_not_ascii")

    if quoted:
        parameters = _PARAMETERS.match(rest, 1)
        if not (rest.startswith('"') and parameters):
            raise Refusal("key_malformed")
        rest = rest[parameters.end() :]
    if rest:
        raise Refusal("key_multiple" if rest.lstrip(" ").startswith(",") else "key_malformed")
    if not key:
        raise Refusal("key_empty")
    return key


def target_of(path: bytes, query: bytes) -> str:
    return quote(path + b"?" + query if query else path, _PRINTABLE)


def check_length(declared: str | None, limit: int) -> int:
    """Refuses a body by its Content-Length, before it is read."""
    length = int(declared) if declared and declared.isdecimal() else 0
    if length > limit:
        raise Refusal("body_too_large")
    return length


def decode_body(
    body: bytes, content_type: str | None, coding: str | None, limit: int
) -> tuple[bytes, str | None]:
    """What to fingerprint.  A retry may compress the same request to other bytes."""
    coding = (coding or "identity").strip(" \t").lower()
    whole = True
    try:
        if coding in ("gzip", "x-gzip"):
            decoded = gzip.GzipFile(fileobj=io.BytesIO(body)).read(limit + 1)
            whole = bool(body)
        elif coding == "deflate":
            inflater = zlib.decompressobj()
            decoded = inflater.decompress(body, limit + 1)
            whole = inflater.eof and not inflater.unused_data
        else:
            decoded, whole = body, coding == "identity"
    except (OSError, EOFError, zlib.error):
        decoded, whole = body, False
    if max(len(body), len(decoded)) > limit:
        raise Refusal("body_too_large")
    return (decoded, content_type) if whole else (body, None)


def _is_sendable(name: str, value: object) -> bool:
    return isinstance(value, str) and bool(_NAME.fullmatch(name) and _VALUE.fullmatch(value))


def check_headers(reply: Reply) -> None:
    """The server would refuse such a reply only after its commit, and then every replay."""
    for name, value in reply.headers:
        if not _is_sendable(name, value):
            raise ValueError(f"the response's header {name!r} cannot be sent")


def _end_to_end(headers: Headers) -> Headers:
    headers = [(name.lower(), value.strip(" \t")) for name, value in headers]
    hops = ",".join(value for name, value in headers if name == "connection")
    dropped = _NEVER_STORED | {name.strip(" \t") for name in hops.lower().split(",")}
    return [(name, value) for name, value in headers if name not in dropped]


def to_response(reply: Reply) -> Response:
    values: dict[str, list[str]] = {}
    for name, value in _end_to_end(reply.headers):
        values.setdefault(name, []).append(value)
    headers = {name: each[0] if len(each) == 1 else each for name, each in values.items()}
    return Response(reply.status, reply.body, {"headers": headers}, failed=reply.status >= 400)


def to_replay(answer: Answer) -> Reply:
    """The record may have been imported, so nothing in it is taken on trust."""
    if answer.outcome != "replay":
        raise Refusal(answer.outcome, answer.retry_after)
    if answer.result == TOO_LARGE and not answer.body:
        raise Refusal("erased")

    stored = answer.result.get("headers") if isinstance(answer.result, dict) else None
    headers = [
        (name, value)
        for name, values in (stored.items() if isinstance(stored, dict) else ())
        for value in (values if isinstance(values, list) else [values])
        if _is_sendable(name, value)
    ]
    replayed = ("idempotent-replayed", "true")
    return Reply(answer.status, [*_end_to_end(headers), replayed], answer.body)
