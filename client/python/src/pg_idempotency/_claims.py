"""The statements that claim and finish a key, and the answers that they make."""

import json
from datetime import timedelta
from typing import Any

from ._arguments import as_id
from ._errors import IdempotencyError
from ._problems import PROBLEMS, problem
from ._transaction import Transaction, Values
from ._values import Answer, Id, Response
from ._wire import Row, Statement

ANSWER_COLUMNS = "outcome, state, status, body, result, retry_after"
OF_PAYLOAD = (
    "CASE WHEN {payload:jsonb} IS NOT NULL THEN idempotency.fingerprint({payload:jsonb}) END"
)

_RESPONSE = "{scope:text}, {key:text}, {token:uuid}, {result:jsonb}, {status:int}, {body:bytea}"
_COMPLETE = Statement(f"SELECT idempotency.complete({_RESPONSE})")
_FAIL = Statement(f"SELECT idempotency.fail({_RESPONSE})")


def claim_in_transaction(fingerprint: str) -> Statement:
    """Its row is the token, and then an answer."""
    return Statement(
        f"""SELECT token, {ANSWER_COLUMNS} FROM idempotency.claim(
            {{scope:text}}, {{key:text}}, {fingerprint}, {{operation:text}}, {{ttl:interval}},
            NULL, {{wait:interval}}, false, {{subject:text}}, NULL)"""
    )


def request(
    scope: Id,
    key: Id,
    operation: str,
    ttl: timedelta | None,
    wait: timedelta | None,
    subject: Id | None = None,
    **more: Any,
) -> Values:
    return {
        "scope": as_id("scope", scope),
        "key": as_id("key", key),
        "operation": operation,
        "ttl": ttl,
        "wait": wait,
        "subject": None if subject is None else as_id("subject", subject),
        **more,
    }


async def acquire(
    transaction: Transaction, statements: list[Statement], values: Values
) -> Answer | None:
    """Either puts the token among the values, or ends the transaction with an answer."""
    [row] = await transaction.begin(statements, values)
    if row[1] == "acquired":
        values["token"] = row[0]
        return None
    await transaction.commit(wrote=False)
    return answer_from_row(row[1:])


def finishing(values: Values, stored: Response) -> Statement:
    """The statement that stores a response, which it puts among the values."""
    values["status"], values["body"], values["result"] = stored.status, stored.body, stored.result
    return _FAIL if stored.failed else _COMPLETE


def answer_from_stored(stored: Response) -> Answer:
    """The first answer is made from what was stored, so that a replay cannot differ."""
    return Answer(
        "acquired",
        200 if stored.status is None else stored.status,
        stored.body if isinstance(stored.body, bytes) else b"",
        stored.result and json.loads(stored.result),
        stored.failed,
    )


def answer_from_row(row: Row) -> Answer:
    outcome, state, status, body, result, retry_after = row
    if outcome in ("acquired", "replay"):
        status = 200 if status is None else status
        return Answer(outcome, status, body or b"", result, state == "failed")
    if outcome not in PROBLEMS:
        raise IdempotencyError(f"the server answered {outcome}, which this release does not know")
    return Answer(outcome, *problem(outcome), retry_after=retry_after)
