"""From Python's values to the server's.

The limits are the server's to enforce.  What is refused here would reach it as something
else, or would be quoted in its log.
"""

import json
import re
from collections.abc import Callable
from datetime import timedelta
from typing import Any
from uuid import UUID

from ._errors import InvalidArgumentError
from ._values import Response

_encode = json.JSONEncoder(allow_nan=False, separators=(",", ":")).encode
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


def as_json(name: str, value: object) -> str | None:
    if value is None:
        return None
    try:
        text = _encode(value)
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidArgumentError(f"{name} cannot be written as JSON: {error}") from None
    return _storable(name, text)


def as_payload(payload: object) -> str | None:
    """Text and bytes are JSON already, so that no number is rounded on the way."""
    if not isinstance(payload, str | bytes | bytearray | memoryview):
        return as_json("payload", payload)
    try:
        text = (payload if isinstance(payload, str) else str(payload, "utf-8")).removeprefix(
            "\ufeff"
        )
        _parse(text)
    except (ValueError, RecursionError) as error:
        raise InvalidArgumentError(f"payload is not JSON text: {error}") from None
    return _storable("payload", text)


def as_stored(response: object) -> Response:
    """The work's response with its body as bytes, and its result as JSON text."""
    if response is None:
        return Response()
    if not isinstance(response, Response):
        raise InvalidArgumentError(
            f"the work must return a pg_idempotency.Response or None, not {type(response).__name__}"
        )
    body = response.body
    if isinstance(body, str):
        body = body.encode()
    elif isinstance(body, bytearray | memoryview):
        body = bytes(body)
    elif not (body is None or isinstance(body, bytes)):
        raise InvalidArgumentError("body must be bytes or text: pass other values as result")
    return Response(response.status, body, as_json("result", response.result), response.failed)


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
