"""Our statements, in a form that every driver can send.

Parameters and results are text, bytes, numbers and times only, so that no driver's
adapters for JSON or UUIDs, nor those that an application has set, come into play.
"""

import re
from collections.abc import Mapping
from datetime import timedelta
from typing import Any, NamedTuple

from ._errors import InvalidArgumentError

Row = tuple[Any, ...]
Values = Mapping[str, Any]

_PARAMETER = re.compile(r"\{(\w+):(.+?)\}")
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")
_NATIVE = ("bool", "bytea", "int", "text", "text[]")


class Statement:
    """SELECT columns FROM source, whose parameters are written {name:type}.

    It calls now(), which keeps a proxy such as Hyperdrive from answering it out of a cache.
    With no columns it has no answer, so a driver need not read one.  `row_type` is the type of
    the source's one row, which lets a driver read that later in the transaction.
    """

    def __init__(self, columns: str, source: str, row_type: str | None = None) -> None:
        self.columns, self.source, self.row_type = columns, source, row_type
        template = f"SELECT {columns} FROM {source} WHERE pg_catalog.now() IS NOT NULL"
        self.types = dict(_PARAMETER.findall(template))
        names = list(self.types)

        def spell(placeholder: str) -> str:
            def replace(match: re.Match[str]) -> str:
                name, kind = match.groups()
                cast = f"::{kind}" if kind in _NATIVE else f"::text::{kind}"
                return placeholder.format(name=name, number=names.index(name) + 1) + cast

            return _PARAMETER.sub(replace, template)

        self.numbered, self.named = spell("${number}"), spell("%({name})s")

    def bind(self, values: Values) -> "Query":
        return Query(self, [_dump(name, kind, values[name]) for name, kind in self.types.items()])


class Query(NamedTuple):
    statement: Statement
    parameters: list[Any]


def _dump(name: str, kind: str, value: Any) -> Any:
    if value is None or kind in ("bytea", "int", "jsonb", "uuid"):
        return value
    if kind == "bool":
        return bool(value)
    if kind == "text[]":
        return [_dump(f"each of {name}", "text", each) for each in value]
    if kind == "interval":
        if not isinstance(value, timedelta):
            raise InvalidArgumentError(f"{name} must be a timedelta")
        return f"{value.days:+} days +{value.seconds}.{value.microseconds:06} seconds"
    if not isinstance(value, str) or _UNSTORABLE.search(value):
        raise InvalidArgumentError(f"{name} must be text, with no NUL or half of a surrogate pair")
    return value
