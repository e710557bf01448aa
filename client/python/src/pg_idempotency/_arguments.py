"""From Python's values to the server's.

The limits are the server's to enforce.  What is refused here would reach it as something
else, or would be quoted in its log.
"""

import json
import re
from collections.abc import Callable, Sequence
from datetime import date, datetime, time, timedelta, timezone
from decimal import MAX_PREC, Context, Decimal
from typing import Any
from uuid import UUID

from ._errors import InvalidArgumentError
from ._values import Id, Response


def _as_text(value: object) -> str:
    """As a JSON number, a Decimal would lose digits to whoever reads it as a float."""
    if isinstance(value, UUID | Decimal):
        return str(value)
    if isinstance(value, date | time):
        return value.isoformat()
    raise TypeError(f"it holds a {type(value).__name__}")


def _as_canonical_text(value: object) -> str:
    """Equal values must make equal fingerprints, however they are spelled."""
    if isinstance(value, Decimal) and value.is_finite():
        value = value.normalize(Context(prec=MAX_PREC))
    elif isinstance(value, datetime) and value.utcoffset() is not None:
        value = value.astimezone(timezone.utc)
    return _as_text(value)


_encode, _encode_payload = (
    json.JSONEncoder(allow_nan=False, separators=(",", ":"), default=default).encode
    for default in (_as_text, _as_canonical_text)
)
# Group 1 is an escape that JSON allows and jsonb refuses.
_ESCAPES = re.compile(r"\\ud[89ab]..\\ud[c-f]..|\\(u0000|ud[89a-f])|\\.", re.IGNORECASE)


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not a number in JSON")


_parse = json.JSONDecoder(parse_int=len, parse_float=len, parse_constant=_refuse_constant).decode


def as_id(name: str, value: object) -> str:
    if isinstance(value, str) and value:
        return value
    if isinstance(value, int | UUID) and not isinstance(value, bool):
        return str(int(value) if isinstance(value, int) else value)
    found = "empty" if value is None or value == "" else f"a {type(value).__name__}"
    raise InvalidArgumentError(f"{name} must be text, an integer or a UUID, but is {found}")


def _storable(name: str, text: str) -> str:
    if "\\u" in text and any(_ESCAPES.findall(text)):
        raise InvalidArgumentError(
            f"{name} holds a NUL or half of a surrogate pair, which jsonb cannot store"
        )
    return text


def as_json(name: str, value: object, encode: Callable[[object], str] = _encode) -> str | None:
    if value is None:
        return None
    try:
        text = encode(value)
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidArgumentError(f"{name} cannot be written as JSON: {error}") from None
    return _storable(name, text)


def as_payload(payload: object) -> str | None:
    """Text and bytes are JSON already, so that no number is rounded on the way."""
    if not isinstance(payload, str | bytes | bytearray | memoryview):
        return as_json("payload", payload, _encode_payload)
    try:
        text = (payload if isinstance(payload, str) else str(payload, "utf-8")).removeprefix(
            "\ufeff"
        )
        _parse(text)
    except (ValueError, RecursionError) as error:
        raise InvalidArgumentError(f"payload is not JSON text: {error}") from None
    return _storable("payload", text)


def as_stored(response: object) -> dict[str, Any]:
    """The work's response, as the arguments of complete or fail."""
    if response is None:
        response = Response()
    if not isinstance(response, Response):
        raise InvalidArgumentError(
            f"the work must return a pg_idempotency.Response or None, not {type(response).__name__}"
        )
    status, body, result, failed = response.status, response.body, response.result, response.failed
    if not isinstance(status, int | None):
        raise InvalidArgumentError("status must be an integer")
    if response.json is not None or response.headers is not None:
        if result is not None or not (response.json is None or body is None):
            raise InvalidArgumentError("a Response has either result, or json, or body and headers")
        headers = {name.lower(): value for name, value in (response.headers or {}).items()}
        if response.json is not None:
            body = as_json("json", response.json)
            headers.setdefault("content-type", "application/json")
        result, failed = {"headers": headers}, failed or (status or 0) >= 400
    if isinstance(body, str):
        body = body.encode()
    elif not isinstance(body, bytes | bytearray | memoryview | None):
        raise InvalidArgumentError("body must be bytes or text: pass other values as result")
    body = None if body is None else bytes(body)
    return {"status": status, "body": body, "result": as_json("result", result), "failed": failed}


def as_pointers(ignore: Sequence[str]) -> list[str]:
    """A name with no slash is that of a member at the top."""
    if isinstance(ignore, str) or not all(
        isinstance(it, str) and it.find("/") <= 0 for it in ignore
    ):
        raise InvalidArgumentError('ignore must be a list of JSON Pointers, as in ["/sent_at"]')
    return [it if "/" in it else "/" + it.replace("~", "~0") for it in ignore]


def as_request(scope: Id, key: Id, subject: Id | None = None, **more: Any) -> dict[str, Any]:
    return {
        "scope": as_id("scope", scope),
        "key": as_id("key", key),
        "subject": None if subject is None else as_id("subject", subject),
        **more,
    }


def check_function(name: str, value: Callable[..., Any]) -> None:
    if not callable(value):
        raise InvalidArgumentError(f"{name} must be a function, not {type(value).__name__}")


def check_positive(name: str, value: int) -> None:
    if not isinstance(value, int) or value < 1:
        raise InvalidArgumentError(f"{name} must be an integer above zero")


def as_seconds(name: str, value: timedelta) -> float:
    if not isinstance(value, timedelta) or value <= timedelta(0):
        raise InvalidArgumentError(f"{name} must be a timedelta above zero")
    return value.total_seconds()
