"""Starlette's middleware on a pool of psycopg's, and FastAPI's routes on SQLAlchemy."""

from contextlib import asynccontextmanager
from datetime import timedelta
from typing import Annotated

from places import POOL, AsyncPlan, BlockingPlan, on_psycopg, on_session, pay_in_session
from plan import METHODS, PAY, as_scope, blocking, routes
from psycopg_pool import AsyncConnectionPool
from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route

import pg_idempotency.aio
from pg_idempotency.asgi import IdempotencyMiddleware


class Twice(Response):
    async def __call__(self, scope, receive, send):
        await super().__call__(scope, receive, send)
        await Response(status_code=500)(scope, receive, send)


async def body_of(request: Request):
    return None if request.url.path == "/parsed" else await request.body()


def plan_of(kind, request, body):
    return kind(request.headers, request.url.path, body, lambda: request.state.idempotency)


async def handle(plan):
    await plan.perform(plan.steps)
    body, headers = plan.respond()

    async def stream(pieces):
        for piece in pieces:
            if piece is None:
                await plan.perform(["hang"])
            else:
                yield piece

    if pieces := plan.pieces(body):
        content = (stream if isinstance(plan, AsyncPlan) else plan.stream)(pieces)
        response = StreamingResponse(content, plan.status, media_type="application/json")
    else:
        kind = Twice if plan.answer == "twice" else Response
        response = kind(body, plan.status, media_type="application/json")
    for name, value in headers:
        response.headers.append(name, value)
    return response


async def outer(request, call_next):
    response = await call_next(request)
    if "Test-Outer" in request.headers:
        response.headers["Test-Outer"] = request.headers["Test-Outer"]
    return response


def starlette():
    pool = AsyncConnectionPool(min_size=4, timeout=2, open=False)

    async def pool_pay(tag, derived_key):
        async with pool.connection() as conn:
            return await on_psycopg(conn, PAY, {"tag": tag, "derived_key": derived_key})

    async def endpoint(request):
        plan = plan_of(AsyncPlan, request, await body_of(request))
        plan.on_given, plan.pool_pay = on_psycopg, pool_pay
        plan.outside = pg_idempotency.aio.outside
        return await handle(plan)

    @asynccontextmanager
    async def lifespan(app):
        async with pool:
            yield

    def scope(scope):
        return as_scope(Headers(scope=scope).get("client-id"))

    protected = routes(scope, pool=pool, pool_timeout=timedelta(seconds=2))
    return Starlette(
        routes=[Route(path, endpoint, methods=METHODS) for path in protected],
        middleware=[
            Middleware(BaseHTTPMiddleware, dispatch=outer),
            *(
                Middleware(IdempotencyMiddleware, paths=[path], **it)
                for path, it in protected.items()
            ),
        ],
        lifespan=lifespan,
    )


def fastapi(driver="psycopg"):
    """On psycopg2 its endpoint and its session are blocking."""
    from fastapi import Depends, FastAPI, Header
    from sqlalchemy import create_engine
    from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
    from sqlalchemy.orm import Session

    from pg_idempotency.fastapi import IdempotentRoute, idempotent

    is_async = driver != "psycopg2"
    engine = (create_async_engine if is_async else create_engine)(f"postgresql+{driver}://", **POOL)

    async def get_async_db():
        async with AsyncSession(engine) as session:
            yield session
            await session.commit()

    def get_blocking_db():
        with Session(engine) as session:
            yield session
            session.commit()

    async def client_id(client_id: Annotated[str | None, Header()] = None):
        return as_scope(client_id)

    def make_endpoint():
        async def endpoint(
            request: Request,
            body: Annotated[bytes | None, Depends(body_of)],
            db: Annotated[AsyncSession, Depends(get_async_db)],
        ):
            async def audit():
                async with AsyncSession(engine) as session:
                    await pay_in_session(session, f"{plan.tag}/outside", None)

            plan = plan_of(AsyncPlan, request, body)
            plan.on_given = on_session
            plan.pool_pay = lambda *values: pay_in_session(db, *values)
            plan.outside = lambda _: pg_idempotency.aio.outside(audit)
            return await handle(plan)

        def blocking_endpoint(
            request: Request,
            body: Annotated[bytes | None, Depends(body_of)],
            db: Annotated[Session, Depends(get_blocking_db)],
        ):
            def audit():
                with Session(engine) as session:
                    blocking(pay_in_session(session, f"{plan.tag}/outside", None))

            plan = plan_of(BlockingPlan, request, body)
            plan.on_given = on_session
            plan.pool_pay = lambda *values: pay_in_session(db, *values)
            plan.outside = lambda _: pg_idempotency.outside(audit)
            return blocking(handle(plan))

        return endpoint if is_async else blocking_endpoint

    app = FastAPI()
    app.router.route_class = IdempotentRoute
    for path, options in routes(client_id).items():
        app.add_api_route(path, idempotent(engine, **options)(make_endpoint()), methods=METHODS)
    app.middleware("http")(outer)
    return app
