"""Rules 1 to 5 for transactions, on psycopg itself.  The sixth is in test_external.py."""

import asyncio
import contextlib
import contextvars
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import psycopg
import psycopg.sql
import pytest
from psycopg import IsolationLevel
from psycopg.pq import TransactionStatus
from support import HOST, Client, Declined, done, never, until

import pg_idempotency
from pg_idempotency import (
    ConnectionLostError,
    OutcomeUnknownError,
    TransactionEndedError,
    TransactionStateError,
)

either_autocommit = pytest.mark.parametrize("autocommit", [True, False])
either_call = pytest.mark.parametrize("call", ["once", "first_time"])


async def value(conn, query):
    return (await done((await done(conn.execute(query))).fetchone()))[0]


@either_autocommit
async def test_1_an_idle_connection_is_committed_and_left_as_it_was(client, seen, autocommit):
    conn = await client.connect(autocommit=autocommit)
    for _ in range(2):
        await client.once(conn, work=client.pay)
        assert seen.state == (1, "completed")
        assert conn.info.transaction_status == TransactionStatus.IDLE
        assert (conn.autocommit, conn.prepare_threshold) == (autocommit, 5)


@pytest.mark.parametrize("ending", ["commit", "rollback"])
async def test_1_the_callers_transaction_is_joined_and_never_ended(client, seen, scope, ending):
    async def fail(tx):
        await client.pay(tx)
        await done(tx.execute("SELECT 1 / 0"))

    conn = await client.connect()
    await client.pay(conn)
    with pytest.raises(psycopg.errors.DivisionByZero):
        await client.once(conn, work=fail)
    with pytest.raises(psycopg.errors.DivisionByZero):
        await client.run(conn, payload={"scope": scope, "among": 0}, work="pay")
    assert (await client.once(conn, work=client.pay)).outcome == "acquired"
    assert (await client.once(conn, work=never)).outcome == "replay"
    await client.run(conn, key="run", payload={"scope": scope, "among": 1}, work="pay")
    assert seen.state == (0, None)

    await done(getattr(conn, ending)())
    assert seen.state == ((3, "completed") if ending == "commit" else (0, None))


async def test_1_a_transaction_that_the_pool_began_is_committed(client, seen, scope):
    pool = await client.pool(size=1, check=lambda conn: conn.execute("SELECT 1"))
    await client.once(pool, work=client.pay)
    assert seen.state == (1, "completed")
    await client.run(pool, key="run", payload={"scope": scope, "among": 1}, work="pay")
    await client.once_external(pool, key="external", work=lambda _: None)
    assert (seen.payments, seen.column("state", "external")) == (2, "completed")
    with pytest.raises(TransactionStateError):
        await client.first_time(pool, key="message")


async def test_1_a_failed_transaction_is_refused(client):
    conn = await client.connect()
    with contextlib.suppress(psycopg.Error):
        await done(conn.execute("SELECT 1 / 0"))
    with pytest.raises(TransactionStateError, match="roll it back"):
        await client.once(conn, work=never)
    assert conn.info.transaction_status == TransactionStatus.INERROR


async def test_1_a_connection_in_another_call_is_not_joined(client, seen):
    conn = await client.connect()

    async def work(tx):
        # Another task or thread would not have the work's context.
        rival = client.once(conn, key="rival", work=client.pay)
        with pytest.raises(TransactionStateError, match="share a pool"):
            if client.is_async:
                await contextvars.Context().run(asyncio.create_task, rival)
            else:
                with ThreadPoolExecutor() as threads:
                    threads.submit(contextvars.Context().run, asyncio.run, rival).result()

    await client.once(conn, work=work)
    assert seen.state == (0, "completed")


async def test_1_isolation_and_retries(client, seen):
    levels = []

    async def work(tx):
        levels.append(await value(tx, "SHOW transaction_isolation"))
        await client.pay(tx)
        if len(levels) % 3:
            await done(tx.execute("DO $$ BEGIN RAISE serialization_failure; END $$"))

    conn = await client.connect()
    await client.once(conn, isolation=IsolationLevel.SERIALIZABLE, work=work)
    await done(conn.set_isolation_level(IsolationLevel.REPEATABLE_READ))
    with pytest.raises(psycopg.errors.SerializationFailure):
        await client.once(conn, key="other", retries=1, work=work)
    assert levels == ["serializable"] * 3 + ["repeatable read"] * 2
    assert seen.state == (1, "completed")

    # Only the caller can run its own transaction again.
    levels.clear()
    await client.pay(conn)
    with pytest.raises(psycopg.errors.SerializationFailure):
        await client.once(conn, key="other", work=work)
    assert len(levels) == 1


