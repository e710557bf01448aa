"""What is particular to Flask.  The HTTP suite has what all integrations share."""

import io

import pytest
from flask import Flask, abort, request
from sqlalchemy import text
from sqlalchemy.orm import scoped_session, sessionmaker
from support import Client, Declined, Payment

from pg_idempotency import outside
from pg_idempotency.flask import idempotent


@pytest.mark.parametrize(
    ("status", "state"), [(201, (3, "completed")), (402, (1, "failed")), (500, (2, None))]
)
def test_the_scoped_session_commits_with_the_key(admin, driver, seen, scope, status, state):
    app, engine = Flask(__name__), Client(False, scope).engine(driver)
    session = scoped_session(sessionmaker(engine))
    app.teardown_appcontext(lambda _: session.remove())

    @app.before_request
    def authenticate():
        session.execute(text("SELECT 1"))

    @app.post("/")
    @idempotent(session, mode="transaction", scope=lambda _: scope, purge=False)
    def pay():
        session.add(Payment(scope=scope))
        session.commit()
        session.add(Payment(scope=scope))
        outside(lambda: session.add(Payment(scope=scope)))
        if status == 500:
            raise Declined
        return (request.json, 201) if status == 201 else abort(402)

    app.aborter.mapping[402] = type("Unpaid", (app.aborter.mapping[400],), {"code": 402})
    post = app.test_client().post
    first, second = (post("/", json=[1], headers={"Idempotency-Key": "k"}) for _ in range(2))
    engine.dispose()
    assert (first.status_code, first.data) == (second.status_code, second.data)
    assert (second.status_code, seen.state) == (status, state)


@pytest.mark.parametrize(("sent", "status"), [(b"cents=995", 200), (b"cents=9", 400)])
def test_a_form_that_was_cut_short_behind_a_check_of_csrf(admin, seen, scope, sent, status):
    app, engine = Flask(__name__), Client(False, scope).engine("psycopg")
    app.before_request(lambda: request.form.get("token"))
    app.post("/")(
        idempotent(engine, mode="transaction", scope=lambda _: scope, purge=False)(lambda: "")
    )
    # As under gunicorn, whose stream simply ends.
    server = {"wsgi.input": io.BytesIO(sent), "wsgi.input_terminated": True}
    response = app.test_client().post(
        "/", data={"cents": 995}, headers={"Idempotency-Key": "k"}, environ_overrides=server
    )
    engine.dispose()
    assert (response.status_code, seen.state) == (
        status,
        (0, "completed" if status == 200 else None),
    )
