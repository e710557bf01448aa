"""Middleware for Starlette, FastAPI and any other ASGI application on asyncio."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, MutableMapping, Sequence
from dataclasses import KW_ONLY, dataclass
from datetime import timedelta
from fnmatch import fnmatchcase
from typing import Any
from urllib.parse import quote

from ._arguments import as_seconds
from ._concurrency import spawn
from ._errors import InvalidArgumentError
from ._http.messages import Headers, Refusal, Reply, check_length, decode_body, target_of
from ._http.options import Options
from ._http.serve import Exchange, Idempotency
from ._sources import source_of

__all__ = ["IdempotencyMiddleware"]

Scope = MutableMapping[str, Any]
Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
App = Callable[[Scope, Receive, Send], Awaitable[None]]


@dataclass(eq=False)
class IdempotencyMiddleware(Options):
    """Runs a POST or PATCH once for each Idempotency-Key, and replays its response.

    The option `scope` is called with the request's ASGI scope, and may be async.  A handler
    finds an Idempotency in `request.state.idempotency`, or None if it is not protected.
    """

    app: App
    _: KW_ONLY
    #: An AsyncConnectionPool of psycopg, or an AsyncEngine of SQLAlchemy.
    pool: object
    #: The paths to protect, in which * stands for anything.
    paths: Sequence[str] = ("*",)
    pool_timeout: timedelta = timedelta(seconds=5)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._pool_timeout = as_seconds("pool_timeout", self.pool_timeout)
        self._source = source_of(self.pool, is_async=True)
        if not self._source.is_pool:
            raise InvalidArgumentError("pool must be an AsyncConnectionPool or an AsyncEngine")
        if isinstance(self.paths, str) or any("{" in path for path in self.paths):
            raise InvalidArgumentError('paths must be a list, as in ["/orders/*/refunds"]')

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)

        scope.setdefault("state", {}).setdefault("idempotency", None)
        key = _header(scope, b"idempotency-key")
        if not (self.protects(scope["method"], key) and self._covers(scope)):
            return await self.app(scope, receive, send)
        # Some servers cancel a request whose caller has hung up.
        return await asyncio.shield(spawn(self._protect(scope, receive, send, key)))

    def _covers(self, scope: Scope) -> bool:
        paths = scope["path"], scope["path"].removeprefix(scope.get("root_path", ""))
        return any(fnmatchcase(path, pattern) for path in paths for pattern in self.paths)

    async def _protect(self, scope: Scope, receive: Receive, send: Send, key: str | None) -> None:
        exchange = Exchange(self, self._source, self._pool_timeout)
        handler = _Handler(self.app, scope, receive)
        try:
            try:
                await exchange.identify(scope, scope["method"], key)
                check_length(_header(scope, b"content-length"), self.body_limit)
                if not await handler.read_body(self.body_limit):
                    return
                body, content_type = decode_body(
                    handler.body,
                    _header(scope, b"content-type"),
                    _header(scope, b"content-encoding"),
                    self.body_limit,
                )
                path = scope.get("raw_path") or quote(scope["path"]).encode()
                target = target_of(path.partition(b"?")[0], scope["query_string"])
                reply = await exchange.serve(target, body, content_type, handler.answer)
            except Refusal as refusal:
                reply = refusal.reply(self.documentation_url)

            await _send(send, reply)
            if reply.original:
                await handler.resume()
        finally:
            handler.cancel()


class _Handler:
    """Runs the application, and holds it at the end of its response until that is sent.

    So its background tasks run after the commit, and not at all if there is none.
    """

    def __init__(self, app: App, scope: Scope, receive: Receive) -> None:
        self.app = app
        self.scope = scope
        self.outer_receive = receive
        self.body = b""
        self.body_given = False
        self.start: Message | None = None
        self.pieces: list[bytes] = []
        self.task: asyncio.Task[None] | None = None
        self.reply: asyncio.Future[Reply] = asyncio.get_running_loop().create_future()
        self.sent = asyncio.Event()

    async def read_body(self, limit: int) -> bool:
        """False if the caller left before its end."""
        body = bytearray()
        while (message := await self.outer_receive())["type"] == "http.request":
            body += message.get("body", b"")
            if len(body) > limit:
                raise Refusal("body_too_large")
            if not message.get("more_body"):
                self.body = bytes(body)
                return True
        return False

    async def answer(self, given: Idempotency) -> Reply:
        self.scope["state"]["idempotency"] = given
        # The response must come as plain messages, to be stored.
        extensions = self.scope.get("extensions") or {}
        self.scope["extensions"] = {
            name: value
            for name, value in extensions.items()
            if not name.startswith("http.response")
        }
        self.task = spawn(self._run())
        try:
            either: list[asyncio.Future[Any]] = [self.task, self.reply]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        except asyncio.CancelledError:
            self.cancel()
            raise
        if not self.reply.done():
            self.task.result()
            raise RuntimeError("the application returned without a whole response")
        return self.reply.result()

    async def resume(self) -> None:
        self.sent.set()
        if self.task:
            await self.task

    def cancel(self) -> None:
        """Only once, so as not to cut the application's cleaning up short."""
        task, self.task = self.task, None
        if task:
            task.cancel()

    async def _run(self) -> None:
        await self.app(self.scope, self._receive, self._send)

    async def _receive(self) -> Message:
        if not self.body_given:
            self.body_given = True
            return {"type": "http.request", "body": self.body, "more_body": False}
        await self.sent.wait()  # a caller that hangs up must not stop the work
        return {"type": "http.disconnect"}

    async def _send(self, message: Message) -> None:
        if self.reply.done():
            return
        if message["type"] == "http.response.start":
            self.start = self.start or message
        elif message["type"] == "http.response.body" and self.start:
            self.pieces.append(bytes(message.get("body", b"")))
            if not message.get("more_body"):
                headers = _decode(self.start.get("headers", ()))
                body = b"".join(self.pieces)
                self.reply.set_result(Reply(self.start["status"], headers, body, self.start))
                await self.sent.wait()


def _header(scope: Scope, wanted: bytes) -> str | None:
    values = [value for name, value in scope["headers"] if name.lower() == wanted]
    return b",".join(values).decode("latin-1") if values else None


def _decode(headers: Iterable[tuple[bytes, bytes]]) -> Headers:
    return [(name.decode("latin-1"), value.decode("latin-1")) for name, value in headers]


async def _send(send: Send, reply: Reply) -> None:
    headers = [(name.encode(), value.encode("latin-1")) for name, value in reply.headers]
    if not reply.original and reply.status not in (204, 304):
        headers.append((b"content-length", b"%d" % len(reply.body)))
    await send({"type": "http.response.start", "status": reply.status, "headers": headers})
    await send({"type": "http.response.body", "body": reply.body})
