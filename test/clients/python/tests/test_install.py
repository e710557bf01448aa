"""install, on empty databases and on those of other releases."""

import os
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from support import HOST, TOP, done, never, until

import pg_idempotency
from pg_idempotency import Installation, NotInstalledError, UpdateRequiredError

PRELOADED = os.environ["EDITION"] == "extension"
MAY = "SELECT has_function_privilege(%s, %s::regproc, 'EXECUTE')"


def script(edition, release):
    if edition == "extension":
        return f"CREATE EXTENSION pg_idempotency VERSION '{release}'"
    return (TOP / f"sql/released/portable--{release}.sql").read_text()


@pytest.fixture
def superuser(database):
    with psycopg.connect(dbname=database, autocommit=True) as conn:
        yield conn


@pytest.fixture
def role(admin, superuser, database):
    admin.execute(f"CREATE ROLE {database} LOGIN")
    yield database
    superuser.execute(f"REASSIGN OWNED BY {database} TO postgres; DROP OWNED BY {database} CASCADE")
    admin.execute(f"DROP ROLE {database}")


@pytest.mark.direct
async def test_a_superuser_gets_the_extension(client, superuser, database, role):
    conn = await client.connect(dbname=database)
    with pytest.raises(NotInstalledError, match=r"install\(db\)"):
        await client.once(conn, work=never)
    made = await client.install(conn)
    assert made == Installation("extension", "1.2", "installed", purges=PRELOADED)

    stranger = await client.connect(dbname=database, user=role)
    found = await client.install(stranger, update=True)
    assert found == Installation("extension", "1.2", "none", purges=PRELOADED)


@pytest.mark.direct
async def test_an_owner_gets_the_portable_edition(client, admin, database, role):
    owner = await client.connect(dbname=database, user=role)
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        await client.install(owner)
    admin.execute(f"ALTER DATABASE {database} OWNER TO {role}")
    assert await client.install(owner) == Installation("portable", "1.2", "installed", False)
    assert (await client.once(owner, work=lambda _: None)).outcome == "acquired"

    found = await client.install(await client.connect(dbname=database), update=True)
    assert found == Installation("portable", "1.2", "none", False)


@pytest.mark.parametrize("edition", ["extension", "portable"])
@pytest.mark.parametrize("release", ["1.0", "1.1"])
async def test_an_older_release_is_updated_when_asked(
    client, superuser, database, role, edition, release
):
    superuser.execute(script(edition, release))
    superuser.execute(f"SELECT idempotency.grant_access('{role}', 'application')")
    superuser.execute("SELECT idempotency.first_time(%s, 'k')", [client.scope])
    conn = await client.connect(dbname=database)
    with pytest.raises(UpdateRequiredError, match=rf"has pg_idempotency {release}.*update=True"):
        await client.install(conn)
    with pytest.raises(UpdateRequiredError, match="update=True"):
        await client.list_keys(conn)

    made = await client.install(conn, update=True)
    assert (made.edition, made.version, made.action) == (edition, "1.2", "updated")
    assert (await client.once(conn, work=never)).outcome == "replay"
    assert superuser.execute(MAY, [role, "idempotency.http_begin"]).fetchone() == (True,)


@pytest.mark.direct
async def test_roles_get_their_levels_on_any_driver(
    client, driver, admin, database, role, monkeypatch
):
    monkeypatch.setenv("PGDATABASE", database)
    engine = client.engine(driver)
    with pytest.raises(NotInstalledError):
        await client.inspect(engine)
    await client.install(engine, grant={role: ["application", "support"]})
    with psycopg.connect() as conn:
        for name, allowed in (("claim", True), ("list_keys", True), ("forget", False)):
            assert conn.execute(MAY, [role, f"idempotency.{name}"]).fetchone() == (allowed,)


