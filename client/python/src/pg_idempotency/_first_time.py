"""For consumers of queues and webhooks, which have no response to store."""

from collections.abc import Callable, Iterable, Sequence
from datetime import timedelta
from typing import Any

from ._arguments import as_id, as_payload, as_pointers, as_request, check_function
from ._context import Context
from ._errors import InvalidArgumentError, MismatchError, TransactionStateError, UnfinishedError
from ._once import FINGERPRINT
from ._records import purge_soon
from ._sources import Source
from ._statements import Query, Statement
from ._transaction import RETRIES, Transaction, transact
from ._values import Hook, Id, Outcome, report

WAIT = timedelta(seconds=5)

# Both give the position, from 1, of each key that is new.
_FIRST_TIME = Statement(
    "is_new::int",
    f"""idempotency.first_time({{scope:text}}, {{key:text}}, {FINGERPRINT},
        {{operation:text}}, {{ttl:interval}}, {{wait:interval}}) is_new""",
)
_BATCH = Statement(
    "ordinal",
    f"""idempotency.first_time_batch({{scope:text}}, {{keys:text[]}},
        ARRAY(SELECT {FINGERPRINT.replace("{payload:text}", "payload")}
                FROM pg_catalog.unnest({{payloads:text[]}}) WITH ORDINALITY p (payload, n)
               ORDER BY n),
        {{operation:text}}, {{ttl:interval}}, {{wait:interval}})""",
)


async def _consume(
    db: Source, transaction: Transaction, query: Query, work: Callable[[Any, list[int]], Any] | None
) -> list[int]:
    # The key would be committed before the work was done, and a crash would lose the message.
    if work is None and not transaction.joined:
        raise TransactionStateError(
            "pass the work as a function, or else open the transaction in which you will do it"
        )
    rows = await (transaction.begin if work else transaction.whole)(query)
    new = sorted(position for [position] in rows if position)
    if work and new:
        context = Context(db)
        await transaction.lend(context, lambda: work(context.tx, new))
        await transaction.finish(None, keep=True, commit=True)
    elif work:
        await transaction.commit(writes=False)
    return new


async def first_time(
    db: Source,
    /,
    *,
    scope: Id,
    key: Id,
    work: Callable[[Any], object] | None = None,
    operation: str = "",
    payload: object = None,
    ignore: Sequence[str] = (),
    ttl: timedelta | None = None,
    wait: timedelta | None = WAIT,
    on_outcome: Hook | None = None,
    isolation: object = None,
    retries: int = RETRIES,
    pool_timeout: timedelta | None = None,
    purge: bool = True,
) -> bool:
    """Says whether the key is new, and if so runs `work(tx)` in one transaction with it.

    Without `work`, `db` must be in the transaction in which you do the work.
    """
    if work is not None:
        check_function("work", work)
    values = as_request(scope, key, operation=operation, ttl=ttl, wait=wait)
    query = _FIRST_TIME.bind(
        values | {"payload": as_payload(payload), "ignore": as_pointers(ignore)}
    )

    async def body(transaction: Transaction) -> list[int]:
        on_new = None if work is None else lambda tx, _: work(tx)
        return await _consume(db, transaction, query, on_new)

    def tell(outcome: Outcome) -> None:
        report(on_outcome, values["scope"], values["key"], operation, outcome)

    try:
        new = await transact(db, body, pool_timeout, isolation, retries)
    except (MismatchError, UnfinishedError) as error:
        tell("mismatch" if isinstance(error, MismatchError) else "in_progress")
        raise
    purge_soon(db, purge)
    tell("acquired" if new else "replay")
    return bool(new)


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
    ignore: Sequence[str] = (),
    ttl: timedelta | None = None,
    wait: timedelta | None = WAIT,
    on_outcome: Hook | None = None,
    isolation: object = None,
    retries: int = RETRIES,
    pool_timeout: timedelta | None = None,
    purge: bool = True,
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
    batch, scope = list(messages), as_id("scope", scope)
    keys = [as_id("a message's key", key(message)) for message in batch]
    payloads = [as_payload(payload(message)) for message in batch]
    values = {"scope": scope, "operation": operation, "ttl": ttl, "wait": wait}
    query = _BATCH.bind(
        values | {"keys": keys, "payloads": payloads, "ignore": as_pointers(ignore)}
    )

    def pick(positions: list[int]) -> list[Any]:
        return [batch[position - 1] for position in positions]

    async def body(transaction: Transaction) -> list[int]:
        on_new = None if work is None else lambda tx, new: work(tx, pick(new))
        return await _consume(db, transaction, query, on_new)

    positions = await transact(db, body, pool_timeout, isolation, retries)
    purge_soon(db, purge)
    new = set(positions)
    for position, its_key in enumerate(keys, 1):
        report(on_outcome, scope, its_key, operation, "acquired" if position in new else "replay")
    return pick(positions)
