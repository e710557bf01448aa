"""What the application's SQL would do, judged by the command of each statement."""

import re
from typing import Any

_READS = re.compile(
    r"[\s(]*(?:(?:SELECT|VALUES|TABLE|SHOW|SET|BEGIN|SAVEPOINT|RELEASE|ROLLBACK|PRAGMA)\b"
    r"|WITH\b(?!.*\b(?:INSERT|UPDATE|DELETE|MERGE)\b))",
    re.IGNORECASE | re.DOTALL,
)
_ENDS = re.compile(
    r"\s*(?:COMMIT|END|ABORT|PREPARE\s+TRANSACTION|ROLLBACK(?!\s+(?:(?:WORK|TRANSACTION)\s+)?TO\b))\b",
    re.IGNORECASE,
)

# A line's comment, a string or a quoted name.  Or the start of one that _end_of() must follow.
_OPAQUE = re.compile(
    r"""--[^\r\n]*|/\*|\b[eE]'|'[^']*'?|"[^"]*"?|(?<![\w$\x80-\xff])\$[\w\x80-\xff]*\$"""
)
_IN_ESCAPED = re.compile(r"\\.|''|'", re.DOTALL)
_INSIDE = {"/*": re.compile(r"/\*|\*/"), "e'": _IN_ESCAPED, "E'": _IN_ESCAPED}
_DEPTHS = {"/*": 1, "*/": -1, "'": -1}
_FUNCTION_BODY = re.compile(r"\bBEGIN\s+ATOMIC\b(?:.*?;)??\s*END\b", re.IGNORECASE | re.DOTALL)


def _end_of(opener: str, sql: str, start: int) -> int:
    """Where what `opener` began comes to its end.  Comments nest."""
    if opener.startswith("$"):
        closer = sql.find(opener, start)
        return len(sql) if closer < 0 else closer + len(opener)
    if opener not in _INSIDE:
        return start
    depth = 1
    for mark in _INSIDE[opener].finditer(sql, start):
        depth += _DEPTHS.get(mark[0], 0)
        if depth == 0:
            return mark.end()
    return len(sql)


def without_text(sql: str) -> str:
    """Drops comments, strings, and the semicolons in quoted names."""
    if not any(mark in sql for mark in ("'", "$", ";", "--", "/*")):
        return sql
    bare: list[str] = []
    at = 0
    while found := _OPAQUE.search(sql, at):
        name = found[0].replace(";", "_") if found[0].startswith('"') else " "
        bare += sql[at : found.start()], name
        at = _end_of(found[0], sql, found.end())
    return "".join([*bare, sql[at:]])


def _statements_of(sql: str) -> list[str]:
    """They have no comments, and no semicolon that is only text."""
    if not (";" in sql or "--" in sql or "/*" in sql):
        return [sql]
    return list(filter(str.strip, _FUNCTION_BODY.sub("", without_text(sql)).split(";")))


def ends_transaction(sql: Any, connection: object) -> bool:
    """psycopg also takes bytes, and composed SQL."""
    if hasattr(sql, "as_string"):
        sql = sql.as_string(connection)
    elif isinstance(sql, bytes):
        sql = sql.decode("latin-1")
    return isinstance(sql, str) and any(map(_ENDS.match, _statements_of(sql)))


def is_read(sql: str) -> bool:
    return all(map(_READS.match, _statements_of(sql)))
