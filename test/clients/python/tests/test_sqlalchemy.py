"""The rules for transactions, through SQLAlchemy."""

import contextlib
import contextvars
import io
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from psycopg import IsolationLevel
from psycopg2.extensions import QuotedString
from sqlalchemy import event, exc, text
from support import PAY, Declined, Payment, done, never

from pg_idempotency import (
    ConnectionLostError,
    OutcomeUnknownError,
    TransactionEndedError,
    TransactionStateError,
)


@pytest.fixture
def pay(scope):
    return lambda session: session.add(Payment(scope=scope))


@pytest.fixture
def open_db(client, driver):
    async def open_db(kind, **options):
        engine = client.engine(driver, **options)
        if kind == "engine":
            return engine
        client.opened.append(
            client.session(engine) if kind == "session" else await done(engine.connect())
        )
        return client.opened[-1]

    return open_db


any_kind = pytest.mark.parametrize("kind", ["engine", "connection", "session"])


@any_kind
@pytest.mark.parametrize("level", ["READ COMMITTED", "AUTOCOMMIT"])
async def test_the_session_commits_with_the_key(client, open_db, seen, pay, kind, level):
    async def fail(session):
        pay(session)
        await done(session.commit())
        raise Declined

    db = await open_db(kind, isolation_level=level)
    with pytest.raises(Declined):
        await client.once(db, work=fail)
    assert seen.state == (0, None)
    for outcome in ("acquired", "replay"):
        assert (await client.once(db, work=pay)).outcome == outcome
        assert seen.state == (1, "completed")
        assert kind == "engine" or not db.in_transaction()


@pytest.mark.parametrize("ending", ["commit", "rollback"])
@pytest.mark.parametrize("kind", ["connection", "session"])
async def test_the_callers_transaction_is_joined(client, open_db, seen, pay, kind, ending):
    async def fail(session):
        pay(session)
        await done(session.flush())
        raise Declined

    db = await open_db(kind)
    await done(db.begin())  # which has sent nothing yet
    with pytest.raises(Declined):
        await client.once(db, work=fail)
    await client.once(db, work=pay)
    assert await client.first_time(db, key="message")
    with pytest.raises(TransactionStateError):
        await client.once_external(db, key="external", work=never)
    assert seen.state == (0, None)
    await done(getattr(db, ending)())
    assert seen.state == ((1, "completed") if ending == "commit" else (0, None))


@pytest.mark.parametrize("ending", ["commit", "rollback"])
async def test_a_session_joins_the_transaction_of_its_connection(
    client, open_db, seen, pay, ending
):
    def fail(_):
        raise Declined

    conn = await open_db("connection")
    await done(conn.begin())  # which has sent nothing yet
    session = client.session(conn)
    await client.once(session, work=pay)
    with pytest.raises(Declined):
        await client.once(session, key="other", work=fail)
    assert conn.in_transaction()
    assert seen.state == (0, None)
    await done(session.commit())
    await done(getattr(conn, ending)())
    assert seen.state == ((1, "completed") if ending == "commit" else (0, None))


@any_kind
async def test_a_listeners_statement_leaves_the_transaction_ours(
    client, open_db, seen, scope, pay, kind
):
    db = await open_db(kind)
    engine = db.get_bind() if kind == "session" else getattr(db, "sync_engine", db).engine
    event.listen(engine, "begin", lambda conn: conn.exec_driver_sql("SET LOCAL app.tenant = 1"))

    with pytest.raises(TransactionStateError):
        await client.first_time(db, key="message")
    with pytest.raises(OutcomeUnknownError):
        await client.once(
            db, key="commit", work=lambda s: s.add(Payment(scope=scope, receipt="fatal"))
        )
    await client.once(db, isolation=IsolationLevel.SERIALIZABLE, work=pay)
    assert seen.state == (1, "completed")


