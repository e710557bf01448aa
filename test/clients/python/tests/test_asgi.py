"""What is particular to ASGI.  The HTTP suite has what all middleware shares."""

import asyncio
import re
from datetime import timedelta

import httpx
import pytest
from fastapi import BackgroundTasks, FastAPI, Request
from fastapi.responses import FileResponse, JSONResponse
from support import Client, Declined

from pg_idempotency import InvalidArgumentError, TransactionStateError
from pg_idempotency.asgi import IdempotencyMiddleware


@pytest.fixture
def client(admin, scope):
    return Client(True, scope)


async def protected(client, app, **options):
    async def caller(scope):
        return client.scope

    options = {"pool": await client.pool(), "mode": "transaction", "scope": caller} | options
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


async def test_a_handler_that_outlives_its_cancellation_cannot_write(client, seen):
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

    middleware = await protected(client, app, timeout=timedelta(milliseconds=200))
    assert (await caller_of(middleware).post("/")).json()["code"] == "try_again"
    await client.until(lambda: errors)
    assert re.search("has ended|ended the transaction|connection is closed", str(errors[0]))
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
