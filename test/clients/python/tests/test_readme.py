"""Runs the README's examples, as they are written."""

import os
import subprocess
import sys
from types import SimpleNamespace

import psycopg
import psycopg_pool
import pytest
from sqlalchemy import create_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column
from support import HOST, TOP

import pg_idempotency


def example(*command):
    return subprocess.check_output([TOP / command[0], *command[1:]], text=True)


@pytest.fixture
def shop(database, monkeypatch):
    monkeypatch.setenv("PGDATABASE", database)
    with psycopg.connect(autocommit=True) as conn:
        conn.execute("CREATE TABLE payments (id serial, cents int)")
        yield SimpleNamespace(conn=conn, paid=lambda: conn.execute("TABLE payments").rowcount)


@pytest.mark.direct
def test_django(tmp_path, admin, database):
    def manage(*arguments):
        done = subprocess.run(
            [sys.executable, "-m", "django", *arguments],
            cwd=tmp_path,
            env=os.environ | {"DJANGO_SETTINGS_MODULE": "settings"},
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout + done.stderr

    tests = example("test/tools/doc-block", "client/python/README.md", "class PaymentTests")
    files = {
        "settings.py": f"""
            SECRET_KEY = "test"
            ROOT_URLCONF = "urls"
            DEFAULT_AUTO_FIELD = "django.db.models.AutoField"
            INSTALLED_APPS = ["shop", "pg_idempotency.django"] + [
                "django.contrib." + name for name in ("auth", "contenttypes", "sessions")]
            MIDDLEWARE = ["django.contrib.sessions.middleware.SessionMiddleware",
                "django.middleware.csrf.CsrfViewMiddleware",
                "django.contrib.auth.middleware.AuthenticationMiddleware"]
            DATABASES = dict(default=dict(ENGINE="django.db.backends.postgresql",
                NAME="{database}", USER="{database}"))""".replace("\n" + " " * 12, "\n"),
        "urls.py": "from django.urls import path; from shop.views import pay\n"
        "urlpatterns = [path('pay', pay)]",
        "shop/__init__.py": "",
        "shop/models.py": "from django.db import models\n"
        "class Payment(models.Model): cents = models.IntegerField()",
        "shop/views.py": example("test/tools/doc-block", "client/python/README.md", "@login_req"),
        # The same user and key again: a replay from the first, if the keys were left.
        "shop/tests.py": f"{tests}    reset_sequences = True\nclass Again(PaymentTests): pass\n",
    }
    (tmp_path / "shop").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    admin.execute(f"CREATE ROLE {database} LOGIN CREATEDB")
    admin.execute(f"ALTER DATABASE {database} OWNER TO {database}")

    manage("makemigrations", "shop")
    (tmp_path / "shop/migrations/0002_keys.py").write_text(
        example("test/tools/doc-block", "client/python/README.md", "[Install()]")
    )
    assert "shop.0002_keys... OK" in manage("migrate")
    assert "Ran 2 tests" in manage("test")
    assert manage("purge_idempotency_keys") == "Expired keys deleted: 0\n"


def test_fastapi(shop):
    from starlette.authentication import AuthCredentials, SimpleUser
    from starlette.middleware.authentication import AuthenticationMiddleware
    from starlette.testclient import TestClient

    class Everyone:
        async def authenticate(self, connection):
            return AuthCredentials(), SimpleUser("ada")

    module = {}
    exec(example("test/tools/doc-block", "client/python/README.md", "app = FastAPI"), module)
    module["app"].add_middleware(AuthenticationMiddleware, backend=Everyone())
    with TestClient(module["app"], headers={"Idempotency-Key": "a1"}) as client:
        first, second = (client.post("/payments?cents=995") for _ in range(2))
    assert (first.status_code, first.json()) == (second.status_code, second.json())
    assert (second.status_code, second.headers["idempotent-replayed"]) == (201, "true")
    assert shop.paid() == 1


def test_the_calls(shop, capsys):
    module = {}
    exec(example("test/tools/doc-block", "client/python/README.md", "def pay(tx)"), module)
    assert f"```text\n{capsys.readouterr().out}```" in (TOP / "client/python/README.md").read_text()
    assert shop.paid() == 1

    class Base(DeclarativeBase):
        pass

    class Payment(Base):
        __tablename__ = "payments"
        id: Mapped[int] = mapped_column(primary_key=True)
        cents: Mapped[int]

    module |= {"Payment": Payment, "engine": create_engine("postgresql+psycopg://")}
    exec(example("test/tools/doc-block", "client/python/README.md", "def add_payment"), module)
    module["engine"].dispose()
    assert (module["answer"].result, shop.paid()) == ({"id": 2}, 2)


def test_work_outside_the_database(shop):
    pg_idempotency.install(shop.conn)
    derive = "SELECT idempotency.derive_key('shop', 'charged')::text"
    charges = {shop.conn.execute(derive).fetchone()[0]: "earlier"}
    gateway = SimpleNamespace(
        charge=lambda cents, idempotency_key: charges.setdefault(idempotency_key, cents),
        find=charges.get,
    )
    for key in ("charged", "not charged"):
        claim = "SELECT idempotency.claim('shop', %s, NULL, 'charge', lease => '1 us')"
        shop.conn.execute(claim, [key])

    with psycopg_pool.ConnectionPool(kwargs={"host": HOST}, open=True) as pool:
        code = example("test/tools/doc-block", "client/python/README.md", "def settle")
        exec(code, {"pool": pool, "gateway": gateway})
    records = "SELECT key, state, result FROM idempotency.idempotency_keys ORDER BY key"
    assert shop.conn.execute(records).fetchall() == [
        ("charged", "completed", "earlier"),
        ("not charged", "released", None),
        ("order-2", "completed", 995),
    ]
