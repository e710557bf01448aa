"""once, run, first_time and the rest, with good and bad arguments."""

import gc
import json
import os
import random
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import date, datetime, timedelta, timezone
from decimal import Decimal
from pathlib import Path

import psycopg
import psycopg_pool
import pytest
from psycopg.rows import dict_row
from support import HOST, PAY, TOP, Declined, never

import pg_idempotency
from pg_idempotency import (
    InvalidArgumentError,
    MismatchError,
    OutcomeEvent,
    Response,
    TooLargeError,
    TransactionStateError,
    UnfinishedError,
    aio,
)
from pg_idempotency._reserve import shared_by
from pg_idempotency._sources import source_of
from pg_idempotency._statements import Statement


@pytest.mark.parametrize(
    ("response", "expected"),
    [
        (Response(201, b"\\x41" + bytes(range(256))), (201, b"\\x41" + bytes(range(256)), None)),
        (Response(body="é", result={"a": (1, 2**70)}), (200, "é".encode(), {"a": [1, 2**70]})),
        (Response(402, result=0, failed=True), (402, b"", 0)),
        (None, (200, b"", None)),
    ],
)
async def test_a_replay_equals_the_first_answer(client, seen, response, expected):
    async def work(tx):
        await client.pay(tx)
        return response

    pool = await client.pool()
    failed = bool(response and response.failed)
    for outcome in ("acquired", "replay"):
        answer = await client.once(pool, work=work)
        assert (answer.outcome, answer.failed) == (outcome, failed)
        assert (answer.status, answer.body, answer.result) == expected
    assert seen.state == (1, "failed" if failed else "completed")


async def test_the_first_answer_has_the_order_and_the_numbers_of_its_replay(client):
    pool, response = await client.pool(), Response(result={"long": 1e30, "b": 1.0, "a": -0.0})
    for call in (client.once, client.once_external):
        key = uuid.uuid4()
        first, second = [await call(pool, key=key, work=lambda _: response) for _ in range(2)]
        assert repr(first.result) == repr(second.result)


@pytest.mark.parametrize("call", ["once", "once_external"])
async def test_uuids_decimals_and_times_are_serialised(client, call):
    digits, moment = (
        "12345678901234567890123456789.012345678901",
        "2030-01-02T03:04:05.000006+00:00",
    )
    value = [uuid.UUID(int=1), Decimal(digits), datetime.fromisoformat(moment), date(2030, 1, 2)]
    pool, call = await client.pool(), getattr(client, call)
    answer = await call(pool, payload=value, work=lambda _: Response(result=value))
    assert answer.result == [str(value[0]), digits, moment, "2030-01-02"]

    value[1:3] = Decimal(f"{digits}00"), value[2].astimezone(timezone(timedelta(hours=2)))
    assert (await call(pool, payload=value, work=never)).result == answer.result
    value[1] = Decimal(f"{digits}01")
    assert (await call(pool, payload=value, work=never)).outcome == "mismatch"


async def test_other_outcomes_are_values(client, seen, scope):
    conn, other = await client.connect(), await client.connect()
    answers = []

    async def work(tx):
        answers.append(await client.once(other, work=never))

    await client.once(conn, work=work)
    answers.append(await client.once(conn, payload={}, work=never))
    answers.append(await client.once(conn, operation="other", work=never))
    seen.value("SELECT idempotency.erase(%s, 'k')", scope)
    answers.append(await client.once(conn, work=never))

    assert [(a.outcome, a.status, json.loads(a.body)["code"]) for a in answers] == [
        ("in_progress", 409, "in_progress"),
        ("mismatch", 422, "mismatch"),
        ("mismatch", 422, "mismatch"),
        ("erased", 410, "erased"),
    ]
    assert answers[0].retry_after == timedelta(seconds=1)


async def test_a_payload_is_fingerprinted_by_the_server(client, seen):
    conn = await client.connect()
    text = '{"b": 1e1, "a": ["é", 9007199254740993]}'
    await client.once(conn, payload=text, work=client.pay)
    assert seen.column("fingerprint") == seen.value("SELECT idempotency.fingerprint(%s)", text)

    value = {"a": ["é", 9007199254740993], "b": 10}
    for same in (value, json.dumps(value, indent=2), b"\xef\xbb\xbf" + text.encode() + b"\r\n"):
        assert (await client.once(conn, payload=same, work=never)).outcome == "replay"
    other = text.replace("993", "992")
    assert (await client.once(conn, payload=other, work=never)).outcome == "mismatch"


