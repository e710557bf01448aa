"""Flask, with Flask-SQLAlchemy's scoped session."""

from flask import Flask, Response, g, request
from flask_sqlalchemy import SQLAlchemy
from places import POOL, BlockingPlan, on_session, pay_in_session
from plan import METHODS, as_scope, blocking, routes

from pg_idempotency import outside
from pg_idempotency.flask import idempotent

app = Flask(__name__)
app.config.update(SQLALCHEMY_DATABASE_URI="postgresql+psycopg2://", SQLALCHEMY_ENGINE_OPTIONS=POOL)
db = SQLAlchemy(app)


def handle():
    body = None if request.path == "/parsed" else request.get_data()
    plan = BlockingPlan(request.headers, request.path, body, lambda: g.idempotency)
    plan.on_given, plan.outside = on_session, outside
    plan.pool_pay = lambda *values: blocking(pay_in_session(db.session, *values))
    blocking(plan.perform(plan.steps))
    content, headers = plan.respond()
    if pieces := plan.pieces(content):
        content = plan.stream(pieces)
    return Response(content, plan.status, headers, content_type="application/json")


@app.before_request
def parse():
    if request.path == "/parsed":
        request.form  # noqa: B018


@app.after_request
def outer(response):
    if "Test-Outer" in request.headers:
        response.headers["Test-Outer"] = request.headers["Test-Outer"]
    return response


for path, options in routes(lambda it: as_scope(it.headers.get("Client-Id"))).items():
    app.add_url_rule(path, path, idempotent(db.session, **options)(handle), methods=METHODS)
