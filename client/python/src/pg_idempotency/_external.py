"""Work whose effects are outside the database, and what it may leave in doubt."""

import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from datetime import timedelta
from typing import Any

from ._arguments import (
    as_json,
    as_payload,
    as_pointers,
    as_request,
    as_stored,
    check_function,
    check_positive,
)
from ._concurrency import call
from ._context import Context, entered
from ._errors import InvalidArgumentError, LeaseLostError, MismatchError, UnfinishedError
from ._first_time import WAIT
from ._lease import RELEASE, Lease, claim_alone, new_token
from ._once import ANSWER_COLUMNS, FINGERPRINT, answer_from, first_answer, load, storing
from ._records import purge_soon
from ._sources import Source
from ._statements import Row, Statement, Values
from ._values import Answer, Hook, Id, Reconciled, Response, Work, logger, report

_METHOD = re.compile("POST|PATCH|PUT|DELETE")


def _lease_columns(scope: str, key: str) -> str:
    """Only extend tells how long a policy makes a lease."""
    return f"""token::text, attempt, checkpoint::text, created_at,
        idempotency.derive_key({scope}, {key})::text,
        CASE WHEN token IS NOT NULL THEN coalesce({{lease:interval}},
             idempotency.extend({scope}, {key}, token) - pg_catalog.clock_timestamp()) END"""


_CLAIM, _CLAIM_MESSAGE = (
    Statement(
        f"{ANSWER_COLUMNS}, {_lease_columns('{scope:text}', '{key:text}')}",
        f"""idempotency.claim({{scope:text}}, {{key:text}}, {FINGERPRINT}, {{operation:text}},
            {ttl}, {{lease:interval}}, {{wait:interval}}, {{takeover:bool}}, {{subject:text}},
            {{token:uuid}})""",
    )
    for ttl in (
        "{ttl:interval}",
        "coalesce({ttl:interval}, idempotency.message_ttl({operation:text}))",
    )
)
_RECOVER_NEXT = Statement(
    f"scope, key, operation, subject, erased, {_lease_columns('scope', 'key')}",
    "idempotency.recover_next({operation:text}, 1, {lease:interval})",
)


async def _attempt(
    db: Source,
    values: Values,
    row: Row,
    work: Callable[[Any], Awaitable[Any]],
    erased: bool = False,
) -> tuple[Answer | None, bool]:
    """Runs the work under its lease, and stores the Response that it returns, if any.

    Also says whether the key was released.
    """
    token, number, checkpoint, created_at, derived_key, length = row
    values = {**values, "token": token, "lease": length}
    context = Context(db)
    lease = Lease(context, values, values.get("pool_timeout"))
    attempt = lease.attempt(
        number, load(checkpoint), derived_key, created_at=created_at, erased=erased
    )
    try:
        with entered(context):
            try:
                response = await work(attempt)
            except Exception:
                await lease.stop()
                if lease.released:
                    try:
                        await lease.settle(RELEASE.bind(values))
                    except LeaseLostError:
                        pass  # it is not ours to release
                    except Exception:
                        logger.exception("a key could not be released, and waits for its lease")
                raise
            if lease.released:
                await lease.settle(RELEASE.bind(values))
            if response is None:
                return None, lease.released
            stored = as_stored(response)
            if lease.released:
                return first_answer(stored, []), True

            query, transaction = storing(values, stored), context.transaction
            if transaction:
                await transaction.end_work(keep=True)
                rows = await transaction.finish(query, keep=True, commit=True)
            else:
                rows = await lease.settle(query)
            return first_answer(stored, rows), False
    finally:
        await lease.close()


async def once_external(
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
    lease: timedelta | None = None,
    takeover: bool = False,
    pool_timeout: timedelta | None = None,
    purge: bool = True,
) -> Answer:
    """Commits a claim, and runs `work(attempt)` unless the key has been used.

    If the work raises, the key is in doubt once its lease has run out.
    """
    check_function("work", work)
    values = as_request(scope, key, subject, operation=operation, ttl=ttl, wait=wait, lease=lease)
    values |= {"takeover": takeover, "token": new_token(), "pool_timeout": pool_timeout}
    claim = _CLAIM.bind(values | {"payload": as_payload(payload), "ignore": ()})

    async def respond(attempt: Any) -> Any:
        response = await call(db.is_async, work, attempt)
        return Response() if response is None else response

    [row] = await claim_alone(db, claim, pool_timeout, again=claim)
    purge_soon(db, purge)
    answer = answer_from(row[:6])
    if answer.outcome == "acquired":
        answer = (await _attempt(db, values, row[6:], respond))[0] or answer
    report(on_outcome, values["scope"], values["key"], operation, answer.outcome)
    return answer


