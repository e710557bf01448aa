"""The tests run against the server of libpq's variables, through $POOLER if that is set."""

import asyncio
import inspect
import os
import tempfile
import threading
import uuid

import psycopg
import pytest
from support import Client, Observer, Relay

OLDEST = "OLDEST" in os.environ


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    test = pyfuncitem.obj
    if not inspect.iscoroutinefunction(test):
        return None

    async def run():
        try:
            await test(**{n: pyfuncitem.funcargs[n] for n in inspect.signature(test).parameters})
        finally:
            if client := pyfuncitem.funcargs.get("client"):
                await client.close()

    asyncio.run(run())
    return True


@pytest.fixture(scope="session")
def admin():
    with psycopg.connect(autocommit=True) as conn:
        conn.execute(
            """DROP SCHEMA public CASCADE;
               CREATE SCHEMA public;
               CREATE TABLE payments (id serial PRIMARY KEY, scope text NOT NULL,
                   receipt text UNIQUE DEFERRABLE INITIALLY DEFERRED);
               CREATE FUNCTION pay(request jsonb) RETURNS jsonb LANGUAGE sql AS $$
                   INSERT INTO payments (scope) VALUES (request ->> 'scope')
                   RETURNING jsonb_build_object('share', 100 / (request -> 'among')::int) $$;
               CREATE FUNCTION charge(text) RETURNS void LANGUAGE sql AS $$
                   INSERT INTO payments (scope) VALUES ($1) $$;
               CREATE FUNCTION "Charge again"(text) RETURNS void LANGUAGE sql AS $$
                   SELECT charge($1) $$;
               CREATE FUNCTION balance() RETURNS bigint STABLE LANGUAGE sql AS $$
                   SELECT count(*) FROM payments $$;
               CREATE FUNCTION verify(text) RETURNS bool IMMUTABLE RETURN true;
               CREATE FUNCTION whoami() RETURNS text RETURN 'a reader, though VOLATILE';
               CREATE SCHEMA IF NOT EXISTS tenant;
               CREATE FUNCTION tenant.bill(text) RETURNS void RETURN charge($1);
               CREATE FUNCTION die() RETURNS trigger LANGUAGE plpgsql AS $$
                   BEGIN PERFORM pg_terminate_backend(pg_backend_pid()), pg_sleep(60); END $$;
               CREATE CONSTRAINT TRIGGER die AFTER INSERT ON payments INITIALLY DEFERRED
                   FOR EACH ROW WHEN (NEW.receipt = 'fatal') EXECUTE FUNCTION die()"""
        )
        yield conn


@pytest.fixture
def scope():
    return str(uuid.uuid4())


@pytest.fixture
def seen(admin, scope):
    return Observer(admin, scope)


@pytest.fixture(params=["blocking", "async"])
def client(request, admin, scope):
    return Client(request.param == "async", scope)


@pytest.fixture(params=["psycopg", "other"])
def driver(request):
    """SQLAlchemy's."""
    return request.param


@pytest.fixture
def relay():
    with tempfile.TemporaryDirectory() as folder, Relay(folder) as relay:
        threading.Thread(target=relay.serve_forever, args=[0.01]).start()
        yield relay
        relay.shutdown()


@pytest.fixture
def database(admin):
    """The name of an empty database."""
    name = f"test_{uuid.uuid4().hex}"
    admin.execute(f"CREATE DATABASE {name}")
    yield name
    admin.execute(f"DROP DATABASE {name} WITH (FORCE)")


def pytest_collection_modifyitems(items):
    """Tests marked `direct` are about a connection's own session, which a pooler hides.

    Only the oldest Python has asyncpg and Celery, so those tests run there.
    """

    def runs_here(item):
        given = item.callspec.params if hasattr(item, "callspec") else {}
        if (given.get("client"), given.get("driver")) == ("async", "other"):
            return OLDEST
        if item.get_closest_marker("oldest"):
            return OLDEST
        return not (OLDEST and item.get_closest_marker("current"))

    items[:] = filter(runs_here, items)
    if "POOLER" in os.environ:
        items[:] = [item for item in items if not item.get_closest_marker("direct")]


def pytest_configure(config):
    config.addinivalue_line("markers", "direct: not behind a pooler")
    config.addinivalue_line("markers", "oldest: with the packages of oldest.txt")
    config.addinivalue_line("markers", "current: with the packages of current.txt")
