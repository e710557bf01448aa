"""A decorator for FastAPI's endpoints, and the route class that serves them.

The key is claimed after every dependency, just before the endpoint, so whoever may not
call it gets no replay either.  The commit comes after the dependencies have ended.
"""

import asyncio
import functools
import inspect
from collections.abc import Callable, Coroutine
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass
from typing import Any, TypeVar
from weakref import WeakSet

from anyio import CapacityLimiter, to_thread
from fastapi import Depends, Header, Request, Response, params
from fastapi.concurrency import run_in_threadpool
from fastapi.routing import APIRoute

from ._concurrency import drive
from ._errors import InvalidArgumentError
from ._http.asgi import Call, Receive, Scope, Send, header_of, own_state
from ._http.messages import Refusal
from ._http.options import PoolOptions
from ._sources import source_of

__all__ = ["IdempotentRoute", "idempotent"]

T = TypeVar("T")
E = TypeVar("E", bound=Callable[..., Any])

_CALL = "pg_idempotency.call"
_PARAMETER = "pg_idempotency_"
_WAITING_THREADS = 40

# To decorate one of these would protect nothing, as its route has the function itself.
_routed: WeakSet[Callable[..., Any]] = WeakSet()


class _Answered(Exception):
    """The request has its answer, so the endpoint does not run and its dependencies roll back."""


async def _nobody() -> None:
    return None


@dataclass(eq=False)
class idempotent(PoolOptions):
    """Runs an endpoint once for each Idempotency-Key, and replays its response.

    The options `scope` and `subject` are dependencies.  The route must be an IdempotentRoute.
    """

    #: An Engine or AsyncEngine of SQLAlchemy, or a pool of psycopg.
    pool: object
    _: KW_ONLY
    scope: Any
    subject: Any = None

    def __post_init__(self) -> None:
        # Each stays as it was given, because Security() has scopes of its own.
        self.caller, self.person = (
            it if isinstance(it, params.Depends) else Depends(it)
            for it in (self.scope, self.subject or _nobody)
        )
        self.scope, self.subject = self.caller.dependency, self.person.dependency
        super().__post_init__()
        self.source = source_of(self.pool)
        self.waiting = CapacityLimiter(_WAITING_THREADS)
        if not self.source.is_pool:
            raise InvalidArgumentError("pool must be an engine of SQLAlchemy or a pool of psycopg")

    def __call__(self, endpoint: E) -> E:
        if inspect.isgeneratorfunction(endpoint) or inspect.isasyncgenfunction(endpoint):
            raise TypeError("@idempotent cannot decorate a generator: return a StreamingResponse")
        if hasattr(endpoint, "idempotent"):
            raise TypeError("@idempotent is applied twice to this endpoint")
        if endpoint in _routed:
            raise TypeError("@idempotent must be below the route's decorator")
        is_async = inspect.iscoroutinefunction(endpoint)

        caller, person = self.caller, self.person
        # It is declared for the OpenAPI page.  The server judges it.
        key = Header(None, alias=self.header, description="The same for each retry of a request.")

        async def identify(
            request: Request, scope: Any = caller, subject: Any = person, _key: str | None = key
        ) -> tuple[Scope, object, object]:
            return request.scope, scope, subject

        @functools.wraps(endpoint)
        async def wrapper(**arguments: Any) -> Any:
            asgi_scope, scope, subject = arguments.pop(_PARAMETER)
            if _CALL not in asgi_scope:
                raise InvalidArgumentError(
                    "@idempotent needs its route class: set app.router.route_class = "
                    "IdempotentRoute, or use APIRouter(route_class=IdempotentRoute)"
                )
            if asgi_scope[_CALL]:
                await asgi_scope[_CALL].claim_or_stop(scope, subject)
            if is_async:
                return await endpoint(**arguments)
            return await run_in_threadpool(endpoint, **arguments)

        signature = inspect.signature(endpoint)
        last = inspect.Parameter(
            _PARAMETER, inspect.Parameter.KEYWORD_ONLY, default=Depends(identify)
        )
        decorated: Any = wrapper
        decorated.__signature__ = signature.replace(
            parameters=[*signature.parameters.values(), last]
        )
        decorated.idempotent = self
        return decorated  # type: ignore[no-any-return]


class IdempotentRoute(APIRoute):
    """Serves the endpoints that have @idempotent.  Any other is served as usual."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handler = super().get_route_handler()
        if inspect.isfunction(self.endpoint):
            _routed.add(self.endpoint)

        async def holding_tasks(request: Request) -> Response:
            response = await handler(request)
            if call := request.scope.get(_CALL):
                call.background, response.background = response.background, None
            return response

        return holding_tasks if hasattr(self.endpoint, "idempotent") else handler

    async def handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        options: idempotent | None = getattr(self.endpoint, "idempotent", None)
        if options is None:
            return await super().handle(scope, receive, send)
        own_state(scope)
        scope[_CALL] = None
        method = scope["method"]
        if not (
            method in (self.methods or ())
            and options.protects(method, header_of(scope, options.header))
        ):
            return await super().handle(scope, receive, send)
        call = scope[_CALL] = _Call(options, options.source, scope, send)
        call.app = super().handle
        return await call.serve(receive)


class _Call(Call):
    options: idempotent
    holds = False
    app: Any
    background: Any = None

    async def run(self) -> None:
        with suppress(_Answered):
            await self.app(self.scope, self.receive, self.send)

    async def claim_or_stop(self, scope: object, subject: object) -> None:
        try:
            if not await self.begin(scope, subject):
                return
        except Refusal as refusal:
            self.reply.set_result(refusal.reply(self.options.documentation_url))
        raise _Answered

    async def afterwards(self) -> None:
        if self.background:
            await self.background()

    async def step(self, step: Coroutine[Any, Any, T]) -> T:
        """With a blocking driver it takes a thread, but none of those that endpoints need.

        Requests that wait for a connection could take all of those, and starve the rest.
        """
        exchange = self.exchange
        if exchange.source.is_async:
            return await step
        queues = asyncio.current_task() is self.claim and not exchange.context.early
        limiter = self.options.waiting if queues else CapacityLimiter(1)
        return await to_thread.run_sync(drive, step, limiter=limiter)
