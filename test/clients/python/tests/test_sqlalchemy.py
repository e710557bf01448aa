"""The rules for transactions, through SQLAlchemy."""

import contextlib
from datetime import timedelta

import pytest
from psycopg import IsolationLevel
from sqlalchemy import create_engine, event, exc, text
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column
from support import HOST, Declined, done, never

from pg_idempotency import (
    ConnectionLostError,
    OutcomeUnknownError,
    TransactionEndedError,
    TransactionStateError,
)


class Base(DeclarativeBase):
    pass


class Payment(Base):
    __tablename__ = "payments"
    id: Mapped[int] = mapped_column(primary_key=True)
    scope: Mapped[str]
    receipt: Mapped[str | None]


@pytest.fixture
def pay(scope):
    return lambda session: session.add(Payment(scope=scope))


async def open_db(client, kind, **options):
    engine = (create_async_engine if client.is_async else create_engine)(
        "postgresql+psycopg://",
        connect_args={"host": HOST},
        pool_size=1,
        max_overflow=0,
        **options,
    )
    db = engine
    if kind == "connection":
        db = await done(engine.connect())
    elif kind == "session":
        db = (AsyncSession if client.is_async else Session)(engine)
    client.opened += [db] * (db is not engine) + [type("", (), {"close": engine.dispose})]
    return db


any_kind = pytest.mark.parametrize("kind", ["engine", "connection", "session"])


@any_kind
@pytest.mark.parametrize("level", ["READ COMMITTED", "AUTOCOMMIT"])
async def test_the_session_commits_with_the_key(client, seen, pay, kind, level):
    async def fail(session):
        pay(session)
        await done(session.commit())
        raise Declined

    db = await open_db(client, kind, isolation_level=level)
    with pytest.raises(Declined):
        await client.once(db, work=fail)
    assert seen.state == (0, None)
    for outcome in ("acquired", "replay"):
        assert (await client.once(db, work=pay)).outcome == outcome
        assert seen.state == (1, "completed")
        assert kind == "engine" or not db.in_transaction()


@pytest.mark.parametrize("ending", ["commit", "rollback"])
@pytest.mark.parametrize("kind", ["connection", "session"])
async def test_the_callers_transaction_is_joined(client, seen, pay, kind, ending):
    async def fail(session):
        pay(session)
        await done(session.flush())
        raise Declined

    db = await open_db(client, kind)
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
async def test_a_session_joins_the_transaction_of_its_connection(client, seen, pay, ending):
    def fail(_):
        raise Declined

    conn = await open_db(client, "connection")
    await done(conn.begin())  # which has sent nothing yet
    session = (AsyncSession if client.is_async else Session)(conn)
    await client.once(session, work=pay)
    with pytest.raises(Declined):
        await client.once(session, key="other", work=fail)
    assert conn.in_transaction()
    assert seen.state == (0, None)
    await done(session.commit())
    await done(getattr(conn, ending)())
    assert seen.state == ((1, "completed") if ending == "commit" else (0, None))


@any_kind
async def test_a_listeners_statement_leaves_the_transaction_ours(client, seen, scope, pay, kind):
    db = await open_db(client, kind)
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
async def test_writes_through_the_callers_session(client, seen, pay, joined):
    session = await open_db(client, "session")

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


async def test_the_works_transactions_nest_and_its_session_ends(client, seen, pay):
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

    await client.once(await open_db(client, "engine"), work=work)
    assert seen.state == (4, "completed")
    with pytest.raises(exc.InvalidRequestError, match="closed"):
        await done(kept[0].execute(text("SELECT 1")))


@pytest.mark.parametrize("sql", ["ROLLBACK", "SELECT 1 / 0"])
async def test_an_ended_transaction_is_an_error(client, seen, pay, sql):
    async def work(session):
        with contextlib.suppress(Exception):
            await done(session.execute(text(sql)))
        pay(session)

    engine = await open_db(client, "engine")
    with pytest.raises(TransactionEndedError):
        await client.once(engine, work=work)
    await client.once(engine, work=pay)
    assert seen.state == (1, "completed")


@any_kind
async def test_lost_connections(client, seen, scope, pay, kind):
    async def die(session):
        await done(session.execute(text("SELECT pg_terminate_backend(pg_backend_pid())")))

    db = await open_db(client, kind)
    with pytest.raises(ConnectionLostError):
        await client.once(db, key="work", work=die)
    with pytest.raises(OutcomeUnknownError):
        await client.once(
            db, key="commit", work=lambda s: s.add(Payment(scope=scope, receipt="fatal"))
        )
    await client.once(db, work=pay)
    assert seen.state == (1, "completed")


@any_kind
async def test_a_lease_is_renewed_beside_a_full_pool(client, seen, kind):
    db = await open_db(client, kind)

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
