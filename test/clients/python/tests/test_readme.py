"""Runs the README's examples, as they are written."""

import os
import subprocess
import sys
from types import SimpleNamespace

import psycopg
import pytest
from pydantic import BaseModel
from sqlalchemy import create_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column
from starlette.testclient import TestClient
from support import TOP

KEY = {"Idempotency-Key": "a1"}


class Base(DeclarativeBase):
    pass


class Payment(Base):
    __tablename__ = "payments"
    id: Mapped[int] = mapped_column(primary_key=True)
    cents: Mapped[int]


class AuditEvent(Base):
    __tablename__ = "events"
    name: Mapped[str] = mapped_column(primary_key=True)


class Order(BaseModel):
    cents: int


def example(*command):
    return subprocess.check_output([TOP / command[0], *command[1:]], text=True)


@pytest.fixture(scope="module")
def role(admin):
    admin.execute("CREATE ROLE shop LOGIN")


@pytest.fixture
def shop(role, database, monkeypatch):
    """The application's module, and its database after the README's first step."""
    monkeypatch.setenv("PGDATABASE", database)
    monkeypatch.setenv("OWNER_DATABASE_URL", "postgresql+psycopg2://")
    monkeypatch.setenv("DATABASE_URL", "postgresql+psycopg://shop@")
    installing = {}
    exec(
        example("test/tools/doc-block", "client/python/README.md", "OWNER_DATABASE_URL"), installing
    )
    Base.metadata.create_all(installing["owner"])
    installing["owner"].dispose()

    with psycopg.connect(autocommit=True) as conn:
        conn.execute("GRANT ALL ON payments, payments_id_seq, events TO shop")
        monkeypatch.setenv("PGUSER", "shop")
        module = SimpleNamespace(Order=Order, Payment=Payment, User=object, conn=conn)
        module.current_user = lambda: SimpleNamespace(id=7)
        module.paid = lambda: conn.execute("TABLE payments").rowcount
        monkeypatch.setitem(sys.modules, "shop", module)
        yield module


def assert_replayed(send):
    first, second = send(), send()
    assert (first.status_code, first.text) == (second.status_code, second.text)
    assert (second.status_code, second.headers["idempotent-replayed"]) == (201, "true")


@pytest.mark.direct
def test_django(tmp_path, admin, role, database):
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
        example("test/tools/doc-block", "client/python/README.md", "Install(grant")
    )
    assert "shop.0002_keys... OK" in manage("migrate")
    assert "Ran 2 tests" in manage("test")
    assert manage("purge_idempotency_keys") == "Expired keys deleted: 0\n"


def test_fastapi_and_its_tasks(shop):
    class Gateway(dict):
        async def charge(self, cents, idempotency_key):
            if cents != 1:
                self[idempotency_key] = SimpleNamespace(id=f"ch_{cents}", cents=cents)
            if cents < 3:
                await module["audit"](f"timeout {cents}")
                raise TimeoutError
            return self[idempotency_key].id

        async def find(self, key):
            return self.get(key)

    module = {"gateway": Gateway(), "AuditEvent": AuditEvent}
    exec(example("test/tools/doc-block", "client/python/README.md", "app = FastAPI"), module)
    exec(example("test/tools/doc-block", "client/python/README.md", "async def charge"), module)
    exec(example("test/tools/doc-block", "client/python/README.md", "async def settle"), module)
    exec(example("test/tools/doc-block", "client/python/README.md", "async def audit"), module)
    shop.conn.execute("SELECT idempotency.grant_access('shop', 'reconciler')")

    with TestClient(module["app"], raise_server_exceptions=False) as client:

        def charge(cents):
            headers = {"Idempotency-Key": f"charge-{cents}"}
            return client.post("/charges", json={"cents": cents}, headers=headers)

        assert_replayed(lambda: client.post("/payments", json={"cents": 995}, headers=KEY))
        assert_replayed(lambda: charge(995))
        assert shop.paid() == 2

        assert [charge(cents).status_code for cents in (1, 2, 2)] == [500, 500, 409]
        shop.conn.execute(
            "UPDATE idempotency.idempotency_keys SET lease_until = now() WHERE state = 'processing'"
        )
        settled = client.portal.call(module["settle_charges"])
        assert sorted((it.key, it.state) for it in settled) == [
            ("charge-1", "released"),
            ("charge-2", "completed"),
        ]
        assert (charge(2).json(), shop.paid()) == ({"charge": "ch_2"}, 3)
        assert shop.conn.execute("TABLE events").rowcount == 2
        client.portal.call(module["engine"].dispose)


@pytest.mark.current
def test_flask(shop):
    from flask import Flask, g
    from flask_sqlalchemy import SQLAlchemy

    app = shop.app = Flask("shop_app", root_path=".", instance_path="/")
    app.config["SQLALCHEMY_DATABASE_URI"] = os.environ["DATABASE_URL"]
    app.before_request(lambda: setattr(g, "user_id", 7))
    shop.db = SQLAlchemy(app)
    exec(example("test/tools/doc-block", "client/python/README.md", "from flask import"), {})
    assert_replayed(lambda: app.test_client().post("/payments", json={"cents": 995}, headers=KEY))
    assert shop.paid() == 1
    with app.app_context():
        shop.db.engine.dispose()


def test_starlette(shop):
    from starlette.authentication import AuthCredentials, SimpleUser
    from starlette.middleware.authentication import AuthenticationMiddleware

    class Everyone:
        async def authenticate(self, connection):
            return AuthCredentials(), SimpleUser("ada")

    module = {}
    exec(example("test/tools/doc-block", "client/python/README.md", "app = Starlette"), module)
    module["app"].add_middleware(AuthenticationMiddleware, backend=Everyone())
    with TestClient(module["app"], headers=KEY) as client:
        assert_replayed(lambda: client.post("/payments", json={"cents": 995}))
    assert shop.paid() == 1


@pytest.mark.oldest
def test_celery(shop):
    from celery import Celery

    tries = []

    def send(order_id, idempotency_key):
        tries.append(idempotency_key)
        if len(tries) == 1:
            raise ConnectionResetError

    engine = create_engine(os.environ["DATABASE_URL"])
    module = {"celery": Celery(), "engine": engine, "mailer": SimpleNamespace(send=send)}
    module["__name__"] = "tasks"
    exec(example("test/tools/doc-block", "client/python/README.md", "@celery.task"), module)
    # apply() runs a task, and its retries, in this process.
    assert [module["send_receipt"].apply([42]).state for _ in range(2)] == ["SUCCESS"] * 2
    assert tries == tries[:1] * 2
    engine.dispose()


def test_the_calls(shop, capsys):
    exec(example("test/tools/doc-block", "client/python/README.md", "def pay(tx)"), {})
    assert f"```text\n{capsys.readouterr().out}```" in (TOP / "client/python/README.md").read_text()
    assert shop.paid() == 1
