"""For consumers of queues and webhooks, which have no response to store."""

from collections.abc import Callable, Iterable
from datetime import timedelta
from typing import Any

from psycopg import IsolationLevel

from ._arguments import as_id, as_payload, check_function
from ._claims import OF_PAYLOAD, request
from ._errors import InvalidArgumentError, MismatchError, TransactionStateError, UnfinishedError
from ._sources import Source, pool_seconds
from ._transaction import RETRIES, Transaction, Values, transact
from ._values import Hook, Id, Outcome, report
from ._wire import Row, Statement

_WAIT = timedelta(seconds=5)

# Both have a row for each key that is new.
_FIRST_TIME = Statement(
    f"""SELECT 1 FROM idempotency.first_time({{scope:text}}, {{key:text}}, {OF_PAYLOAD},
        {{operation:text}}, {{ttl:interval}}, {{wait:interval}}) is_new WHERE is_new"""
)
_BATCH = Statement(
    """SELECT ordinal FROM idempotency.first_time_batch({scope:text}, {keys:text[]},
        ARRAY(SELECT CASE WHEN payload IS NOT NULL
                          THEN idempotency.fingerprint(payload::pg_catalog.jsonb) END
                FROM pg_catalog.unnest({payloads:text[]}) WITH ORDINALITY p (payload, n)
               ORDER BY n),
        {operation:text}, {ttl:interval}, {wait:interval}) ORDER BY ordinal"""
)


async def _consume(
    transaction: Transaction,
    statement: Statement,
    values: Values,
    work: Callable[[Any, list[Row]], object] | None,
) -> list[Row]:
    if work is None:
        # The key would be committed before the work was done, and a crash would lose the message.
        if not transaction.joined:
            raise TransactionStateError(
                "pass the work as a function, or else open the transaction in which you will do it"
            )
        return await transaction.whole(statement, values)

    # If the work swaps the transaction for another, the savepoint goes with the keys.
    rows = await transaction.begin([statement, transaction.marker("SAVEPOINT")], values)
    if rows:
        await transaction.lend(lambda tx: work(tx, rows))
    await transaction.commit([transaction.marker("RELEASE")], wrote=bool(rows))
    return rows


async def first_time(
    db: Source,
    /,
    *,
    scope: Id,
    key: Id,
    work: Callable[[Any], object] | None = None,
    operation: str = "",
    payload: object = None,
    ttl: timedelta | None = None,
    wait: timedelta | None = _WAIT,
    on_outcome: Hook | None = None,
    isolation: IsolationLevel | None = None,
    retries: int = RETRIES,
    pool_timeout: timedelta | None = None,
) -> bool:
    """Says whether the key is new, and if so runs `work(tx)` in one transaction with it.

    Without `work`, `db` must be in the transaction in which you do the work.
    """
    if work is not None:
        check_function("work", work)
    values = request(scope, key, operation, ttl, wait, payload=as_payload(payload))

    async def body(transaction: Transaction) -> list[Row]:
        on_rows = None if work is None else lambda tx, _: work(tx)
        return await _consume(transaction, _FIRST_TIME, values, on_rows)

    def tell(outcome: Outcome) -> None:
        report(on_outcome, values["scope"], values["key"], operation, outcome)

    try:
        rows = await transact(db, body, pool_seconds(pool_timeout), isolation, retries)
    except (MismatchError, UnfinishedError) as error:
        tell("mismatch" if isinstance(error, MismatchError) else "in_progress")
        raise
    tell("acquired" if rows else "replay")
    return bool(rows)


async def first_time_batch(
    db: Source,
    /,
    *,
    scope: Id,
    messages: Iterable[Any],
    key: Callable[[Any], Id] = lambda message: message,
    work: Callable[[Any, list[Any]], object] | None = None,
    operation: str = "",
    payload: Callable[[Any], object] = lambda message: None,
    ttl: timedelta | None = None,
    wait: timedelta | None = _WAIT,
    on_outcome: Hook | None = None,
    isolation: IsolationLevel | None = None,
    retries: int = RETRIES,
    pool_timeout: timedelta | None = None,
) -> list[Any]:
    """`first_time` for many messages.  `key` and `payload` take those from a message.

    The new messages, each once and in order, are given to `work(tx, new)` and returned.
    """
    if work is not None:
        check_function("work", work)
    check_function("key", key)
    check_function("payload", payload)
    if isinstance(messages, str | bytes):
        raise InvalidArgumentError("messages must be a list, not one string")
    batch = list(messages)
    keys = [as_id("a message's key", key(message)) for message in batch]
    values = {
        "scope": as_id("scope", scope),
        "keys": keys,
        "payloads": [as_payload(payload(message)) for message in batch],
        "operation": operation,
        "ttl": ttl,
        "wait": wait,
    }

    def pick(rows: list[Row]) -> list[Any]:
        return [batch[ordinal - 1] for [ordinal] in rows]

    async def body(transaction: Transaction) -> list[Row]:
        on_rows = None if work is None else lambda tx, rows: work(tx, pick(rows))
        return await _consume(transaction, _BATCH, values, on_rows)

    rows = await transact(db, body, pool_seconds(pool_timeout), isolation, retries)
    new = {ordinal for [ordinal] in rows}
    for ordinal, its_key in enumerate(keys, 1):
        outcome: Outcome = "acquired" if ordinal in new else "replay"
        report(on_outcome, as_id("scope", scope), its_key, operation, outcome)
    return pick(rows)
