"""Work that commits in one transaction with its key."""

import json
from datetime import timedelta
from typing import Any

from ._arguments import as_payload, as_request, as_stored, check_function
from ._context import Context
from ._errors import IdempotencyError
from ._problems import PROBLEMS, problem
from ._records import purge_soon
from ._sources import Source
from ._statements import Query, Row, Statement, Values
from ._transaction import RETRIES, Transaction, transact
from ._values import Answer, Hook, Id, Work, report

ANSWER_COLUMNS = "outcome, state, status, body, result::text, retry_after"
# Both give the same for the same JSON, but only the second takes JSON Pointers.
FINGERPRINT = """CASE WHEN {payload:text} IS NULL THEN NULL
    WHEN pg_catalog.cardinality({ignore:text[]}) = 0
    THEN idempotency.fingerprint({payload:text}::jsonb)
    ELSE idempotency.fingerprint_request(pg_catalog.convert_to({payload:text}, 'UTF8'),
         'application/json', '', {ignore:text[]}) END"""

_CLAIM = Statement(
    f"token::text, {ANSWER_COLUMNS}",
    f"""idempotency.claim({{scope:text}}, {{key:text}}, {FINGERPRINT}, {{operation:text}},
        {{ttl:interval}}, NULL, {{wait:interval}}, false, {{subject:text}}, NULL)""",
)
_RUN = Statement(
    ANSWER_COLUMNS,
    """idempotency.run({scope:text}, {key:text}, {payload:jsonb}, {work:text}, {operation:text},
        {ttl:interval}, {wait:interval}, {subject:text})""",
)
# They return the result as jsonb has it, so that the first answer equals its replay.
_COMPLETE, _FAIL = (
    Statement(
        "{result:jsonb}::text",
        f"idempotency.{name}"
        "({scope:text}, {key:text}, {token:uuid}, {result:jsonb}, {status:int}, {body:bytea})",
    )
    for name in ("complete", "fail")
)


def storing(values: Values, stored: Values) -> Query:
    return (_FAIL if stored["failed"] else _COMPLETE).bind({**values, **stored})


def load(text: str | None) -> Any:
    return None if text is None else json.loads(text)


def first_answer(stored: Values, rows: list[Row]) -> Answer:
    """There are no rows if nothing was stored, or an earlier try had stored it."""
    state = "failed" if stored["failed"] else "completed"
    result = rows[0][0] if rows else stored["result"]
    return answer_from(("acquired", state, stored["status"], stored["body"], result, None))


def answer_from(row: Row) -> Answer:
    outcome, state, status, body, result, retry_after = row
    if outcome in ("acquired", "replay"):
        status = 200 if status is None else status
        return Answer(outcome, status, bytes(body or b""), load(result), state == "failed")
    if outcome not in PROBLEMS:
        raise IdempotencyError(f"the server answered {outcome}, which this release does not know")
    return Answer(outcome, *problem(outcome), retry_after=retry_after)


async def once(
    db: Source,
    /,
    *,
    scope: Id,
    key: Id,
    work: Work,
    operation: str = "",
    payload: object = None,
    ttl: timedelta | None = None,
    wait: timedelta | None = None,
    subject: Id | None = None,
    on_outcome: Hook | None = None,
    isolation: object = None,
    retries: int = RETRIES,
    pool_timeout: timedelta | None = None,
    purge: bool = True,
) -> Answer:
    """Runs `work(tx)` unless the key has been used, and commits it with its response.

    If the work raises, nothing is kept and the key is free.
    """
    check_function("work", work)
    values = as_request(scope, key, subject, operation=operation, ttl=ttl, wait=wait, ignore=())
    claim = _CLAIM.bind(values | {"payload": as_payload(payload)})

    async def body(transaction: Transaction) -> Answer:
        [row] = await transaction.begin(claim)
        if row[1] != "acquired":
            await transaction.commit(writes=False)
            return answer_from(row[1:])
        context = Context(db)
        stored = as_stored(await transaction.lend(context, lambda: work(context.tx)))
        query = storing(values | {"token": row[0]}, stored)
        return first_answer(stored, await transaction.finish(query, keep=True, commit=True))

    answer = await transact(db, body, pool_timeout, isolation, retries)
    purge_soon(db, purge)
    report(on_outcome, values["scope"], values["key"], operation, answer.outcome)
    return answer


async def run(
    db: Source,
    /,
    *,
    scope: Id,
    key: Id,
    work: str,
    operation: str = "",
    payload: object = None,
    ttl: timedelta | None = None,
    wait: timedelta | None = None,
    subject: Id | None = None,
    on_outcome: Hook | None = None,
    isolation: object = None,
    retries: int = RETRIES,
    pool_timeout: timedelta | None = None,
    purge: bool = True,
) -> Answer:
    """`once` in one round trip.

    `work` names an SQL function `(jsonb) RETURNS jsonb`, which is given the payload, and
    whose value is the answer's `result`.
    """
    values = as_request(scope, key, subject, operation=operation, ttl=ttl, wait=wait, work=work)
    query = _RUN.bind(values | {"payload": as_payload(payload)})
    [row] = await transact(db, lambda it: it.whole(query), pool_timeout, isolation, retries)
    answer = answer_from(row)
    purge_soon(db, purge)
    report(on_outcome, values["scope"], values["key"], operation, answer.outcome)
    return answer
