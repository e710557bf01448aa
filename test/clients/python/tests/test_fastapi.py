"""What is particular to FastAPI.  The HTTP suite has what all integrations share."""

import asyncio
import contextlib
import inspect
import os
from datetime import timedelta
from pathlib import Path
from typing import Annotated

import httpx
import pytest
from fastapi import APIRouter, BackgroundTasks, Depends, FastAPI, Header, HTTPException, Security
from fastapi.responses import Response
from fastapi.security import SecurityScopes
from pydantic import BaseModel
from sqlalchemy import event, text
from support import Client, Declined, Payment, blocking, done

from pg_idempotency import InvalidArgumentError, current_idempotency
from pg_idempotency.fastapi import IdempotentRoute, idempotent


class Order(BaseModel):
    cents: int


def caller_of(app):
    transport = httpx.ASGITransport(app)
    return httpx.AsyncClient(
        transport=transport, base_url="http://test", headers={"Idempotency-Key": "k"}
    )


class Shop:
    """A service whose authentication reads through the session that its endpoint writes with."""

    def __init__(self, client, driver, seen, mode="transaction"):
        engine = client.engine(driver, size=2)
        self.tasks, self.commits = [], []
        as_usual = (lambda it: it) if client.is_async else blocking

        def open_session():
            session = client.session(engine)
            listened = getattr(session, "sync_session", session)
            event.listen(listened, "after_commit", lambda _: self.commits.append(seen.payments))
            return session

        async def get_async_db():
            async with open_session() as session:
                yield session
                await session.commit()

        def get_db():
            with open_session() as session:
                yield session
                session.commit()

        Db = Annotated[object, Depends(get_async_db if client.is_async else get_db)]
        Step = Annotated[str, Header()]

        async def user(db: Db, step: Step = ""):
            await done(db.execute(text("SELECT 1")))
            if step.startswith("write early"):
                db.add(Payment(scope=client.scope))
                await done(db.flush())
            return client.scope

        def allowed(step: Step = ""):
            if step == "revoked":
                raise HTTPException(403)

        async def pay(
            order: Order,
            db: Db,
            tasks: BackgroundTasks,
            _: Annotated[None, Depends(allowed)],
            step: Step = "",
        ):
            if mode == "external":
                await done(current_idempotency().begin())
            db.add(Payment(scope=client.scope))
            tasks.add_task(lambda: self.tasks.append(seen.state))
            if "commit" in step:
                await done(db.commit())
            if "raise" in step:
                raise Declined
            if "402" in step:
                raise HTTPException(402)
            return order

        def plain(function):
            """FastAPI looks through a wrapper for a coroutine function."""
            wrapper = as_usual(function)
            if wrapper is not function:
                wrapper.__signature__ = inspect.signature(function)
                del wrapper.__wrapped__
            return wrapper

        router = APIRouter(route_class=IdempotentRoute)
        protect = idempotent(engine, mode=mode, scope=Depends(plain(user)), purge=False)
        router.post("/pay", status_code=201)(protect(plain(pay)))
        self.app = FastAPI()
        self.app.include_router(router)

    def post(self, step="", key="k", cents=995):
        headers = {"Step": step, "Idempotency-Key": key}
        return caller_of(self.app).post("/pay", json={"cents": cents}, headers=headers)


either_mode = pytest.mark.parametrize("mode", ["transaction", "external"])


@either_mode
async def test_the_endpoints_session_commits_with_the_key(client, driver, seen, mode):
    shop = Shop(client, driver, seen, mode)
    assert (await shop.post(cents="many")).status_code == 422
    first, second = await shop.post(), await shop.post()
    assert (first.status_code, first.json()) == (second.status_code, second.json())
    assert (second.status_code, second.headers["idempotent-replayed"]) == (201, "true")
    assert (seen.state, shop.tasks, shop.commits) == ((1, "completed"), [(1, "completed")], [1])
    assert (await shop.post("revoked")).status_code == 403


async def test_a_write_before_a_500_is_made_once(client, driver, seen):
    shop = Shop(client, driver, seen)
    with pytest.raises(Declined):
        await shop.post("commit, and raise")
    assert (await shop.post("commit")).status_code == 201
    assert seen.state == (1, "completed")


@either_mode
async def test_nothing_follows_from_writes_that_are_rolled_back(client, driver, seen, mode):
    shop = Shop(client, driver, seen, mode)
    assert [(await shop.post("commit, and 402")).status_code for _ in range(2)] == [402] * 2
    assert (seen.state, shop.tasks, shop.commits) == ((0, "failed"), [], [])


async def test_what_a_dependency_has_not_committed_goes_with_the_endpoints_writes(
    client, driver, seen
):
    shop = Shop(client, driver, seen)
    assert (await shop.post("write early, and 402")).status_code == 402
    assert seen.state == (0, None)
    assert [(await shop.post("write early")).status_code for _ in range(2)] == [201] * 2
    assert seen.state == (2, "completed")


@either_mode
async def test_more_requests_than_connections(client, driver, seen, mode):
    shop = Shop(client, driver, seen, mode)
    responses = await asyncio.gather(*(shop.post(key=str(key)) for key in range(15)))
    assert ({it.status_code for it in responses}, seen.payments) == ({201}, 15)