async def test_any_text_and_json_survive(client, seen):
    rng = random.Random(15)
    conn = await client.connect(row_factory=dict_row)

    def text():
        return "".join(rng.choices("a'\"\\%s{}$1u0d8é€😀\n ,", k=rng.randint(1, 12)))

    for number in range(40):
        key, value = f"{text()}{number}", {text(): [text(), rng.randint(-(2**80), 2**80)]}
        response = Response(200, rng.randbytes(number), value)
        for _ in range(2):
            answer = await client.once(conn, key=key, payload=value, work=lambda _, r=response: r)
            assert (answer.body, answer.result) == (response.body, value)
        assert (answer.outcome, seen.column("result", key)) == ("replay", value)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"scope": None}, InvalidArgumentError, "scope .* is empty"),
        ({"scope": ""}, InvalidArgumentError, "scope .* is empty"),
        ({"scope": True}, InvalidArgumentError, "scope .* is a bool"),
        ({"key": 1.0}, InvalidArgumentError, "key .* is a float"),
        ({"key": "k\0other"}, InvalidArgumentError, "NUL"),
        ({"key": "\ud800"}, InvalidArgumentError, "key must be text"),
        ({"key": "k" * 256}, TooLargeError, "key"),
        ({"operation": None}, InvalidArgumentError, "operation"),
        ({"ttl": 60}, InvalidArgumentError, "ttl must be a timedelta"),
        ({"ttl": timedelta(0)}, InvalidArgumentError, "ttl"),
        ({"pool_timeout": 5}, InvalidArgumentError, "pool_timeout must be a timedelta"),
        ({"isolation": "strict"}, InvalidArgumentError, "IsolationLevel"),
        ({"payload": '{"card": "secret-4242"'}, InvalidArgumentError, "not JSON.* column 23"),
        ({"payload": '["secret-4242", NaN]'}, InvalidArgumentError, "not JSON"),
        ({"payload": b'["secret-4242\xff"]'}, InvalidArgumentError, "not JSON"),
        ({"payload": ["secret-4242\0"]}, InvalidArgumentError, "NUL"),
        ({"payload": '["secret-4242\\ud800"]'}, InvalidArgumentError, "surrogate"),
        ({"payload": {"secret-4242": {1}}}, InvalidArgumentError, "set"),
        ({"work": None}, InvalidArgumentError, "work must be a function"),
    ],
)
async def test_a_bad_argument_takes_no_key(client, seen, options, error, message):
    conn = await client.connect()
    with pytest.raises(error, match=message) as raised:
        await client.once(conn, **{"work": never} | options)
    assert "secret-4242" not in str(raised.value)
    assert "secret-4242" not in Path(os.environ["PGDATA"], "server.log").read_text()
    assert (await client.once(conn, work=client.pay)).outcome == "acquired"
    assert seen.state == (1, "completed")


async def test_a_call_that_the_server_refuses_logs_no_payload(client, driver):
    engine, secret = client.engine(driver), b"secret-4343"
    assert await client.first_time(engine, payload=[1], work=lambda _: None)
    with pytest.raises(MismatchError):
        await client.first_time(engine, payload=[secret.decode()], work=never)
    with pytest.raises(TooLargeError):
        await client.once(engine, key="large", work=lambda _: Response(body=secret * 2**21))
    log = Path(os.environ["PGDATA"], "server.log").read_bytes()
    assert secret not in log
    assert secret.hex().encode() not in log


@pytest.mark.parametrize(
    ("response", "error"),
    [
        ({"status": 201}, InvalidArgumentError),
        (Response(body={"a": 1}), InvalidArgumentError),
        (Response("201"), InvalidArgumentError),
        (Response(result={1, 2}), InvalidArgumentError),
        (Response(body=bytes(2**24 + 1)), TooLargeError),
    ],
    ids=range(5),
)
async def test_a_response_that_cannot_be_stored_undoes_the_work(client, seen, response, error):
    async def work(tx):
        await client.pay(tx)
        return response

    with pytest.raises(error):
        await client.once(await client.connect(), work=work)
    assert seen.state == (0, None)


