"""Middleware for Starlette and any other ASGI application on asyncio."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from fnmatch import fnmatchcase

from ._concurrency import call
from ._errors import InvalidArgumentError
from ._http.asgi import App, Call, Receive, Scope, Send, header_of, own_state
from ._http.messages import CODINGS
from ._http.options import PoolOptions
from ._sources import source_of

__all__ = ["IdempotencyMiddleware"]


@dataclass(eq=False)
class IdempotencyMiddleware(PoolOptions):
    """Runs a request once for each Idempotency-Key, and replays its response.

    The option `scope` is called with the request's ASGI scope, and may be async.  A handler
    finds an Idempotency in `request.state.idempotency`, or None if it is not protected.
    """

    app: App
    _: KW_ONLY
    #: An AsyncConnectionPool of psycopg, or an AsyncEngine of SQLAlchemy.
    pool: object
    #: The paths to protect, in which * stands for anything.
    paths: Sequence[str] = ("*",)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._source = source_of(self.pool, is_async=True)
        if not self._source.is_pool:
            raise InvalidArgumentError("pool must be an AsyncConnectionPool or an AsyncEngine")
        if isinstance(self.paths, str) or any("{" in path for path in self.paths):
            raise InvalidArgumentError('paths must be a list, as in ["/orders/*/refunds"]')

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            own_state(scope)
            key = header_of(scope, self.header)
            if self.protects(scope["method"], key) and self._covers(scope):
                return await _Call(self, self._source, scope, send).serve(receive)
        return await self.app(scope, receive, send)

    def _covers(self, scope: Scope) -> bool:
        paths = scope["path"], scope["path"].removeprefix(scope.get("root_path", ""))
        return any(fnmatchcase(path, pattern) for path in paths for pattern in self.paths)


class _Call(Call):
    options: IdempotencyMiddleware

    async def run(self) -> None:
        options, scope = self.options, self.scope
        caller = await call(True, options.scope, scope)
        subject = options.subject and await call(True, options.subject, scope)
        if not await self.begin(caller, subject):
            scope["headers"] = [(name, _offer(name, value)) for name, value in scope["headers"]]
            await options.app(scope, self.receive, self.send)


def _offer(name: bytes, value: bytes) -> bytes:
    """Keeps a middleware inside this one to the codings that we can undo for a replay."""
    if name.lower() != b"accept-encoding":
        return value
    known = (*CODINGS, "identity")
    offers = value.decode("latin-1").split(",")
    kept = [it for it in offers if it.partition(";")[0].strip().lower() in known]
    return ",".join(kept).encode("latin-1")