@either_autocommit
async def test_2_the_works_own_transactions_nest(client, seen, autocommit):
    conn = await client.connect(autocommit=autocommit)

    async def work(tx):
        async with client.within(tx.transaction()):
            await client.pay(tx)
        with contextlib.suppress(Declined):
            async with client.within(conn.transaction()):
                await client.pay(tx)
                raise Declined
        await client.once(tx, key="inner", work=client.pay)
        await client.once(conn, key="inner too", work=client.pay)
        assert (await client.once(tx, work=never)).outcome == "in_progress"
        assert seen.state == (0, None)

    await client.once(conn, work=work)
    assert seen.state == (3, "completed")


async def send_unseen(tx, sql):
    """With this setting, the package takes `sql` for part of a string."""
    await done(tx.execute("SET LOCAL standard_conforming_strings = off"))
    await done(tx.execute(rf"SELECT '\''; {sql}"))


async def assert_not_sent(client, seen, call, sql, form=str):
    async def work(tx):
        await client.pay(tx)
        script = f"{sql}; INSERT INTO payments (scope) VALUES ('{client.scope}')"
        with pytest.raises(TransactionEndedError):
            await done(tx.execute(form(script)))

    with pytest.raises(TransactionEndedError):
        await getattr(client, call)(await client.connect(), work=work)
    assert seen.state == (0, None)


@either_call
@pytest.mark.parametrize(
    "sql",
    [
        "COMMIT",
        "rollback",
        " /* why */ End work",
        "ABORT",
        "ROLLBACK AND CHAIN",
        "SELECT 1; ROLLBACK",
        "SELECT 1; PREPARE TRANSACTION 'work'",
        "SELECT ';', E'\\'', $$'$$, $a$ $A$ ' $a$, 1 AS a$b$, 2 AS \"'\"; COMMIT",
        "SELECT 1; /* ' /* ' /* */ */ ' */ -- '\rCOMMIT",
        "CREATE PROCEDURE pg_temp.nothing() BEGIN ATOMIC END; END",
    ],
)
async def test_2_a_statement_that_would_end_the_transaction_is_not_sent(client, seen, sql, call):
    await assert_not_sent(client, seen, call, sql)


@pytest.mark.parametrize("sql", ["/* a /* b */ */ COMMIT", "-- a\rCOMMIT"])
async def test_2_nor_is_it_sent_behind_a_comment(client, seen, sql):
    await assert_not_sent(client, seen, "once", sql, lambda _: sql)


@pytest.mark.parametrize("form", [str.encode, psycopg.sql.SQL])
async def test_2_nor_is_it_sent_in_another_form(client, seen, form):
    await assert_not_sent(client, seen, "once", "COMMIT", form)


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT '; COMMIT', E'\\'; END' AS \"; END\" -- ; END",
        "DO $x$ BEGIN PERFORM 1; END $x$",
        "SELECT 1 /* /* */ ; ABORT */; SELECT 2;",
        "DO $é$ BEGIN PERFORM 1; END $é$;".encode(),
        "CREATE PROCEDURE pg_temp.p() BEGIN ATOMIC SELECT 1; END; DROP PROCEDURE pg_temp.p",
    ],
)
async def test_2_what_only_looks_like_an_end_is_sent(client, seen, sql):
    async def work(tx):
        await done(tx.execute(sql))
        await client.pay(tx)

    await client.once(await client.connect(), work=work)
    assert seen.state == (1, "completed")


@pytest.mark.parametrize("sql", ["ROLLBACK TO", "rollback work to", "ROLLBACK /**/ TRANSACTION TO"])
async def test_2_the_work_may_roll_back_to_its_own_savepoint(client, seen, sql):
    async def work(tx):
        await done(tx.execute("SAVEPOINT mine"))
        await client.pay(tx)
        await done(tx.execute(f"{sql} mine"))
        await client.pay(tx)

    await client.once(await client.connect(), work=work)
    assert seen.state == (1, "completed")