@pytest.mark.parametrize("client", ["async"], indirect=True)
async def test_a_dependency_that_lends_psycopgs_connection_in_a_block(client, seen):
    app, pool = FastAPI(), await client.pool(size=1)
    app.router.route_class = IdempotentRoute

    async def get_conn():
        async with pool.connection() as conn, conn.transaction():
            await conn.execute("SELECT 1")
            yield conn

    @app.post("/")
    @idempotent(pool, mode="transaction", scope=lambda: client.scope, purge=False)
    async def pay(conn: Annotated[object, Depends(get_conn)], fail: Annotated[bool, Header()]):
        await client.pay(conn)
        if fail:
            raise Declined

    for fail in "100":
        with contextlib.suppress(Declined):
            assert (await caller_of(app).post("/", headers={"Fail": fail})).status_code == 200
    assert seen.state == (1, "completed")
    parameters = app.openapi()["paths"]["/"]["post"]["parameters"]
    assert {it["name"] for it in parameters} == {"fail", "Idempotency-Key"}


@pytest.mark.parametrize("client", ["async"], indirect=True)
async def test_a_route_is_never_left_unprotected_in_silence(client):
    app = FastAPI()
    protect = idempotent(await client.pool(), mode="transaction", scope=lambda: "shop")
    app.post("/usual")(protect(lambda: None))
    with pytest.raises(InvalidArgumentError, match="route_class"):
        await caller_of(app).post("/usual")
    app.router.route_class = IdempotentRoute
    with pytest.raises(TypeError, match="below"):
        protect(app.post("/above")(lambda: None))


def route_to(client, engine, work):
    """A caller of an endpoint that gives `work` the key's transaction."""
    app = FastAPI()
    app.router.route_class = IdempotentRoute

    async def async_endpoint():
        return await work(current_idempotency().tx)

    def endpoint():
        return blocking(work)(current_idempotency().tx)

    protect = idempotent(engine, mode="transaction", scope=lambda: client.scope, purge=False)
    app.post("/")(protect(async_endpoint if client.is_async else endpoint))
    return caller_of(app)


@pytest.mark.direct
@pytest.mark.parametrize("ending", ["COMMIT", "ROLLBACK"])
async def test_a_swapped_transaction_is_not_committed(client, driver, seen, caplog, ending):
    engine, connections = client.engine(driver), []
    plain = getattr(engine, "sync_engine", engine)
    event.listen(plain, "connect", lambda _, record: connections.append(record.driver_connection))

    async def work(session):
        [raw] = connections
        await done(
            (raw.cursor() if engine.driver == "psycopg2" else raw).execute(f"{ending}; BEGIN")
        )
        session.add(Payment(scope=client.scope))

    assert (await route_to(client, engine, work).post("/")).status_code == 500
    assert "ended the transaction" in caplog.text
    assert seen.payments == 0


async def test_text_stays_text_and_a_refused_commit_logs_no_payload(client, driver, seen, scope):
    secret, receipts = b"secret-4444", [scope, scope]
    odd = "'; COMMIT; -- %s %(body)s $1 {x} (,) \\"
    body = secret + odd.encode() + bytes(range(256))

    async def work(session):
        session.add_all(Payment(scope=scope, receipt=receipt) for receipt in receipts)
        return Response(body, headers={"Note": f'"{odd}"'})

    caller = route_to(client, client.engine(driver), work)
    caller.headers["Idempotency-Key"] = '"\'; %s $1"'
    assert (await caller.post("/", content=body)).status_code == 500
    receipts.pop()
    for replayed in (None, "true"):
        response = await caller.post("/", content=body)
        assert (response.content, response.headers["Note"]) == (body, f'"{odd}"')
        assert response.headers.get("Idempotent-Replayed") == replayed
    assert seen.payments == 1
    log = Path(os.environ["PGDATA"], "server.log").read_bytes()
    assert secret not in log
    assert secret.hex().encode() not in log


@pytest.mark.parametrize("client", ["async"], indirect=True)
async def test_security_keeps_its_scopes_and_annotations_may_be_text(client, seen):
    app = FastAPI()
    app.router.route_class = IdempotentRoute

    def caller(needed: SecurityScopes):
        assert needed.scopes == ["pay"]
        return client.scope

    scope = Security(caller, scopes=["pay"])

    @app.post("/")
    @idempotent(
        await client.pool(), mode="transaction", scope=scope, subject=lambda: 7, purge=False
    )
    async def pay(order: "Order"):
        return order.cents

    assert (await caller_of(app).post("/", json={"cents": 995})).json() == 995
    assert seen.column("subject") == "7"


@either_mode
async def test_the_timeout_covers_the_claim(client, driver, admin, seen, mode):
    app, long = FastAPI(), {"wait": timedelta(minutes=9), "timeout": timedelta(seconds=1)}
    app.router.route_class = IdempotentRoute
    protect = idempotent(
        client.engine(driver), mode=mode, scope=lambda: client.scope, purge=False, **long
    )
    app.post("/")(protect(lambda: pytest.fail("the endpoint ran")))
    with admin.transaction(force_rollback=True):
        admin.execute("SELECT idempotency.claim(%s, 'k', NULL)", [client.scope])
        assert (await caller_of(app).post("/")).json()["code"] == "try_again"
    busy = """SELECT count(*) FROM pg_stat_activity
        WHERE state = 'active' AND query ~ 'http_begin' AND pid <> pg_backend_pid()"""
    await Client(True, None).until(lambda: not seen.value(busy) and seen.state == (0, None))
