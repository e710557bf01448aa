"""What a statement of the application's may have written.

Its text tells, unless it is a SELECT that calls functions.  Then their names are kept, and
the server is asked about them only if something comes to depend on the answer.
"""

import re
from collections.abc import Awaitable, Callable

from ._commands import is_read, without_text
from ._statements import Query, Row, Statement

#: Names of functions, as SQL spells them, and the empty name for a write that is certain.
Effects = frozenset[str]
NOTHING: Effects = frozenset()
WRITE: Effects = frozenset([""])

Send = Callable[[list[Query]], Awaitable[list[Row]]]

HINT = "A function counts as a write unless it is declared STABLE or IMMUTABLE."

_NAME = r'(?:"(?:[^"]|"")+"|(?<![\w$])[^\W\d][\w$]*)'
_NAMED = re.compile(rf"({_NAME}(?:\s*\.\s*{_NAME})*)\s*(\(?)")
# To ask about the commonest would only cost a round trip.
_HARMLESS = re.compile(
    "ALL|AND|ANY|AS|CAST|EXISTS|FILTER|FROM|IN|JOIN|NOT|ON|OR|OVER|SELECT|USING|WHERE"
    "|coalesce|count|current_setting|gen_random_uuid|lower|max|min|now|set_config|sum|upper",
    re.IGNORECASE,
)

# The search path may have changed since the call, so a bare name matches in any schema but ours.
# Of PostgreSQL's own volatile functions, those for large objects do what a rollback undoes.
_CAN_WRITE = """EXISTS (
    SELECT FROM pg_catalog.unnest({names:text[]}) n, pg_catalog.parse_ident(n) parts,
                pg_catalog.cardinality(parts) last,
                pg_catalog.pg_proc f JOIN pg_catalog.pg_namespace s ON s.oid = pronamespace
     WHERE proname = parts[last]::name AND provolatile = 'v' AND NOT pg_catalog.pg_is_in_recovery()
       AND coalesce(nspname = parts[last - 1]::name,
                    nspname <> 'idempotency' OR pg_catalog.pg_function_is_visible(f.oid))
       AND (nspname <> 'pg_catalog'
            OR proname ~ '^(lowrite|lo_(creat|from|import|put|truncate|unlink))'))"""
_BY_NAME = Statement(_CAN_WRITE, "(SELECT) one")
# A transaction gets an id at its first write, but also for a row lock, and at times for nextval().
_BY_NAME_AND_ID = Statement(
    f"pg_catalog.pg_current_xact_id_if_assigned() IS NOT NULL AND {_CAN_WRITE}", "(SELECT) one"
)


def effects_of(sql: object) -> Effects:
    if not (isinstance(sql, str) and is_read(sql)):
        return WRITE
    if "(" not in sql:
        return NOTHING
    called = (name for name, bracket in _NAMED.findall(without_text(sql)) if bracket)
    names = frozenset(name for name in called if not _HARMLESS.fullmatch(name))
    # A notification gives its transaction no id, so has_written() would miss it.
    return WRITE if any(name.lower().endswith("pg_notify") for name in names) else names


async def can_write(effects: Effects, send: Send, question: Statement = _BY_NAME) -> bool:
    if not effects or effects >= WRITE:
        return bool(effects)
    return await send([question.bind({"names": effects})]) == [(True,)]


async def has_written(effects: Effects, send: Send) -> bool:
    """Is surer than can_write(), in a transaction in which nothing of ours has run."""
    return await can_write(effects, send, _BY_NAME_AND_ID)
