"""The pool joins the key's transaction, and outside() steps out of it."""

import asyncio
import contextlib
import contextvars
import random
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from sqlalchemy import event, exc, text
from support import PAY, Client, Declined, Payment, blocking, done, never

from pg_idempotency import ConnectionLostError, TransactionEndedError, TransactionStateError


class Shop:
    """An application that knows nothing of keys, on a pool of one connection."""

    writing = "INSERT INTO payments (scope) VALUES ('{}')"

    def __init__(self, client, kind):
        self.client = client
        self.kind = kind

    async def open(self, autocommit=False):
        if self.kind == "pool":
            self.pool = await self.client.pool(size=1, autocommit=autocommit)
        else:
            level = "AUTOCOMMIT" if autocommit else "READ COMMITTED"
            self.pool = self.client.engine(self.kind, isolation_level=level)
        return self.pool

    async def take(self):
        return (
            await done(self.pool.getconn())
            if self.kind == "pool"
            else self.client.session(self.pool)
        )

    async def give_back(self, user):
        await done(self.pool.putconn(user) if self.kind == "pool" else user.close())

    async def run(self, user, sql):
        return await done(user.execute(sql if self.kind == "pool" else text(sql)))

    async def write(self, user):
        await self.run(user, self.writing.format(self.client.scope))

    async def pay(self, ending="commit"):
        user = await self.take()
        try:
            await self.write(user)
            if ending:
                await done(getattr(user, ending)())
        finally:
            await self.give_back(user)


@pytest.fixture
def shop(client, driver, through):
    return Shop(client, driver if through == "engine" else "pool")


any_pool = pytest.mark.parametrize(
    ("through", "driver"), [("pool", "psycopg"), ("engine", "psycopg"), ("engine", "other")]
)


@any_pool
@pytest.mark.parametrize("autocommit", [False, True])
async def test_the_pools_writes_commit_with_the_key(client, shop, seen, autocommit):
    pool, failures = await shop.open(autocommit), [Declined]

    async def work(_):
        await shop.pay()
        await shop.pay(ending=None)  # which only autocommit keeps
        await shop.pay()
        assert seen.payments == 0
        if failures:
            raise failures.pop()

    with pytest.raises(Declined):
        await client.once(pool, work=work)
    await client.once(pool, work=work)
    assert seen.state == (2 + autocommit, "completed")
    await shop.pay()
    assert seen.payments == 3 + autocommit


@any_pool
async def test_a_rollback_after_an_error_lets_the_work_go_on(client, shop, seen):
    async def work(_):
        await shop.pay()
        user = await shop.take()
        await shop.write(user)
        with pytest.raises((psycopg.Error, exc.DBAPIError)):
            await shop.run(user, "SELECT 1 / 0")
        with pytest.raises(TransactionEndedError, match=r"nested transaction, or in outside"):
            await shop.write(user)
        await done(user.rollback())
        await shop.write(user)
        await done(user.commit())
        await shop.give_back(user)

    await client.once(await shop.open(), work=work)
    assert seen.state == (2, "completed")


@any_pool
async def test_a_commit_after_an_ignored_error_is_not_a_success(client, shop, seen):
    async def work(_):
        user = await shop.take()
        await shop.write(user)
        with contextlib.suppress(psycopg.Error, exc.DBAPIError):
            await shop.run(user, "SELECT 1 / 0")
        await done(user.commit())

    with pytest.raises(TransactionEndedError, match="aborted"):
        await client.once(await shop.open(), work=work)
    assert seen.state == (0, None)


