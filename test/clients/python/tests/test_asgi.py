"""What is particular to ASGI.  The HTTP suite has what all middleware shares."""

import asyncio
import gzip
import re
import zlib
from datetime import timedelta

import httpx
import psycopg
import pytest
from fastapi import BackgroundTasks, Depends, FastAPI, Request
from fastapi.responses import FileResponse, JSONResponse, RedirectResponse
from support import Client, Declined, Payment, never

from pg_idempotency import InvalidArgumentError, LeaseLostError, TransactionStateError
from pg_idempotency._http.messages import decode_body
from pg_idempotency.asgi import IdempotencyMiddleware


@pytest.fixture
def client(admin, scope):
    return Client(True, scope)


async def protected(client, app, **options):
    async def caller(scope):
        return client.scope

    options = {
        "pool": await client.pool(),
        "mode": "transaction",
        "scope": caller,
        "purge": False,
    } | options
    return IdempotencyMiddleware(app, **options)


def caller_of(app, **options):
    transport = httpx.ASGITransport(app, **options)
    return httpx.AsyncClient(
        transport=transport, base_url="http://test", headers={"Idempotency-Key": "k"}
    )


@pytest.mark.parametrize("commits", [True, False])
async def test_background_tasks_run_only_after_a_commit(client, seen, commits):
    app, ran = FastAPI(), []

    @app.post("/")
    async def pay(request: Request, tasks: BackgroundTasks):
        async def afterwards():
            ran.append(seen.state)
            with pytest.raises(TransactionStateError):
                await client.pay(request.state.idempotency.tx)

        await client.pay(request.state.idempotency.tx, None if commits else "fatal")
        tasks.add_task(afterwards)

    caller = caller_of(await protected(client, app, wait=timedelta(minutes=1)))
    assert [(await caller.post("/")).status_code for _ in range(2)] == [200 if commits else 503] * 2
    assert ran == [(1, "completed")] * commits


async def test_an_error_that_the_application_has_answered_is_still_raised(client, seen):
    app = FastAPI()

    @app.post("/")
    async def pay(request: Request):
        await client.pay(request.state.idempotency.tx)
        raise Declined

    with pytest.raises(Declined):
        await caller_of(await protected(client, app)).post("/")
    assert seen.state == (0, None)


async def test_a_request_that_the_server_cancels_is_finished(client, seen):
    app, started, go_on = FastAPI(), asyncio.Event(), asyncio.Event()

    @app.post("/")
    async def pay(request: Request):
        started.set()
        await go_on.wait()
        await client.pay(request.state.idempotency.tx)

    request = asyncio.create_task(caller_of(await protected(client, app)).post("/"))
    await started.wait()
    request.cancel()
    await asyncio.wait([request])
    go_on.set()
    await client.until(lambda: seen.state == (1, "completed"))


async def test_a_handler_that_outlives_its_cancellation_cannot_write(client, seen, caplog):
    app, errors = FastAPI(), []

    @app.post("/")
    async def pay(request: Request):
        try:
            await asyncio.sleep(60)
        except asyncio.CancelledError:
            try:
                await client.pay(request.state.idempotency.tx)
            except Exception as error:
                errors.append(error)

    middleware = await protected(client, app, timeout=timedelta(seconds=1))
    assert (await caller_of(middleware).post("/")).json()["code"] == "try_again"
    await client.until(lambda: errors)
    assert "outlived its timeout" in caplog.text
    assert "lost" not in caplog.text
    assert re.search("timeout|has ended|ended the transaction|connection is closed", str(errors[0]))
    assert seen.state == (0, None)


async def test_paths_and_subject(client, seen):
    app = FastAPI()

    @app.post("/{path:path}")
    def is_protected(request: Request):
        return request.state.idempotency is not None

    middleware = await protected(client, app, paths=["/orders/*/refunds"], subject=lambda _: 7)
    caller = caller_of(middleware, root_path="/api")
    assert (await caller.post("/api/orders/1")).json() is False
    assert (await caller.post("/api/orders/a%2Fb/refunds")).json() is True
    assert seen.column("subject") == "7"
    sent = "fingerprint = idempotency.fingerprint_request('', NULL, '/api/orders/a%%2Fb/refunds')"
    assert seen.column(sent)


async def test_a_file_is_stored_though_the_server_could_send_it_by_its_path(client, seen):
    async def server(scope, receive, send):
        await middleware(scope | {"extensions": {"http.response.pathsend": {}}}, receive, send)

    middleware = await protected(client, FileResponse(__file__))
    first, second = [await caller_of(server).post("/") for _ in range(2)]
    assert first.content == second.content == seen.column("body") != b""


async def test_misuse(client):
    app = JSONResponse({})
    with pytest.raises(InvalidArgumentError, match="pool must be"):
        await protected(client, app, pool=await client.connect())
    for paths in ("/payments", ["/orders/{id}"]):
        with pytest.raises(InvalidArgumentError, match="paths must be"):
            await protected(client, app, paths=paths)


