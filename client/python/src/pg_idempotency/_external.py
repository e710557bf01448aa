"""Work whose effects are outside the database, and what it may leave in doubt."""

import uuid
from datetime import timedelta

from ._arguments import as_payload, as_stored, check_function, check_positive
from ._claims import ANSWER_COLUMNS, OF_PAYLOAD, answer_from_row, answer_from_stored, request
from ._errors import ConnectionLostError, OutcomeUnknownError
from ._lease import Lease, alone, lease_columns
from ._sources import Source, pool_seconds
from ._transaction import Values
from ._values import Answer, Hook, Id, Reconciled, Work, report
from ._wire import Statement


def claim_for_lease(fingerprint: str) -> Statement:
    """Its row is an answer, and then a lease."""
    return Statement(
        f"""SELECT {ANSWER_COLUMNS}, {lease_columns("{scope:text}", "{key:text}")}
              FROM idempotency.claim({{scope:text}}, {{key:text}}, {fingerprint},
                   {{operation:text}}, {{ttl:interval}}, {{lease:interval}}, {{wait:interval}},
                   {{takeover:bool}}, {{subject:text}}, {{token:uuid}})"""
    )


_CLAIM = claim_for_lease(OF_PAYLOAD)
_RECOVER_NEXT = Statement(
    f"""SELECT scope, key, operation, subject, erased, {lease_columns("scope", "key")}
          FROM idempotency.recover_next({{operation:text}}, 1, {{lease:interval}})"""
)


async def acquire_lease(
    source: Source, claim: Statement, values: Values, pool_timeout: float | None
) -> Lease | Answer:
    source.expect_spares()
    # With a token of our own, a claim whose reply was lost can be sent again.
    values["token"] = uuid.uuid4().bytes
    try:
        [row] = await alone(source, claim, values, pool_timeout)
    except OutcomeUnknownError as first:
        try:
            [row] = await alone(source, claim, values, spare=True)
        except ConnectionLostError:
            raise first from first.__cause__
    return Lease(source, values, row[6:]) if row[0] == "acquired" else answer_from_row(row[:6])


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
) -> Answer:
    """Commits a claim, and runs `work(attempt)` unless the key has been used.

    If the work raises, the key is in doubt once its lease has run out.
    """
    check_function("work", work)
    values = request(scope, key, operation, ttl, wait, subject, lease=lease, takeover=takeover)
    values["payload"] = as_payload(payload)

    held = await acquire_lease(db, _CLAIM, values, pool_seconds(pool_timeout))
    if isinstance(held, Answer):
        answer = held
    else:
        stored = as_stored(await held.during(work))
        if not held.released:
            await held.finish(stored)
        answer = answer_from_stored(stored)
    report(on_outcome, values["scope"], values["key"], operation, answer.outcome)
    return answer


async def reconcile(
    db: Source,
    /,
    *,
    settle: Work,
    operation: str | None = None,
    max_keys: int = 100,
    lease: timedelta | None = None,
    on_outcome: Hook | None = None,
    pool_timeout: timedelta | None = None,
) -> list[Reconciled]:
    """Calls `settle(attempt)` for each key in doubt, oldest first.

    It asks downstream what became of `attempt.derived_key`, and returns the response to
    store, or calls `attempt.release()` if nothing happened, or returns None if it cannot tell.
    """
    check_function("settle", settle)
    check_positive("max_keys", max_keys)
    db.expect_spares()
    wanted = {"operation": operation, "lease": lease}
    done: dict[tuple[str, str], Reconciled] = {}

    # One at a time, so that no key's lease runs out while it waits its turn.
    while len(done) < max_keys:
        rows = await alone(db, _RECOVER_NEXT, wanted, pool_seconds(pool_timeout))
        if not rows:
            break
        [[scope, key, its_operation, subject, erased, *rest]] = rows
        if (scope, key) in done:  # an unsettled key comes back behind all the others
            break

        report(on_outcome, scope, key, its_operation, "acquired")
        values = request(scope, key, its_operation, None, None, subject, lease=lease)
        held = Lease(db, values, rest, erased)
        response = await held.during(settle)
        if held.released or response is None:
            done[scope, key] = Reconciled(scope, key, "released" if held.released else "unsettled")
        else:
            await held.finish(as_stored(response))
            done[scope, key] = Reconciled(scope, key, "failed" if response.failed else "completed")
    return list(done.values())