async def test_functions_that_lost_their_rights_are_repaired(client, superuser, database):
    superuser.execute((TOP / "sql/portable.sql").read_text())
    superuser.execute("GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA idempotency TO PUBLIC")
    conn = await client.connect(dbname=database)
    assert [(await client.install(conn)).action for _ in range(2)] == ["updated", "none"]
    assert superuser.execute(MAY, ["public", "idempotency.forget"]).fetchone() == (False,)


async def test_a_newer_release_is_accepted(client, superuser, database):
    superuser.execute((TOP / "sql/portable.sql").read_text())
    superuser.execute(
        "CREATE OR REPLACE FUNCTION idempotency.api_version() RETURNS text RETURN '1.10'"
    )
    found = await client.install(await client.connect(dbname=database), update=True)
    assert (found.version, found.action) == ("1.10", "none")


async def test_the_callers_transaction_is_joined(client, superuser, database):
    conn = await client.connect(dbname=database)
    await done(conn.execute("SELECT"))
    assert (await client.install(conn)).action == "installed"
    await done(conn.rollback())
    assert superuser.execute("SELECT to_regnamespace('idempotency')").fetchone() == (None,)


@pytest.mark.parametrize("edition", ["extension", "portable"])
def test_instances_that_start_together(admin, database, role, edition):
    admin.execute(f"ALTER DATABASE {database} OWNER TO {role}")
    login = {"host": HOST} if edition == "extension" else {"user": role}
    conns = [psycopg.connect(dbname=database, **login) for _ in range(4)]
    with ThreadPoolExecutor(4) as threads:
        actions = [found.action for found in threads.map(pg_idempotency.install, conns)]
    for conn in conns:
        conn.close()
    assert sorted(actions) == ["installed", "none", "none", "none"]


@pytest.mark.parametrize("edition", ["extension", "portable"])
@pytest.mark.parametrize("action", ["installed", "updated"])
@pytest.mark.parametrize("isolation", ["READ COMMITTED", "REPEATABLE READ"])
def test_what_was_done_during_the_wait_is_seen(admin, database, role, edition, action, isolation):
    admin.execute(f"ALTER DATABASE {database} OWNER TO {role}")
    login = {"dbname": database} | ({"host": HOST} if edition == "extension" else {"user": role})
    waits = "SELECT FROM pg_stat_activity WHERE datname = %s AND wait_event = 'advisory'"
    with (
        ThreadPoolExecutor(1) as threads,
        psycopg.connect(**login) as second,
        psycopg.connect(**login) as first,
    ):
        if action == "updated":
            first.execute(script(edition, "1.0"))
            first.commit()
        first.execute("SELECT")
        assert pg_idempotency.install(first, update=True).action == action

        # The backend now has it in its cache that there is no such function.
        second.execute(f"SET TRANSACTION ISOLATION LEVEL {isolation}")
        second.execute("SELECT to_regproc('idempotency.api_version')")
        waiting = threads.submit(pg_idempotency.install, second, update=True)
        until(lambda: admin.execute(waits, [database]).rowcount)
        first.commit()

        found = waiting.result()
        assert (found.edition, found.version, found.action) == (edition, "1.2", "none")
        assert second.execute("SELECT idempotency.api_version()").fetchone() == ("1.2",)


async def test_a_teams_own_functions_are_not_taken_for_a_release(client, superuser, database):
    superuser.execute(
        """CREATE SCHEMA idempotency;
           CREATE FUNCTION idempotency.claim(key text) RETURNS boolean RETURN true"""
    )
    with pytest.raises(psycopg.Error, match="not safe to install into"):
        await client.install(await client.connect(dbname=database))


async def test_no_function_that_is_found_is_run(client, superuser, database):
    superuser.execute(
        """CREATE SCHEMA idempotency;
           CREATE FUNCTION idempotency._request() RETURNS boolean RETURN true;
           CREATE FUNCTION idempotency.api_version() RETURNS text LANGUAGE plpgsql
               AS $$ BEGIN RAISE '1.2'; END $$"""
    )
    assert (await client.install(await client.connect(dbname=database))).action == "none"