async def test_the_wrong_kind_of_connection_or_work(admin, seen, scope):
    async with await psycopg.AsyncConnection.connect() as conn:
        with pytest.raises(InvalidArgumentError, match=r"pg_idempotency\.aio$"):
            pg_idempotency.once(conn, scope=scope, key="k", work=never)
    with pytest.raises(InvalidArgumentError, match=r"calls in pg_idempotency$"):
        await aio.once(admin, scope=scope, key="k", work=never)
    with pytest.raises(InvalidArgumentError, match="async work"):
        pg_idempotency.once(admin, scope=scope, key="k", work=never)
    with pytest.raises(InvalidArgumentError, match=r"not builtins\.str"):
        pg_idempotency.once("dbname=postgres", scope=scope, key="k", work=never)
    assert seen.state == (0, None)


def test_concurrent_duplicates_pay_once(seen, scope):
    def work(tx):
        tx.execute(PAY, [scope, None])

    def send(number):
        wait = timedelta(minutes=1)
        request = {"scope": scope, "key": number // 8, "wait": wait, "purge": False}
        return pg_idempotency.once(pool, work=work, **request).outcome

    with (
        psycopg_pool.ConnectionPool(kwargs={"host": HOST}, open=True) as pool,
        ThreadPoolExecutor(8) as threads,
    ):
        outcomes = list(threads.map(send, range(160)))
    assert (outcomes.count("acquired"), outcomes.count("replay"), seen.payments) == (20, 140, 20)


async def test_the_hook_is_told_after_the_commit(client, seen, scope, caplog):
    told = []

    def hook(event):
        told.append((event, seen.payments))
        raise Declined

    conn = await client.connect()
    for _ in range(2):
        answer = await client.once(conn, key=7, operation="pay", on_outcome=hook, work=client.pay)
        assert told.pop() == (OutcomeEvent(scope, "7", "pay", answer.outcome), 1)
    assert caplog.text.count("hook failed") == 2


async def test_run(client, seen, scope):
    pool = await client.pool()
    payload = {"scope": scope, "among": 4}
    with pytest.raises(psycopg.errors.DivisionByZero):
        await client.run(pool, payload=payload | {"among": 0}, work="pay")
    with pytest.raises(psycopg.errors.UndefinedFunction):
        await client.run(pool, payload=payload, work="idempotency.nothing")
    assert seen.state == (0, None)

    answers = [await client.run(pool, payload=payload, work="pay") for _ in range(2)]
    answers.append(await client.once(pool, payload=payload, work=never))
    assert [a.outcome for a in answers] == ["acquired", "replay", "replay"]
    assert all((a.status, a.body, a.result) == (200, b"", {"share": 25}) for a in answers)
    assert (await client.run(pool, payload={}, work="pay")).status == 422
    assert seen.state == (1, "completed")


async def test_first_time(client, seen, scope):
    async def fail(tx):
        await client.pay(tx)
        raise Declined

    pool, told = await client.pool(), []
    options = {"payload": [1], "on_outcome": lambda event: told.append(event.outcome)}
    with pytest.raises(Declined):
        await client.first_time(pool, work=fail, **options)
    assert await client.first_time(pool, work=client.pay, **options) is True
    assert await client.first_time(pool, work=never, **options) is False
    with pytest.raises(MismatchError):
        await client.first_time(pool, work=never, **options | {"payload": [2]})
    seen.value("SELECT idempotency.claim(%s, 'running', NULL)", scope)
    with pytest.raises(UnfinishedError):
        await client.first_time(pool, key="running", wait=timedelta(0), work=never)
    assert told == ["acquired", "replay", "mismatch"]
    assert seen.state == (1, "completed")


@pytest.mark.parametrize("call", ["first_time", "first_time_batch", "first_time_external"])
async def test_first_time_ignores_members(client, seen, call):
    pool = await client.pool()

    async def deliver(sent, cents=995, ignore=("a~b", "/meta/sent")):
        message = {"a~b": sent, "meta": {"sent": sent, "cents": cents}}
        given = {"payload": message}
        if call == "first_time_batch":
            given = {"messages": ["k"], "payload": lambda _: message}
        return bool(await getattr(client, call)(pool, ignore=ignore, work=lambda *_: None, **given))

    assert [await deliver(sent) for sent in (1, 2)] == [True, False]
    assert seen.column("""fingerprint = idempotency.fingerprint('{"meta": {"cents": 995}}')""")
    with pytest.raises(MismatchError):
        await deliver(1, cents=1)
    with pytest.raises(InvalidArgumentError, match="JSON Pointers"):
        await deliver(1, ignore=["meta/sent"])


async def test_first_time_without_work_needs_a_transaction(client, seen):
    conn = await client.connect()
    with pytest.raises(TransactionStateError, match="pass the work"):
        await client.first_time(conn)
    with pytest.raises(TransactionStateError, match="pass the work"):
        await client.first_time_batch(conn, messages=["k"])
    async with client.within(conn.transaction()):
        assert await client.first_time(conn)
        assert await client.first_time_batch(conn, messages=["k", "l"]) == ["l"]
        assert seen.state == (0, None)
    assert seen.state == (0, "completed")


async def test_first_time_batch(client, seen):
    pool, given, told = await client.pool(), [], []

    async def work(tx, new):
        given.append(new)
        for _ in new:
            await client.pay(tx)

    async def consume(messages):
        return await client.first_time_batch(
            pool,
            messages=iter(messages),
            key=lambda message: message[0],
            payload=lambda message: message[1],
            on_outcome=lambda event: told.append(event.outcome),
            work=work,
        )

    await client.first_time(pool, key="old", payload={"n": 1}, work=client.pay)
    messages = [("z", None), ("old", '{"n": 1.0}'), (uuid.uuid4(), [2]), ("z", None), (3, {})]
    new = [messages[0], messages[2], messages[4]]
    assert await consume(messages) == new
    assert told == ["acquired", "replay", "acquired", "replay", "acquired"]
    assert await consume(messages) == await consume([]) == []
    with pytest.raises(MismatchError):
        await consume([("k", None), ("old", {"n": 2})])
    assert (given, seen.state) == ([new], (4, None))


async def test_inspect_and_purge(client, seen, scope):
    conn = await client.connect()
    assert await client.inspect(conn) is None
    await client.once(conn, operation="pay", subject=42, ttl=timedelta(days=2), work=client.pay)
    record = await client.inspect(conn)
    assert (record.scope, record.operation, record.subject) == (scope, "pay", "42")
    assert (record.state, record.status, record.body) == ("completed", 201, b"paid")
    assert record.expires_at == seen.column("expires_at")
    assert round((record.expires_at - record.created_at) / timedelta(days=1)) == 2

    await client.purge(conn)
    for key in range(5):
        await client.once(conn, key=key, ttl=timedelta(microseconds=1), work=client.pay)
    await client.until(lambda: seen.column("purge_after < now()", "4"))
    assert await client.purge(conn, batch_size=2) == 5
    assert seen.column("state") == "completed"


async def test_list_keys_forget_and_erase_scope(client, seen):
    pool = await client.pool()
    for key in "cab":
        await client.once(pool, key=key, subject=None if key == "a" else 7, work=client.pay)

    async def listed(**options):
        return "".join(record.key for record in await client.list_keys(pool, **options))

    assert [await listed(), await listed(subject=7), await listed(after_key="a", max_keys=1)] == [
        "abc",
        "bc",
        "b",
    ]
    assert [await client.forget(pool, key="a") for _ in range(2)] == [True, False]
    assert await client.erase_scope(pool) == 2
    assert (await client.once(pool, key="b", work=never)).outcome == "erased"


@pytest.mark.direct
async def test_the_package_purges_where_the_server_does_not(client, database):
    with psycopg.connect(dbname=database, autocommit=True) as own:
        own.execute((TOP / "sql/portable.sql").read_text())
        own.execute(
            """SELECT idempotency.first_time('s', n::text, ttl => '1 us')
                 FROM generate_series(1, 1500) n"""
        )
        conn = await client.connect(dbname=database)
        await client.once(conn, purge=False, work=lambda _: None)
        assert not shared_by(source_of(conn)).next_purge
        await client.once(conn, purge=True, work=never)
        await client.until(lambda: own.execute("TABLE idempotency.idempotency_keys").rowcount == 1)


def test_no_statement_can_be_answered_from_a_proxys_cache():
    statements = [it for it in gc.get_objects() if type(it) is Statement]
    assert len(statements) > 20
    assert all("pg_catalog.now()" in it.numbered for it in statements)


@pytest.mark.direct
async def test_another_client_encoding(client, seen):
    conn = await client.connect(client_encoding="LATIN1")
    for _ in range(2):
        answer = await client.once(conn, key="é", work=lambda _: Response(result="é"))
        assert answer.result == seen.column("result", "é") == "é"