@any_pool
@pytest.mark.parametrize("writing", [Shop.writing, "SELECT Charge ('{}')"])
async def test_no_interleaving_loses_or_keeps_the_wrong_write(client, shop, seen, writing):
    """A call either commits just what its users committed, or raises and commits nothing."""
    shop.writing = writing
    rng, pool, expected, refused = random.Random(23), await shop.open(), 0, 0

    async def work(_):
        users, pending = [await shop.take() for _ in range(2)], [0, 0]
        steps = rng.choices(["write", "write", "read", "commit", "rollback"], k=8)
        for number, step in [(rng.randrange(2), it) for it in steps] + [
            (0, "rollback"),
            (1, "commit"),
        ]:
            if step == "write":
                await shop.write(users[number])
                pending[number] += 1
            elif step == "read":
                await shop.run(users[number], "SELECT 1")
            else:
                await done(getattr(users[number], step)())
                committed.append(pending[number] * (step == "commit"))
                pending[number] = 0

    for key in range(30):
        committed = []
        try:
            await client.once(pool, key=key, work=work)
            expected += sum(committed)
        except TransactionEndedError as error:
            assert "mixed with others" in str(error)
            refused += 1
        assert seen.payments == expected
    assert 0 < refused < 20 and expected > 10


@any_pool
@pytest.mark.parametrize(
    ("sql", "writes"),
    [
        ("SELECT * FROM public.\"Charge again\"('{}')", True),
        ("WITH it AS (SELECT charge('{}')) TABLE it", True),
        ("SELECT pg_notify('paid', '{}')", True),
        ("SELECT public . charge /* why */ ('{}')", True),
        ('SELECT 1 AS "a""", charge(\'{}\') AS "b"', True),
        ("SELECT lo_from_bytea(0, '{}')", True),
        ("SELECT balance(), count(*), random(), set_config('shop.user', '{}', true)", False),
        ("SELECT verify('{}'), public.verify('the package has one too')", False),
        ("SELECT 'a charge ({})' AS \"charge (\" -- charge()", False),
    ],
)
async def test_a_select_writes_if_it_calls_a_function_that_can(client, shop, seen, sql, writes):
    async def work(_):
        user = await shop.take()
        await shop.run(user, sql.format(client.scope))
        await shop.pay()
        await shop.give_back(user)

    refusal = pytest.raises(TransactionEndedError, match="STABLE")
    with refusal if writes else contextlib.nullcontext():
        await client.once(await shop.open(), work=work)
    assert seen.state == ((0, None) if writes else (1, "completed"))


@any_pool
@pytest.mark.parametrize("reading", ["SELECT 1", "SELECT balance()"])
async def test_begin_does_not_drop_a_functions_write_in_silence(client, shop, seen, reading):
    pool = await client.pool() if shop.kind == "pool" else client.engine(shop.kind, size=2)
    shop.pool, shop.writing = pool, "SELECT charge('{}')"

    async def work(attempt):
        reader, writer = await shop.take(), await shop.take()
        await shop.run(reader, reading)
        await shop.write(writer)
        await done(attempt.begin())
        await done(writer.commit())
        for user in (reader, writer):
            await shop.give_back(user)

    ambiguous = "(" in reading
    with pytest.raises(TransactionEndedError) if ambiguous else contextlib.nullcontext():
        await client.once_external(pool, work=work)
    assert seen.state == ((0, "processing") if ambiguous else (1, "completed"))


@any_pool
@pytest.mark.parametrize("sql", ["SELECT whoami()", "SELECT abs(id) FROM payments FOR SHARE"])
async def test_a_session_that_has_not_written_may_roll_back_after_begin(client, shop, seen, sql):
    pool = await shop.open()
    await shop.pay()

    async def work(attempt):
        user = await shop.take()
        await shop.run(user, sql)
        await done(attempt.begin())
        await shop.give_back(user)
        await shop.pay()

    await client.once_external(pool, work=work)
    assert seen.state == (2, "completed")


@any_pool
async def test_a_function_counts_though_it_has_left_the_search_path(client, shop, seen):
    async def work(_):
        one, other = await shop.take(), await shop.take()
        await shop.write(one)
        await shop.run(other, "SET LOCAL search_path = tenant, public")
        await shop.run(other, f"SELECT bill('{client.scope}')")
        await done(other.commit())
        await done(one.rollback())

    with pytest.raises(TransactionEndedError, match="mixed with others"):
        await client.once(await shop.open(), work=work)
    assert seen.state == (0, None)


@pytest.mark.parametrize("client", ["async"], indirect=True)
async def test_a_commit_does_not_overtake_the_call_of_a_function(client, seen, scope):
    pool = await client.pool()

    async def work(_):
        user = await pool.getconn()
        await user.execute("SELECT 1")
        await asyncio.gather(user.execute("SELECT charge(%s)", [scope]), user.commit())
        await pool.putconn(user)

    await client.once(pool, work=work)
    assert seen.state == (1, "completed")


