"""Run database work once for each idempotency key, with psycopg 3."""

from typing import Any, Callable, NamedTuple

import psycopg
from psycopg.rows import tuple_row


class Answer(NamedTuple):
    outcome: str
    status: int
    body: bytes


def run_once(
    conn: psycopg.Connection[Any],
    scope: str,
    key: str,
    operation: str,
    payload: str,
    work: Callable[[], tuple[int, bytes]],
) -> Answer:
    """payload is the request's JSON text; work() must write through conn."""
    with conn.transaction(), conn.cursor(row_factory=tuple_row) as cursor:
        [(outcome, token, status, body)] = cursor.execute(
            """SELECT outcome, token, status, body FROM idempotency.claim(
                   %s, %s, idempotency.fingerprint(%s::jsonb), operation => %s)""",
            (scope, key, payload, operation),
        )
        if outcome == "acquired":
            status, body = work()
            cursor.execute(
                "SELECT idempotency.complete(%s, %s, %s, status => %s, body => %s)",
                (scope, key, token, status, body),
            )
        elif outcome != "replay":
            status, body = {"mismatch": 422, "erased": 410}.get(outcome, 409), b""
        return Answer(outcome, status, body)
