"""Rule 6: work outside the database, and the reconciler."""

from datetime import timedelta

import pytest
from support import Declined, done, never

from pg_idempotency import (
    LeaseLostError,
    Reconciled,
    Response,
    TooLargeError,
    TransactionStateError,
)

SHORT = timedelta(milliseconds=150)


async def renewed(client, seen):
    for _ in range(2):
        deadline = seen.column("lease_until")
        await client.until(lambda old=deadline: seen.column("lease_until") > old)


async def crash(attempt):
    await done(attempt.save_checkpoint({"step": 1}))
    raise Declined


async def test_the_claim_commits_first(client, seen, scope):
    async def work(attempt):
        assert seen.state == (0, "processing")
        derive = "SELECT idempotency.derive_key(%s, 'k', %s)::text"
        assert attempt.derived_key == seen.value(derive, scope, "")
        assert await done(attempt.derive_key("refund")) == seen.value(derive, scope, "refund")
        assert (attempt.attempt, attempt.checkpoint) == (1, None)
        return Response(201, "charged")

    conn = await client.connect()
    answers = [await client.once_external(conn, payload=[1], work=w) for w in (work, never)]
    assert [(a.outcome, a.body) for a in answers] == [
        ("acquired", b"charged"),
        ("replay", b"charged"),
    ]


async def test_an_open_transaction_is_refused(client, seen):
    conn = await client.connect()
    await client.pay(conn)
    with pytest.raises(TransactionStateError, match="must commit first"):
        await client.once_external(conn, work=never)
    with pytest.raises(TransactionStateError, match="must commit first"):
        await client.reconcile(conn, settle=never)
    await done(conn.commit())
    assert seen.state == (1, None)


async def test_the_lease_is_renewed_while_the_pool_is_busy(client, seen):
    pool, taken = await client.pool(size=1), []

    async def work(attempt):
        taken.append(await done(pool.getconn()))
        await renewed(client, seen)

    await client.once_external(pool, lease=SHORT, work=work)
    assert seen.state == (0, "completed")
    await done(pool.putconn(taken[0]))


async def test_a_policys_lease_is_renewed_outside_the_works_transaction(client, seen, scope):
    policy = "INSERT INTO idempotency.policies (operation, lease) VALUES (%s, %s) RETURNING 1"
    seen.value(policy, scope, SHORT)
    conn = await client.connect()

    async def work(attempt):
        await client.pay(conn)
        await renewed(client, seen)

    await client.once_external(conn, operation=scope, work=work)
    await done(conn.rollback())
    assert seen.state == (0, "completed")


async def test_a_raise_ends_in_doubt(client, seen):
    pool = await client.pool()
    with pytest.raises(Declined):
        await client.once_external(pool, lease=SHORT, work=crash)
    await client.until(seen.doubts)
    assert (await client.once_external(pool, work=never)).outcome == "in_doubt"


async def test_takeover_resumes_from_the_checkpoint(client, seen):
    pool = await client.pool()
    with pytest.raises(Declined):
        await client.once_external(pool, lease=SHORT, takeover=True, work=crash)
    answer = await client.once_external(
        pool, wait=timedelta(minutes=1), work=lambda a: Response(result=[a.attempt, a.checkpoint])
    )
    assert answer.result == [2, {"step": 1}]


@pytest.mark.parametrize("raises", [False, True])
async def test_only_the_work_releases_the_key(client, seen, raises):
    async def work(attempt):
        attempt.release()
        if raises:
            raise Declined
        return Response(503)

    conn = await client.connect()
    try:
        assert (await client.once_external(conn, work=work)).status == 503
    except Declined:
        assert raises
    assert seen.state == (0, "released")
    assert (await client.once_external(conn, work=lambda a: Response(result=a.attempt))).result == 2


async def test_a_lost_lease(client, seen, scope):
    async def work(attempt):
        seen.value(
            """UPDATE idempotency.idempotency_keys SET token = gen_random_uuid()
                WHERE scope = %s RETURNING 1""",
            scope,
        )
        await client.until(lambda: attempt.lost)

    with pytest.raises(LeaseLostError):
        await client.once_external(await client.pool(), lease=SHORT, work=work)


@pytest.mark.direct
@pytest.mark.parametrize("kind", ["connect", "pool"])
async def test_the_outcome_is_recorded_after_the_connection_is_lost(client, seen, kind):
    async def work(attempt):
        assert seen.value(
            """SELECT count(pg_terminate_backend(pid, 60000)) FROM pg_stat_activity
                WHERE query ~ 'idempotency.claim' AND pid <> pg_backend_pid()"""
        )
        return Response(201)

    assert (await client.once_external(await getattr(client, kind)(), work=work)).status == 201
    assert seen.state == (0, "completed")


async def test_a_response_too_large_leaves_the_key_taken(client, seen):
    with pytest.raises(TooLargeError):
        await client.once_external(
            await client.pool(), work=lambda _: Response(body=bytes(2**24 + 1))
        )
    assert seen.state == (0, "processing")


async def test_reconcile(client, seen, scope):
    pool, derived = await client.pool(), {}

    async def work(attempt):
        derived[attempt.key] = attempt.derived_key
        await crash(attempt)

    async def settle(attempt):
        assert (attempt.derived_key, attempt.attempt) == (derived[attempt.key], 2)
        assert (attempt.scope, attempt.subject, attempt.checkpoint) == (scope, "s", {"step": 1})
        if attempt.key == "released":
            attempt.release()
        return {"completed": Response(201), "failed": Response(402, failed=True)}.get(attempt.key)

    states = ["unsettled", "completed", "failed", "released"]
    for key in states:
        with pytest.raises(Declined):
            await client.once_external(
                pool, key=key, operation=scope, subject="s", lease=SHORT, work=work
            )
    await client.until(lambda: seen.doubts() == 4)

    settled = await client.reconcile(pool, operation=scope, max_keys=1, settle=settle)
    assert len(settled) == 1
    settled += await client.reconcile(pool, operation=scope, settle=settle)
    assert settled == [Reconciled(scope, state, state) for state in states]
    assert [seen.column("state", key) for key in states] == ["processing", *states[1:]]