async def test_requests_that_share_the_servers_state_keep_their_own_keys(client):
    app, shared, arrived = FastAPI(), {}, []

    @app.post("/")
    async def pay(request: Request):
        arrived.append(request)
        await client.until(lambda: len(arrived) == 2)
        request.state.note = "for the middleware outside"
        return request.state.idempotency.key

    async def server(scope, receive, send):
        await middleware(scope | {"state": shared}, receive, send)

    middleware = await protected(client, app)
    sent = [caller_of(server).post("/", headers={"Idempotency-Key": key}) for key in "ab"]
    assert [response.json() for response in await asyncio.gather(*sent)] == ["a", "b"]
    assert shared == {"note": "for the middleware outside"}


async def test_a_session_that_commits_after_its_response_commits_with_the_key(client, seen):
    app, engine, afterwards = FastAPI(), client.engine("psycopg"), []

    async def get_db():
        async with client.session(engine) as session:
            yield session
            await session.commit()

    @app.post("/")
    async def pay(request: Request, tasks: BackgroundTasks, db=Depends(get_db)):  # noqa: B008
        db.add(Payment(scope=client.scope))
        tasks.add_task(lambda: afterwards.append(seen.state))
        return JSONResponse({}, int(request.headers["Idempotency-Key"]))

    caller = caller_of(await protected(client, app, pool=engine))
    for status in (500, 402, 201, 201):
        response = await caller.post("/", headers={"Idempotency-Key": str(status)})
        assert response.status_code == status
    assert (seen.payments, afterwards) == (1, [(1, None)])


async def test_background_tasks_run_though_the_caller_has_gone(client, seen):
    app, ran = FastAPI(), []

    @app.post("/")
    async def pay(tasks: BackgroundTasks):
        tasks.add_task(lambda: ran.append(seen.state))

    async def server(scope, receive, send):
        async def gone(message):
            await send(message)
            raise ConnectionResetError

        await middleware(scope, receive, gone)

    middleware = await protected(client, app)
    await caller_of(server).post("/")
    assert ran == [(0, "completed")]


async def test_only_the_routers_redirect_frees_the_key(client, seen):
    app, inner = FastAPI(), FastAPI()
    for it in (app, inner):
        it.post("/pay")(lambda: RedirectResponse("/done"))
    app.mount("/inner", inner)
    caller = caller_of(await protected(client, app))
    for path, state in (("/pay/", None), ("/inner/pay/", None), ("/pay", "completed")):
        assert (await caller.post(path)).status_code == 307
        assert seen.state == (0, state)


def test_each_gzip_member_is_inflated_from_a_small_piece(monkeypatch):
    """zlib copies the rest of its input after each member, which took quadratic time."""
    fed, make = [], zlib.decompressobj

    class Counting:
        def __init__(self, bits):
            self.inflater = make(bits)

        def __getattr__(self, name):
            return getattr(self.inflater, name)

        def decompress(self, piece):
            fed.append(len(piece))
            return self.inflater.decompress(piece)

    monkeypatch.setattr(zlib, "decompressobj", Counting)
    body = gzip.compress(b"{") + gzip.compress(b"") * 5000 + gzip.compress(b"}")
    assert decode_body(body, "application/json", "gzip", 2**20) == (b"{}", "application/json")
    assert max(fed) <= 1024


async def test_a_connection_that_commits_after_its_response_commits_with_the_key(client, seen):
    app, pool = FastAPI(), await client.pool(size=1)

    async def get_conn():
        async with pool.connection() as conn:
            yield conn

    @app.post("/")
    async def pay(conn=Depends(get_conn)):  # noqa: B008
        await client.pay(conn)

    assert (await caller_of(await protected(client, app, pool=pool)).post("/")).status_code == 200
    assert seen.state == (1, "completed")


@pytest.mark.direct
async def test_a_claim_whose_reply_the_timeout_cuts_off_is_released(client, seen):
    """The claim commits, and then waits for a standby.  No later connection does."""
    pool = await client.pool(size=1)
    async with pool.connection() as conn:
        await conn.execute("SET synchronous_commit = on")
    options = {"pool": pool, "mode": "external", "timeout": timedelta(seconds=5)}
    sent = asyncio.create_task(caller_of(await protected(client, never, **options)).post("/"))
    waiting = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'SyncRep'"
    await client.until(lambda: seen.value(waiting) or sent.done())
    assert not sent.done()
    assert (await sent).json()["code"] == "try_again"
    await client.until(lambda: not seen.value(waiting) and seen.state == (0, None))


@pytest.mark.parametrize("pause", [0, 0.05], ids=["fast client", "fast server"])
async def test_a_lost_lease_is_not_logged(client, seen, caplog, monkeypatch, pause):
    # After a pause, the error arrives while the pipeline is still being filled.
    async def execute(*args, **kwargs):
        await asyncio.sleep(pause)
        return await psycopg.AsyncCursor.execute(*args, **kwargs)

    monkeypatch.setattr(psycopg.AsyncRawCursor, "execute", execute)

    async def app(scope, receive, send):
        take = "UPDATE idempotency.idempotency_keys SET token = gen_random_uuid() WHERE scope = %s"
        seen.conn.execute(take, [client.scope])
        await scope["state"]["idempotency"].begin()

    with pytest.raises(LeaseLostError):
        await caller_of(await protected(client, app, mode="external")).post("/")
    assert (caplog.messages, seen.state) == ([], (0, "processing"))