@any_pool
@pytest.mark.parametrize("commits", [False, True])
async def test_a_straggler_uses_the_pool_only_after_a_commit(client, shop, seen, commits):
    inside = []

    async def work(_):
        inside.append(contextvars.copy_context())
        if not commits:
            raise Declined

    with contextlib.suppress(Declined):
        await client.once(await shop.open(), work=work)
    with contextlib.nullcontext() if commits else pytest.raises(TransactionStateError):
        await inside[0].run(asyncio.create_task, shop.pay())
    assert seen.payments == commits
    await inside[0].run(asyncio.create_task, client.outside(shop.pay))
    assert seen.payments == commits + 1


@any_pool
async def test_outside_and_external_claims_survive_a_rollback(client, shop, seen):
    pool = await shop.open()

    async def work(_):
        user = await shop.take()
        await shop.write(user)
        await client.outside(shop.pay)
        await client.once_external(pool, key="mail", work=lambda _: None)
        await client.once(pool, key="inner", work=lambda _: None)

        async def stay():
            await shop.write(user)

        with pytest.raises(TransactionStateError, match="take a new one"):
            await client.outside(stay)
        raise Declined

    with pytest.raises(Declined):
        await client.once(pool, work=work)
    assert seen.state == (1, None)
    assert [seen.column("state", key) for key in ("mail", "inner")] == ["completed", None]


async def test_outside_gives_up_on_a_lock_of_the_works(admin, scope):
    client = Client(True, scope)
    pool = await client.pool(size=1)

    async def lock(_=None):
        async with pool.connection() as conn:
            await conn.execute("SELECT pg_advisory_xact_lock(23)")

    async def work(_):
        await lock()
        await client.outside(lock)

    with pytest.raises(TransactionStateError, match="waited too long for a lock"):
        await client.once(pool, work=work)
    await client.close()


async def test_psycopgs_blocks_and_cursors_work_as_usual(client, seen, scope):
    pool = await client.pool(size=1)

    async def work(_):
        async with client.within(pool.connection()) as conn:
            assert isinstance(conn, psycopg.BaseConnection)
            async with client.within(conn.transaction()):
                await client.pay(conn)
                async with client.within(conn.transaction()):
                    await client.pay(conn)
                    raise psycopg.Rollback
            async with client.within(conn.cursor()) as cursor:
                await done(cursor.executemany(PAY, [[scope, None]] * 2))
                async with client.within(cursor.copy("COPY payments (scope) FROM STDIN")) as copy:
                    await done(copy.write_row([scope]))
        assert seen.payments == 0

    await client.once(pool, work=work)
    assert seen.state == (4, "completed")


async def test_a_message_that_is_rolled_back_with_its_work_stays_new(client, seen):
    pool = await client.pool(size=1)

    async def work(tx):
        assert await client.first_time(tx, key="message")
        await client.pay(tx)
        await done(tx.rollback())

    await client.once(pool, work=work)
    assert (seen.payments, seen.column("state", "message")) == (0, None)


@pytest.mark.parametrize("commits", [False, True])
async def test_after_commit_waits_for_the_real_commit(client, driver, seen, scope, commits):
    engine, told = client.engine(driver), []

    async def work(_):
        session = client.session(engine)
        listened = getattr(session, "sync_session", session)
        event.listen(listened, "after_commit", lambda _: told.append(seen.state))
        async with client.within(session), client.within(session.begin()):
            session.add(Payment(scope=scope))
        if not commits:
            raise Declined

    with contextlib.suppress(Declined):
        await client.once(engine, work=work)
    assert told == [(1, "completed")] * commits


async def test_a_session_that_cannot_join_cannot_commit(client, driver, seen, scope):
    engine = client.engine(driver, size=2)
    async with client.within(client.session(engine)) as session:
        await done(session.execute(text("SELECT 1")))

        async def work(_):
            session.add(Payment(scope=scope))
            await done(session.commit())

        with pytest.raises(TransactionStateError, match="open it in the work"):
            await client.once(engine, work=work)
    assert seen.state == (0, None)