@pytest.mark.parametrize("joined", [False, True])
async def test_writes_through_the_callers_session(client, open_db, seen, pay, joined):
    session = await open_db("session")

    def fail(_):
        pay(session)
        raise Declined

    if joined:
        pay(session)
    with pytest.raises(Declined):
        await client.once(session, work=fail)
    await client.once(session, work=lambda _: pay(session))
    assert seen.state == ((0, None) if joined else (1, "completed"))
    await done(session.commit())
    assert seen.state == (1 + joined, "completed")


async def test_the_works_transactions_nest_and_its_session_ends(client, open_db, seen, pay):
    kept = []

    async def work(session):
        kept.append(session)
        async with client.within(session.begin()):
            pay(session)
        pay(session)
        await done(session.flush())
        await done(session.rollback())
        await client.once(session, key="inner", work=pay)
        pay(session)
        await client.once(session, key="inner too", work=pay)
        assert seen.state == (0, None)

    await client.once(await open_db("engine"), work=work)
    assert seen.state == (4, "completed")
    with pytest.raises(exc.InvalidRequestError, match="closed"):
        await done(kept[0].execute(text("SELECT 1")))


@pytest.mark.parametrize("sql", ["COMMIT", "ROLLBACK", "SELECT 1 / 0"])
async def test_an_ended_transaction_is_an_error(client, open_db, seen, pay, sql):
    async def work(session):
        with contextlib.suppress(Exception):
            await done(session.execute(text(sql)))
        pay(session)

    engine = await open_db("engine")
    with pytest.raises(TransactionEndedError):
        await client.once(engine, work=work)
    await client.once(engine, work=pay)
    assert seen.state == (1, "completed")


@any_kind
async def test_lost_connections(client, open_db, seen, scope, pay, kind):
    async def die(session):
        await done(session.execute(text("SELECT pg_terminate_backend(pg_backend_pid())")))

    db = await open_db(kind)
    with pytest.raises(ConnectionLostError):
        await client.once(db, key="work", work=die)
    with pytest.raises(OutcomeUnknownError):
        await client.once(
            db, key="commit", work=lambda s: s.add(Payment(scope=scope, receipt="fatal"))
        )
    await client.once(db, work=pay)
    assert seen.state == (1, "completed")


@any_kind
async def test_a_lease_is_renewed_beside_a_full_pool(client, open_db, seen, kind):
    db = await open_db(kind)

    async def work(attempt):
        busy = await done(db.connect()) if kind == "engine" else db
        await done(busy.execute(text("SELECT 1")))
        await done(attempt.save_checkpoint(1))
        deadline = seen.column("lease_until")
        await client.until(lambda: seen.column("lease_until") > deadline)
        assert seen.column("checkpoint") == 1
        await done(busy.close() if kind == "engine" else busy.rollback())

    await client.once_external(db, lease=timedelta(milliseconds=150), work=work)
    assert seen.state == (0, "completed")


async def test_the_work_can_stream_rows(client, open_db, seen, pay):
    async def work(session):
        pay(session)
        await done(session.flush())
        query = text("SELECT 1 FROM payments LIMIT 1 FOR UPDATE")
        stream = session.stream if client.is_async else session.execute
        result = await done(stream(query, execution_options={"stream_results": True}))
        assert await done(result.all()) == [(1,)]
        if failures:
            raise failures.pop()

    engine, failures = await open_db("engine"), [Declined]
    with pytest.raises(Declined):
        await client.once(engine, work=work)
    assert seen.state == (0, None)
    await client.once(engine, work=work)
    assert seen.state == (1, "completed")