async def first_time_external(
    db: Source,
    /,
    *,
    scope: Id,
    key: Id,
    work: Callable[[Any], object],
    operation: str = "",
    payload: object = None,
    ignore: Sequence[str] = (),
    ttl: timedelta | None = None,
    wait: timedelta | None = WAIT,
    subject: Id | None = None,
    on_outcome: Hook | None = None,
    lease: timedelta | None = None,
    takeover: bool = False,
    pool_timeout: timedelta | None = None,
    purge: bool = True,
) -> bool:
    """Runs `work(attempt)` for a new job or message, and says whether it did.

    It raises unless the work is done, now or earlier, so that a queue tries again.
    """
    check_function("work", work)
    values = as_request(scope, key, subject, operation=operation, ttl=ttl, wait=wait, lease=lease)
    values |= {"takeover": takeover, "token": new_token(), "pool_timeout": pool_timeout}
    request = {"payload": as_payload(payload), "ignore": as_pointers(ignore)}

    async def respond(attempt: Any) -> Response:
        try:
            await call(db.is_async, work, attempt)
        except Exception:
            if takeover:  # so that the queue's next try need not wait for the lease
                attempt.release()
            raise
        return Response()

    claim = _CLAIM_MESSAGE.bind(values | request)
    [row] = await claim_alone(db, claim, pool_timeout, again=claim)
    purge_soon(db, purge)
    outcome, state = row[:2]
    if outcome == "acquired" and (await _attempt(db, values, row[6:], respond))[1]:
        raise UnfinishedError("the work has released its key, so it is not done")
    report(on_outcome, values["scope"], values["key"], operation, outcome)
    if outcome == "mismatch":
        raise MismatchError("the key was used with another payload or operation", "ID004")
    if outcome != "acquired" and state not in ("completed", "failed"):
        raise UnfinishedError(f"the work of this key is not done: it is {outcome}", "ID003")
    return bool(outcome == "acquired")


async def reconcile(
    db: Source,
    /,
    *,
    operation: str,
    settle: Work,
    any_route: bool = False,
    max_keys: int = 100,
    lease: timedelta | None = None,
    on_outcome: Hook | None = None,
    pool_timeout: timedelta | None = None,
) -> list[Reconciled]:
    """Calls `settle(attempt)` for each of an operation's keys in doubt, oldest first.

    It asks downstream what became of `attempt.derived_key`, and returns the response to
    store, or calls `attempt.release()` if nothing happened, or returns None if it cannot tell.
    """
    check_function("settle", settle)
    check_positive("max_keys", max_keys)
    if not isinstance(operation, str):
        raise InvalidArgumentError("operation must name the work whose keys `settle` knows")
    if _METHOD.fullmatch(operation) and not any_route:
        raise InvalidArgumentError(
            f"every route with no operation of its own has the operation {operation}: "
            "name the route's, or pass any_route=True if `settle` knows them all"
        )

    async def respond(attempt: Any) -> Any:
        response = await call(db.is_async, settle, attempt)
        if not isinstance(response, Response) or response.result is None or response.body:
            return response
        if _METHOD.fullmatch(operation.partition(" ")[0]):
            raise InvalidArgumentError("a route replays no `result`: return Response(json=...)")
        # The record does not say whether a named route made it, and a route replays the body.
        return (
            replace(response, body=as_json("result", response.result))
            if response.status
            else response
        )

    query = _RECOVER_NEXT.bind({"operation": operation, "lease": lease})
    done: dict[tuple[str, str], Reconciled] = {}
    # One at a time, so that no key's lease runs out while it waits its turn.
    while len(done) < max_keys and (rows := await claim_alone(db, query, pool_timeout, again=None)):
        scope, key, _, subject, erased = rows[0][:5]
        if (scope, key) in done:  # an unsettled key comes back behind all the others
            break
        report(on_outcome, scope, key, operation, "acquired")
        values = as_request(scope, key, subject, operation=operation, pool_timeout=pool_timeout)
        answer, released = await _attempt(db, values, rows[0][5:], respond, erased)
        if released or not answer:
            done[scope, key] = Reconciled(scope, key, "released" if released else "unsettled")
        else:
            done[scope, key] = Reconciled(scope, key, "failed" if answer.failed else "completed")
    return list(done.values())