async def test_a_session_that_has_read_goes_on_after_begin(client, driver, seen, scope):
    engine = client.engine(driver)

    async def work(attempt):
        async with client.within(client.session(engine)) as session:
            await done(session.execute(text("SELECT 1")))
            await done(attempt.begin())
            session.add(Payment(scope=scope))
            await done(session.commit())
        assert seen.payments == 0

    await client.once_external(engine, work=work)
    assert (await client.once_external(engine, work=never)).outcome == "replay"
    assert seen.state == (1, "completed")


async def test_outside_does_not_commit_what_the_works_session_holds_back(client, seen, scope):
    engine = client.engine("psycopg")

    async def work(_):
        session = client.session(engine)
        session.add(Payment(scope=scope))

        async def stay():
            await done(session.commit())

        await client.outside(stay)

    with pytest.raises(TransactionStateError, match="take a new one"):
        await client.once(engine, work=work)
    assert seen.state == (0, None)


async def test_external_work_gives_back_a_connection_that_the_pool_then_closes(
    client, driver, seen, scope
):
    engine = client.engine(driver, max_overflow=1)

    async def work(_):
        sessions = [client.session(engine) for _ in range(2)]
        for session in sessions:
            session.add(Payment(scope=scope))
            await done(session.flush())
        for session in sessions:
            await done(session.commit())
        assert seen.payments == 2

    await client.once_external(engine, work=work)
    assert engine.pool.checkedout() == 0


async def test_a_nested_call_leaves_the_outer_tx_open(client, seen, scope):
    engine = client.engine("psycopg")

    async def work(tx):
        await client.once(engine, key="inner", work=lambda _: tx.add(Payment(scope=scope)))
        tx.add(Payment(scope=scope))

    await client.once(engine, work=work)
    assert seen.state == (2, "completed")


@any_pool
@pytest.mark.parametrize("client", ["async"], indirect=True)
async def test_a_reader_beside_a_writer_does_not_undo_its_write(client, shop, seen):
    async def read():
        user = await shop.take()
        await shop.run(user, "SELECT 1")
        await shop.give_back(user)

    async def work(_):
        await read()
        await shop.pay()
        await asyncio.gather(shop.pay(), read())

    await client.once(await shop.open(), work=work)
    assert seen.state == (2, "completed")


def test_threads_that_read_do_not_undo_the_writes_of_others(seen, scope):
    client = Client(False, scope)
    shop = Shop(client, "pool")

    async def step(number):
        if number % 2:
            await shop.pay()
            return
        user = await shop.take()
        await shop.run(user, "SELECT 1")
        await shop.give_back(user)

    async def work(_):
        with ThreadPoolExecutor(4) as threads:
            run = [contextvars.copy_context().run for _ in range(100)]
            list(threads.map(lambda n: run[n](blocking(step), n), range(100)))

    blocking(client.once)(blocking(shop.open)(), work=work)
    blocking(client.close)()
    assert seen.state == (50, "completed")


@pytest.mark.parametrize("through", ["pool", "engine"])
@pytest.mark.parametrize("driver", ["psycopg"])
@pytest.mark.parametrize("mixed", [False, True])
async def test_a_savepoint_does_not_undo_anothers_write_in_silence(client, shop, seen, mixed):
    async def work(_):
        user = await shop.take()
        await shop.write(user)
        await shop.pay()
        nested = user.transaction() if shop.kind == "pool" else user.begin_nested()
        with contextlib.suppress(Declined):
            async with client.within(nested):
                await shop.write(user)
                if mixed:
                    await shop.pay()
                raise Declined
        await done(user.commit())

    with pytest.raises(TransactionEndedError) if mixed else contextlib.nullcontext():
        await client.once(await shop.open(), work=work)
    assert seen.state == ((0, None) if mixed else (2, "completed"))