@pytest.mark.parametrize(("client", "driver"), [("blocking", "other")], indirect=True)
@pytest.mark.parametrize("level", [None, "AUTOCOMMIT", "SERIALIZABLE"])
@pytest.mark.parametrize("use", ["nothing", "a named cursor that sends nothing", "a large object"])
async def test_psycopg2_ends_the_transaction_whoever_began_it(client, open_db, seen, level, use):
    engine, failures = await open_db("engine", isolation_level=level), [Declined]

    def work(_):
        conn = engine.raw_connection()
        cursor = conn.cursor()
        cursor.execute(
            PAY + " RETURNING current_setting('transaction_isolation')", [client.scope, None]
        )
        assert (cursor.fetchone() == ("serializable",)) == (level == "SERIALIZABLE")
        conn.commit()
        if use == "a named cursor that sends nothing":
            with pytest.raises(IndexError):
                conn.cursor("unused").execute("SELECT %s, %s", [1])
        elif use == "a large object":
            conn.lobject().unlink()
        if failures:
            raise failures.pop()

    def state():
        with contextlib.closing(engine.raw_connection()) as conn:
            return conn.autocommit, conn.get_transaction_status(), conn.get_backend_pid()

    before = state()
    with pytest.raises(Declined):
        await client.once(engine, work=work)
    assert (seen.state, state()) == ((0, None), before)
    await client.once(engine, work=work)
    assert (seen.state, state()) == ((1, "completed"), before)


@pytest.mark.parametrize(("client", "driver"), [("blocking", "other")], indirect=True)
async def test_a_threads_statement_does_not_follow_the_rollback(client, open_db, seen):
    engine, sending, ended = await open_db("engine"), threading.Event(), threading.Event()
    held = []

    class Slow:
        """A value that holds its statement up, after the package has let that through."""

        def __conform__(self, _):
            sending.set()
            ended.wait(0.2)
            return QuotedString(client.scope)

    def work(_):
        held.append(engine.raw_connection())
        cursor = held[0].cursor()
        threads.submit(contextvars.copy_context().run, cursor.execute, PAY, [Slow(), None])
        assert sending.wait(60)
        raise Declined

    with ThreadPoolExecutor() as threads:
        with pytest.raises(Declined):
            await client.once(engine, work=work)
        ended.set()
    await client.once(engine, work=lambda _: None)
    assert seen.state == (0, "completed")


async def test_a_rollback_in_the_work_is_not_skipped_as_in_autocommit(client, open_db, seen, pay):
    engine = await open_db("engine", skip_autocommit_rollback=True)

    async def work(session):
        pay(session)
        await done(session.flush())
        await done(session.rollback())
        pay(session)

    await client.once(engine, work=work)
    assert seen.state == (1, "completed")


@pytest.mark.filterwarnings("ignore:transaction already deassociated")
async def test_a_rollback_of_the_callers_connection_in_external_work(client, open_db, seen):
    engine = await open_db("engine")
    insert = text("INSERT INTO payments (scope) VALUES (:scope)").bindparams(scope=client.scope)

    async def external(_):
        async with client.within(engine.connect()) as conn:

            async def work(_):
                await done(conn.execute(insert))
                await done(conn.rollback())
                await done(conn.execute(insert))

            with pytest.raises(TransactionEndedError):
                await client.once(conn, work=work)

    await client.once_external(engine, key="external", work=external)
    assert seen.state == (0, None)


@pytest.mark.parametrize(("client", "driver"), [("blocking", "other")], indirect=True)
async def test_psycopg2_rolls_back_a_copy_and_a_large_object(client, open_db, seen):
    engine, objects = await open_db("engine"), []

    def work(_):
        with contextlib.closing(engine.raw_connection()) as conn:
            rows = io.StringIO(client.scope)
            conn.cursor().copy_from(file=rows, table="payments", columns=["scope"])
            conn.rollback()
            objects.append(conn.lobject().oid)
            conn.rollback()

    await client.once(engine, work=work)
    kept = seen.value("SELECT count(*) FROM pg_largeobject_metadata WHERE oid = %s", *objects)
    assert (seen.state, kept) == ((0, "completed"), 0)


@pytest.mark.parametrize(("client", "driver"), [("blocking", "other")], indirect=True)
async def test_a_named_cursor_of_psycopg2_outlasts_a_nested_call(client, open_db, seen):
    engine = await open_db("engine")

    async def work(_):
        with contextlib.closing(engine.raw_connection()) as conn, conn.cursor("rows") as cursor:
            await client.once(engine, key="nested", work=lambda _: None)
            cursor.execute("SELECT 1")
            assert cursor.fetchall() == [(1,)]

    await client.once(engine, work=work)
    assert seen.state == (0, "completed")
