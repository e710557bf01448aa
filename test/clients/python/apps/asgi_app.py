"""Starlette on a pool of psycopg's, and FastAPI on an engine of SQLAlchemy's."""

from contextlib import asynccontextmanager, suppress
from datetime import timedelta

import psycopg
from plan import METHODS, Plan, routes
from psycopg_pool import AsyncConnectionPool
from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route

from pg_idempotency.asgi import IdempotencyMiddleware

ROUTES = routes(lambda scope, name: Headers(scope=scope).get(name))


async def perform(plan, steps):
    for sql, tx, ignored in plan.statements(steps):
        with suppress(*ignored):
            if tx is None:
                async with await psycopg.AsyncConnection.connect(autocommit=True) as own:
                    await execute(plan, own, sql)
            else:
                await execute(plan, tx, sql)


async def execute(plan, place, sql):
    if isinstance(place, psycopg.AsyncConnection):
        cursor = await place.execute(sql, plan.values)
        row = cursor.description and await cursor.fetchone()
        plan.note(sql, lambda: row)
    else:
        result = await (await place.connection()).exec_driver_sql(sql, plan.values)
        plan.note(sql, result.one)


class Twice(Response):
    async def __call__(self, scope, receive, send):
        await super().__call__(scope, receive, send)
        await Response(status_code=500)(scope, receive, send)


async def handle(request: Request):
    body = None if request.url.path == "/parsed" else await request.body()
    plan = Plan(request.headers["Test-Plan"], request.state.idempotency)
    await perform(plan, plan.steps)
    content = plan.body(body)

    async def stream():
        yield content[:1]
        await perform(plan, ["hang"])
        yield content[1:]

    kind = {"once": Response, "twice": Twice, "stream": StreamingResponse}[plan.answer]
    content_or_stream = stream() if plan.answer == "stream" else content
    response = kind(content_or_stream, plan.status, media_type="application/json")
    for name, value in plan.headers:
        response.headers.append(name, value)
    return response


async def outer(request, call_next):
    response = await call_next(request)
    if "Test-Outer" in request.headers:
        response.headers["Test-Outer"] = request.headers["Test-Outer"]
    return response


def starlette():
    pool = AsyncConnectionPool(min_size=4, open=False)
    shared = {"pool": pool, "pool_timeout": timedelta(seconds=2)}

    @asynccontextmanager
    async def lifespan(app):
        async with pool:
            yield

    def route(path, options):
        protection = Middleware(IdempotencyMiddleware, **shared, **options)
        return Route(path, handle, methods=METHODS, middleware=[protection])

    return Starlette(
        routes=[route(*item) for item in ROUTES.items()],
        middleware=[Middleware(BaseHTTPMiddleware, dispatch=outer)],
        lifespan=lifespan,
    )


def fastapi():
    from fastapi import FastAPI
    from sqlalchemy.ext.asyncio import create_async_engine

    engine = create_async_engine(
        "postgresql+psycopg://", pool_size=4, max_overflow=0, pool_timeout=2
    )
    app = FastAPI()
    for path, options in ROUTES.items():
        app.add_api_route(path, handle, methods=METHODS)
        app.add_middleware(IdempotencyMiddleware, pool=engine, paths=[path], **options)
    app.middleware("http")(outer)
    return app