@pytest.mark.parametrize("client", ["async"], indirect=True)
async def test_a_nested_call_does_not_undo_anothers_write_in_silence(client, seen):
    shop, started, paid = Shop(client, "pool"), asyncio.Event(), asyncio.Event()

    async def fail(_):
        started.set()
        await paid.wait()
        raise Declined

    async def pay():
        await started.wait()
        await shop.pay()
        paid.set()

    async def work(_):
        inner = client.once(shop.pool, key="inner", work=fail)
        await asyncio.gather(inner, pay(), return_exceptions=True)

    with pytest.raises(TransactionEndedError, match="mixed with others"):
        await client.once(await shop.open(), work=work)
    assert seen.state == (0, None)


@pytest.mark.direct
async def test_begin_gives_every_connection_back_though_one_is_lost(client, seen):
    engine = client.engine("psycopg", size=2)

    async def work(attempt):
        async with (
            client.within(client.session(engine)) as one,
            client.within(client.session(engine)) as other,
        ):
            for session in (one, other):
                pid = await done(session.scalar(text("SELECT pg_backend_pid()")))
            seen.value("SELECT pg_terminate_backend(%s, 60000)", pid)
            await done(attempt.begin())
            other.add(Payment(scope=client.scope))
            await done(other.commit())

    await client.once_external(engine, work=work)
    assert (seen.state, engine.pool.checkedout()) == ((1, "completed"), 0)


@pytest.mark.parametrize("client", ["async"], indirect=True)
@pytest.mark.parametrize("meanwhile", ["first leaves", "last leaves", "another comes"])
async def test_connections_may_come_and_go_while_begin_takes_them_over(client, seen, meanwhile):
    pool = await client.pool(size=4)

    async def work(attempt):
        users = [await pool.getconn() for _ in range(3)]
        for user in users:
            await user.execute("SELECT 1")
        beginning = asyncio.create_task(attempt.begin())
        await asyncio.sleep(0)
        if meanwhile == "another comes":
            users.append(await pool.getconn())
        else:
            await pool.putconn(users.pop(0 if meanwhile == "first leaves" else -1))
        await beginning
        await client.pay(users[0])
        await users[0].commit()
        for user in users:
            await pool.putconn(user)

    await client.once_external(pool, work=work)
    assert (seen.state, pool.get_stats()["pool_available"]) == ((1, "completed"), 4)


@pytest.mark.parametrize("client", ["async"], indirect=True)
async def test_a_cancelled_begin_gives_every_connection_back(client, seen):
    pool = await client.pool(size=3)

    async def work(attempt):
        async with pool.connection() as one, pool.connection() as two, pool.connection() as three:
            await client.pay(one)
            for user in (two, three):
                await user.execute("SELECT 1")
            beginning = asyncio.create_task(attempt.begin())
            await asyncio.sleep(0)
            beginning.cancel()
            await asyncio.wait([beginning])
            with pytest.raises(TransactionStateError, match="cannot be tried again"):
                await attempt.begin()

    with pytest.raises(TransactionStateError, match="not open"):
        await client.once_external(pool, work=work)
    assert seen.state == (0, "processing")
    await client.until(lambda: pool.get_stats()["pool_available"] == 3)


@pytest.mark.direct
@pytest.mark.parametrize("sql", ["INSERT INTO payments (scope) VALUES (%s)", "SELECT charge(%s)"])
async def test_a_write_that_a_failed_begin_has_lost_does_not_seem_to_commit(client, seen, sql):
    pool = await client.pool()

    async def work(attempt):
        async with client.within(pool.connection()) as user:
            await done(user.execute(sql, [client.scope]))
            seen.value("SELECT pg_terminate_backend(%s, 60000)", user.info.backend_pid)
            with pytest.raises(ConnectionLostError):
                await done(attempt.begin())

    with pytest.raises(TransactionStateError, match="not open"):
        await client.once_external(pool, work=work)
    assert seen.state == (0, "processing")


@pytest.mark.parametrize("client", ["async"], indirect=True)
async def test_a_write_that_is_rolled_back_during_begin_does_not_commit(client, seen):
    pool = await client.pool()

    async def work(attempt):
        async with pool.connection() as user:
            await client.pay(user)
            await asyncio.gather(attempt.begin(), user.rollback())

    with pytest.raises(TransactionEndedError):
        await client.once_external(pool, work=work)
    assert seen.state == (0, "processing")
