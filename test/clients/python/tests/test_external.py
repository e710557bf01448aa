"""Rule 6: work outside the database, and the reconciler."""

import asyncio
import json
from datetime import timedelta

import psycopg_pool
import pytest
from psycopg import IsolationLevel
from support import Client, Declined, done, never

from pg_idempotency import (
    InvalidArgumentError,
    LeaseLostError,
    MismatchError,
    Reconciled,
    Response,
    TooLargeError,
    TransactionStateError,
    UnfinishedError,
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
        await client.reconcile(conn, operation="charge", settle=never)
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
    assert seen.column("state") == "processing"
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


@pytest.mark.parametrize("raises", [False, True])
async def test_writes_after_begin_commit_with_the_response(client, seen, raises):
    pool = await client.pool(size=1)

    async def work(attempt):
        await client.pay(await done(attempt.begin()))
        async with client.within(pool.connection()) as conn:
            await client.pay(conn)
        with pytest.raises(TransactionStateError, match="before begin"):
            await done(attempt.save_checkpoint(1))
        assert seen.state == (0, "processing")
        if raises:
            raise Declined

    try:
        await client.once_external(pool, work=work)
    except Declined:
        assert raises
    assert seen.state == ((0, "processing") if raises else (2, "completed"))


async def test_no_renewal_meets_the_transaction_of_begin(client, seen, scope):
    conn = await client.connect()
    await done(conn.set_isolation_level(IsolationLevel.REPEATABLE_READ))
    waiting = "SELECT count(*) FROM pg_stat_activity WHERE wait_event_type = 'Lock'"

    async def work(attempt):
        await renewed(client, seen)
        await client.pay(await done(attempt.begin()))
        await client.until(lambda: seen.column("lease_until + '0.3 s' < clock_timestamp()"))
        assert not seen.value(waiting)
        rival = seen.value("SELECT outcome::text FROM idempotency.claim(%s, 'k', NULL)", scope)
        assert rival == "in_progress"

    await client.once_external(conn, lease=SHORT, work=work)
    assert seen.state == (1, "completed")


async def test_first_time_external_raises_until_the_work_is_done(client, seen):
    pool, now = await client.pool(), {"wait": timedelta(0)}
    with pytest.raises(UnfinishedError, match="released"):
        await client.first_time_external(pool, work=lambda attempt: attempt.release())
    with pytest.raises(Declined):
        await client.first_time_external(pool, takeover=True, work=crash)
    assert await client.first_time_external(pool, work=lambda _: "sent", **now) is True
    assert await client.first_time_external(pool, work=never) is False
    assert seen.column("expires_at - created_at").days in (29, 30)
    with pytest.raises(MismatchError):
        await client.first_time_external(pool, payload=[1], work=never)

    with pytest.raises(Declined):
        await client.first_time_external(pool, key="other", work=crash)
    with pytest.raises(UnfinishedError, match="in_progress"):
        await client.first_time_external(pool, key="other", work=never, **now)


@pytest.mark.direct
async def test_many_leases_share_a_few_connections(admin, seen, scope):
    client, count, together, most = Client(True, scope), 150, asyncio.Event(), 0
    started = "SELECT count(*) FROM idempotency.idempotency_keys WHERE scope = %s"
    connected = "SELECT count(*) FROM pg_stat_activity WHERE application_name = %s"
    options = {"kwargs": {"application_name": scope}, "min_size": 5, "open": False}

    async def work(_):
        await together.wait()

    async with psycopg_pool.AsyncConnectionPool(**options) as pool:
        lease = timedelta(seconds=3)
        calls = asyncio.gather(
            *(client.once_external(pool, key=n, lease=lease, work=work) for n in range(count))
        )
        await client.until(lambda: seen.value(started, scope) == count)
        deadline = seen.column("lease_until", "0")
        await client.until(lambda: seen.column("lease_until", "0") > deadline)
        together.set()
        while not calls.done():
            most = max(most, seen.value(connected, scope))
            await asyncio.sleep(0.002)
        assert {answer.outcome for answer in await calls} == {"acquired"}
    assert 5 < most <= 10


@pytest.mark.direct
async def test_a_spare_has_the_role_that_the_pool_configures(client, admin, seen, scope):
    role, roles = f"role_{scope[:8]}", []
    admin.execute(f"CREATE ROLE {role} SUPERUSER")

    def configure(conn):
        conn.execute(f"SET ROLE {role}").connection.commit()

    async def configure_async(conn):
        await (await conn.execute(f"SET ROLE {role}")).connection.commit()

    async def ask():
        async with client.within(pool.connection()) as conn:
            roles.append(await done((await done(conn.execute("SELECT current_user"))).fetchone()))

    async def work(_):
        await client.outside(ask)

    pool = await client.pool(configure=configure_async if client.is_async else configure)
    await client.once(pool, work=work)
    assert roles == [(role,)]


async def test_a_reconciler_keeps_to_its_route_and_answers_its_caller(client, admin, seen, scope):
    begin = """SELECT status, headers, body FROM idempotency.http_begin(
        %s, %s, 'POST', '/', operation => %s, lease => '1 us')"""
    for key, operation in (("json", scope), ("result", scope), ("other", f"POST /{scope}")):
        admin.execute(begin, [scope, key, operation])
    pool = await client.pool()
    with pytest.raises(TypeError, match="operation"):
        await client.reconcile(pool, settle=never)
    with pytest.raises(InvalidArgumentError, match="any_route"):
        await client.reconcile(pool, operation="POST", settle=never)
    await client.reconcile(pool, operation="PATCH", any_route=True, settle=never)

    async def settle(attempt):
        await client.pay(await done(attempt.begin()))
        return Response(201, **{attempt.key if attempt.key == "json" else "result": {"id": 7}})

    assert len(await client.reconcile(pool, operation=scope, settle=settle)) == seen.payments == 2
    assert seen.column("state", "other") == "processing"
    for key in ("result", "json"):
        status, headers, body = admin.execute(begin, [scope, key, scope]).fetchone()
        assert (status, json.loads(body)) == (201, {"id": 7})
    assert headers["content-type"] == "application/json"
    with pytest.raises(InvalidArgumentError, match="json="):
        await client.reconcile(pool, operation=f"POST /{scope}", settle=settle)


@pytest.mark.parametrize("client", ["async"], indirect=True)
async def test_tasks_that_begin_at_once_get_one_transaction(client, seen):
    async def work(attempt):
        one, other = await asyncio.wait_for(asyncio.gather(attempt.begin(), attempt.begin()), 20)
        assert one is other
        await client.pay(one)

    await client.once_external(await client.pool(), work=work)
    assert seen.state == (1, "completed")