@either_call
@either_autocommit
async def test_2_a_rollback_stops_the_next_statement_and_the_call(client, seen, autocommit, call):
    conn = await client.connect(autocommit=autocommit)

    async def work(tx):
        cursor = tx.cursor()
        with contextlib.suppress(TransactionEndedError):
            await send_unseen(tx, "ROLLBACK")
        for way in (tx, conn, cursor):
            with pytest.raises(TransactionEndedError):
                await client.pay(way)

    with pytest.raises(TransactionEndedError, match="ended the transaction"):
        await getattr(client, call)(conn, work=work)
    assert seen.state == (0, None)
    assert (await client.once(conn, work=client.pay)).outcome == "acquired"


@either_call
@pytest.mark.parametrize("sql", ["ROLLBACK AND CHAIN", "ROLLBACK; BEGIN"])
async def test_2_a_swapped_transaction_is_not_committed(client, seen, sql, call):
    async def work(tx):
        await send_unseen(tx, sql)
        await client.pay(tx)

    with pytest.raises(TransactionEndedError):
        await getattr(client, call)(await client.connect(host=seen.conn.info.host), work=work)
    assert seen.state == (0, None)


@pytest.mark.parametrize("on_tx", [False, True])
async def test_2_the_drivers_commit_and_rollback_act_on_a_savepoint(client, seen, on_tx):
    conn = await client.connect()

    async def work(tx):
        for method in ("rollback", "commit", "rollback", "commit"):
            await client.pay(tx if on_tx else conn)
            await done(getattr(tx if on_tx else conn, method)())
        assert seen.state == (0, None)

    await client.once(conn, work=work)
    assert seen.state == (2, "completed")


@either_call
@pytest.mark.parametrize("sql", ["COMMIT AND CHAIN", "COMMIT; BEGIN"])
async def test_2_a_chained_commit_is_an_error(client, seen, sql, call):
    async def work(tx):
        await send_unseen(tx, sql)
        await client.pay(tx)

    with pytest.raises(TransactionEndedError):
        await getattr(client, call)(await client.connect(host=seen.conn.info.host), work=work)
    assert seen.payments == 0


async def test_2_a_commit_leaves_the_key_taken(client, seen):
    async def work(tx):
        await client.pay(tx)
        await send_unseen(tx, "COMMIT")

    conn = await client.connect()
    with pytest.raises(TransactionEndedError):
        await client.once(conn, work=work)
    assert (await client.once(conn, work=never)).outcome == "in_progress"
    assert seen.state == (1, "processing")


@either_call
async def test_2_an_ignored_error_is_not_a_success(client, seen, call):
    async def work(tx):
        await client.pay(tx)
        with contextlib.suppress(psycopg.Error):
            await done(tx.execute("SELECT 1 / 0"))
        with pytest.raises(TransactionEndedError, match="outside"):
            await client.pay(tx)

    with pytest.raises(TransactionEndedError, match="nested transaction"):
        await getattr(client, call)(await client.connect(), work=work)
    assert seen.state == (0, None)


async def test_3_the_lent_connection_is_refused_afterwards(client, seen):
    pool, kept = await client.pool(size=1), []
    await client.once(pool, work=lambda tx: kept.extend([tx, tx.cursor()]))

    async def use_them(_=None):
        for stale in kept:
            with pytest.raises(TransactionStateError, match="has ended"):
                await client.pay(stale)
        with pytest.raises(TransactionStateError, match="has ended"):
            await client.once(kept[0], key="late", work=never)
        await done(kept[0].close())  # which is not the pool's connection any more

    await use_them()
    await client.once(pool, key="next", work=use_them)
    assert seen.state == (0, "completed")


async def test_4_a_refused_commit_is_a_failure(client, seen, scope):
    async def work(tx):
        await client.pay(tx, scope)
        return await client.pay(tx, scope)

    conn = await client.connect()
    with pytest.raises(psycopg.errors.UniqueViolation):
        await client.once(conn, on_outcome=pytest.fail, work=work)
    assert seen.state == (0, None)
    assert (await client.once(conn, work=client.pay)).outcome == "acquired"


