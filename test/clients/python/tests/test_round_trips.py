"""How often a request waits for the server, with and without protection, counted on the wire."""

from typing import Annotated

import httpx
import pytest
from fastapi import Depends, FastAPI
from support import Payment, done

from pg_idempotency.fastapi import IdempotentRoute, idempotent

pytestmark = pytest.mark.direct


async def count(client, relay, db, get_db, pay, status):
    """Returns the round trips of an unprotected request, a new key and its replay."""
    app = FastAPI()
    app.router.route_class = IdempotentRoute

    if client.is_async:

        async def endpoint(tx: Annotated[object, Depends(get_db)]):
            await done(pay(tx))
    else:

        def endpoint(tx: Annotated[object, Depends(get_db)]):
            pay(tx)

    protect = idempotent(db, mode="transaction", scope=lambda: client.scope, purge=False)
    app.post("/protected", status_code=status)(protect(endpoint))
    app.post("/bare", status_code=status)(endpoint)
    caller = httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://test")

    async def post(path, key):
        before = relay.round_trips
        assert (await caller.post(path, headers={"Idempotency-Key": key})).status_code == status
        return relay.round_trips - before

    # The drivers first connect, and prepare their statements.
    for key in range(8):
        await post("/bare", "")
        await post("/protected", str(key))
    return await post("/bare", ""), await post("/protected", "k"), await post("/protected", "k")


@pytest.mark.parametrize(("status", "level"), [(201, None), (303, None), (201, "AUTOCOMMIT")])
async def test_sqlalchemy(client, driver, relay, seen, status, level):
    engine = client.engine(driver, host=relay.host, isolation_level=level)

    async def get_async_db():
        async with client.session(engine) as session:
            yield session
            await session.commit()

    def get_db():
        with client.session(engine) as session:
            yield session
            session.commit()

    def pay(session):
        session.add(Payment(scope=client.scope))

    get = get_async_db if client.is_async else get_db
    expected = {"psycopg": (3, 2), "psycopg2": (5, 3), "asyncpg": (6, 4)}[engine.driver]
    assert await count(client, relay, engine, get, pay, status) == (1 if level else 3, *expected)
    assert seen.state == (18, "completed")


@pytest.mark.parametrize("client", ["async"], indirect=True)
@pytest.mark.parametrize(("autocommit", "expected"), [(True, (1, 3, 2)), (False, (3, 3, 2))])
async def test_a_pool_of_psycopg(client, relay, seen, autocommit, expected):
    pool = await client.pool(size=1, autocommit=autocommit, host=relay.host)

    async def get_db():
        async with pool.connection() as conn:
            yield conn

    assert await count(client, relay, pool, get_db, client.pay, 201) == expected
    assert seen.state == (18, "completed")
