"""Work that commits in one transaction with its key."""

from datetime import timedelta

from psycopg import IsolationLevel

from ._arguments import as_payload, as_stored, check_function
from ._claims import (
    ANSWER_COLUMNS,
    OF_PAYLOAD,
    acquire,
    answer_from_row,
    answer_from_stored,
    claim_in_transaction,
    finishing,
    request,
)
from ._sources import Source, pool_seconds
from ._transaction import RETRIES, Transaction, transact
from ._values import Answer, Hook, Id, Work, report
from ._wire import Statement

_CLAIM = claim_in_transaction(OF_PAYLOAD)
_RUN = Statement(
    f"""SELECT {ANSWER_COLUMNS} FROM idempotency.run(
        {{scope:text}}, {{key:text}}, {{payload:jsonb}}, {{work:text}}, {{operation:text}},
        {{ttl:interval}}, {{wait:interval}}, {{subject:text}})"""
)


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
    isolation: IsolationLevel | None = None,
    retries: int = RETRIES,
    pool_timeout: timedelta | None = None,
) -> Answer:
    """Runs `work(tx)` unless the key has been used, and commits it with its response.

    If the work raises, nothing is kept and the key is free.
    """
    check_function("work", work)
    values = request(scope, key, operation, ttl, wait, subject, payload=as_payload(payload))

    async def body(transaction: Transaction) -> Answer:
        if answer := await acquire(transaction, [_CLAIM], values):
            return answer
        stored = as_stored(await transaction.lend(work))
        await transaction.commit([finishing(values, stored)], values)
        return answer_from_stored(stored)

    answer = await transact(db, body, pool_seconds(pool_timeout), isolation, retries)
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
    isolation: IsolationLevel | None = None,
    retries: int = RETRIES,
    pool_timeout: timedelta | None = None,
) -> Answer:
    """`once` in one round trip.

    `work` names an SQL function `(jsonb) RETURNS jsonb`, which is given the payload, and
    whose value is the answer's `result`.
    """
    values = request(
        scope, key, operation, ttl, wait, subject, payload=as_payload(payload), work=work
    )
    [row] = await transact(
        db, lambda it: it.whole(_RUN, values), pool_seconds(pool_timeout), isolation, retries
    )
    answer = answer_from_row(row)
    report(on_outcome, values["scope"], values["key"], operation, answer.outcome)
    return answer
