"""Values in PostgreSQL's binary format.

The connection's own adapters are the application's, and an ORM changes them, so this
package's statements do without.  Binary also lets the server refuse a NUL in a key,
where libpq would cut a text parameter short and so make two keys one.
"""

import json
import struct
from collections.abc import Callable, Sequence
from datetime import datetime, timedelta, timezone
from typing import Any

BOOL, BYTEA, INT8, INT4, TEXT, TIMESTAMPTZ, INTERVAL = 16, 17, 20, 23, 25, 1184, 1186
VOID, UUID, JSONB, TEXT_ARRAY = 2278, 2950, 3802, 1009

_EPOCH = datetime(2000, 1, 1, tzinfo=timezone.utc)
_MICROSECOND = timedelta(microseconds=1)
_int4 = struct.Struct("!i").pack
_interval = struct.Struct("!qii")
_ENCODABLE = "text that the connection's encoding can hold"

Dumper = Callable[[Any, str], bytes]


def _dump_bool(value: object, _: str) -> bytes:
    if not isinstance(value, bool):
        raise TypeError
    return bytes([value])


def _dump_bytes(value: bytes, _: str) -> bytes:
    return value


def _dump_texts(values: Sequence[str | None], encoding: str) -> bytes:
    parts = [struct.pack("!5i", 1, None in values, TEXT, len(values), 1)]
    for value in values:
        data = b"" if value is None else str.encode(value, encoding)
        parts += _int4(-1 if value is None else len(data)), data
    return b"".join(parts)


# For each type that a statement can take: its OID, its dumper, and what to ask for.
PARAMETERS: dict[str, tuple[int, Dumper, str]] = {
    "bool": (BOOL, _dump_bool, "True or False"),
    "bytea": (BYTEA, _dump_bytes, "bytes"),
    "int": (INT4, lambda value, _: _int4(value), "a 32-bit integer"),
    "interval": (
        INTERVAL,
        lambda value, _: _interval.pack(value // _MICROSECOND, 0, 0),
        "a timedelta of at most 100 years",
    ),
    "jsonb": (JSONB, lambda text, encoding: b"\1" + text.encode(encoding), _ENCODABLE),
    "text": (TEXT, str.encode, _ENCODABLE),
    "text[]": (TEXT_ARRAY, _dump_texts, "a list of text"),
    "uuid": (UUID, _dump_bytes, "16 bytes"),
}


def _load_int(data: bytes, _: str) -> int:
    return int.from_bytes(data, "big", signed=True)


def _load_interval(data: bytes, _: str) -> timedelta:
    microseconds, days, months = _interval.unpack(data)
    return timedelta(days + 30 * months, 0, microseconds)


LOADERS: dict[int, Callable[[bytes, str], Any]] = {
    BOOL: lambda data, _: data == b"\1",
    BYTEA: lambda data, _: data,
    INT4: _load_int,
    INT8: _load_int,
    INTERVAL: _load_interval,
    JSONB: lambda data, encoding: json.loads(data[1:].decode(encoding)),
    TEXT: bytes.decode,
    TIMESTAMPTZ: lambda data, encoding: _EPOCH + _load_int(data, encoding) * _MICROSECOND,
    UUID: lambda data, _: data,
    VOID: lambda data, _: None,
}