async def test_4_a_connection_lost_in_commit_is_an_unknown_outcome(client, seen):
    async def work(tx):
        return await client.pay(tx, "fatal")

    pool = await client.pool(size=1)
    with pytest.raises(OutcomeUnknownError):
        await client.once(pool, work=work)
    await client.once(pool, wait=timedelta(minutes=1), work=client.pay)
    assert seen.state == (1, "completed")


@pytest.mark.direct
@pytest.mark.parametrize("call", ["once", "once_external"])
async def test_4_a_commit_that_no_standby_has_is_an_unknown_outcome(client, seen, call):
    cancel = "SELECT count(pg_cancel_backend(pid)) FROM pg_stat_activity WHERE wait_event = %s"
    conn = await client.connect(autocommit=True)

    async def work(_):
        await done(conn.execute("SET synchronous_commit = on"))

    with ThreadPoolExecutor() as threads:
        threads.submit(until, lambda: seen.value(cancel, "SyncRep"))
        with pytest.raises(OutcomeUnknownError):
            await getattr(client, call)(conn, work=work)


@pytest.mark.parametrize("ignored", [False, True])
async def test_5_a_lost_connection_fails_one_call(client, seen, ignored):
    async def work(tx):
        await client.pay(tx)
        seen.value(
            "SELECT pg_terminate_backend(%s, 60000)", await value(tx, "SELECT pg_backend_pid()")
        )
        with contextlib.suppress(*[psycopg.Error] * ignored):
            await client.pay(tx)

    pool = await client.pool(size=1)
    with pytest.raises(ConnectionLostError):
        await client.once(pool, work=work)
    await client.once(pool, work=client.pay)
    assert seen.state == (1, "completed")


@pytest.mark.direct
async def test_5_a_connection_that_died_while_idle(client, seen):
    conn = await client.connect()
    await client.once(conn, key="first", work=client.pay)
    seen.value("SELECT pg_terminate_backend(%s, 60000)", conn.info.backend_pid)
    for _ in range(2):
        with pytest.raises(ConnectionLostError):
            await client.once(conn, work=never)


async def test_5_a_full_pool_times_out(client):
    pool = await client.pool(size=1)
    async with client.within(pool.connection()):
        with pytest.raises(ConnectionLostError, match="no connection"):
            await client.once(pool, pool_timeout=timedelta(milliseconds=10), work=never)


@pytest.mark.parametrize("where", ["claim", "work"])
async def test_5_a_cancelled_task_leaves_the_pool_clean(seen, scope, where):
    async def work(tx):
        await client.pay(tx)
        await tx.execute("SELECT pg_sleep(60), 'idempotency.claim'")

    client = Client(True, scope)
    pool = await client.pool(size=1)
    async with await psycopg.AsyncConnection.connect() as rival:
        if where == "claim":
            await rival.execute("SELECT idempotency.claim(%s, 'k', NULL)", [scope])
        task = asyncio.create_task(client.once(pool, wait=timedelta(minutes=1), work=work))
        waiting = """SELECT count(*) FROM pg_stat_activity
            WHERE wait_event_type IN ('Timeout', 'Extension', 'Lock')
              AND query ~ 'idempotency.claim'"""
        await client.until(lambda: seen.value(waiting))
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        await rival.rollback()
    await client.once(pool, wait=timedelta(minutes=1), work=client.pay)
    await client.close()
    assert seen.state == (1, "completed")


def test_statements_are_prepared_only_where_they_last(admin, seen, scope):
    """Behind a pooler psycopg's sixth run of the work's statement would prepare it."""
    with psycopg.connect(host=HOST) as one, psycopg.connect(host=HOST) as other:
        for key in range(40):
            answer = pg_idempotency.once(
                other if key % 3 else one,
                scope=scope,
                key=key,
                purge=False,
                work=lambda tx: pg_idempotency.Response(
                    result=tx.execute("SELECT count(*) FROM pg_prepared_statements").fetchone()[0]
                ),
            )
    assert (answer.result > 0) == (admin.info.host == HOST)


@pytest.mark.direct
@pytest.mark.parametrize("sql", ["DISCARD ALL", "DEALLOCATE ALL"])
async def test_statements_that_were_deallocated(client, seen, sql):
    conn = await client.connect(autocommit=True)
    for key in range(3):
        await client.once(conn, key=key, work=client.pay)
        await done(conn.execute(sql))
    assert seen.payments == 3
