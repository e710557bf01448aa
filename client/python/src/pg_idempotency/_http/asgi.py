"""Serves an ASGI request under its key, for the middleware and for FastAPI's routes."""

import asyncio
import sys
from collections.abc import Awaitable, Callable, Coroutine, MutableMapping
from contextlib import suppress
from typing import Any, TypeVar
from urllib.parse import quote

from .._concurrency import spawn
from .._context import entered
from .._sources import Source
from .exchange import Exchange
from .messages import Refusal, Reply, Request, check_length, decode_body, target_of
from .options import PoolOptions

T = TypeVar("T")
Scope = MutableMapping[str, Any]
Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
App = Callable[[Scope, Receive, Send], Awaitable[None]]

# How long a timeout's answer waits for the connection to be given back.
_CLEAN_UP = 2.0


def header_of(scope: Scope, name: str) -> str | None:
    wanted = name.lower().encode()
    values = [value for name, value in scope["headers"] if name.lower() == wanted]
    return b",".join(values).decode("latin-1") if values else None


class _State(dict[str, Any]):
    """A request's own state.  Some servers give one dictionary to many requests.

    What the application sets goes there too, for the middleware outside that holds it.
    """

    def __init__(self, shared: dict[str, Any]) -> None:
        super().__init__({"idempotency": None} | shared)
        self.shared = shared

    def __setitem__(self, name: str, value: object) -> None:
        super().__setitem__(name, value)
        if name != "idempotency":
            self.shared[name] = value


def own_state(scope: Scope) -> None:
    if not isinstance(scope.setdefault("state", {}), _State):
        scope["state"] = _State(scope["state"])


class Call:
    """Runs the application in a task, and holds its response back until the commit."""

    #: Whether the application is stopped at the end of its response, or runs to its own end.
    holds = True

    def __init__(self, options: PoolOptions, source: Source, scope: Scope, send: Send) -> None:
        self.options = options
        self.exchange = Exchange(options, source, options.pool_timeout)
        self.scope = scope
        self.outer_send = send
        self.body: bytes | None = None
        self.start: Message | None = None
        self.response = bytearray()
        self.complete = self.unwinding = False
        self.claim: asyncio.Task[Reply | None] | None = None
        self.reply: asyncio.Future[Reply] = asyncio.get_running_loop().create_future()
        self.sent = asyncio.Event()

    async def run(self) -> None:
        """Calls begin(), and the application with self.receive and self.send."""
        raise NotImplementedError

    async def afterwards(self) -> None:
        """Is called once the response is sent, unless its writes were rolled back."""

    async def step(self, step: Coroutine[Any, Any, T]) -> T:
        """Runs a step of the exchange."""
        return await step

    async def begin(self, scope: object, subject: object) -> Reply | None:
        """A timeout does not cancel the claim but interrupts it, as we must learn what it took."""
        self.claim = spawn(self.step(self.exchange.begin(self.request, scope, subject)))
        if answer := await asyncio.shield(self.claim):
            self.reply.set_result(answer)
        self.scope["state"]["idempotency"] = self.exchange.given
        return answer

    async def serve(self, receive: Receive) -> None:
        self.outer_receive = receive
        # Some servers cancel a request whose caller has hung up.
        await asyncio.shield(spawn(self._serve(receive)))

    async def _serve(self, receive: Receive) -> None:
        task = None
        try:
            try:
                if not await self._read(receive):
                    return
                with entered(self.exchange.context):
                    task = spawn(self.run())
                reply = await self._conclude(task)
            except Refusal as refusal:
                reply = refusal.reply(self.options.documentation_url)
            await self._deliver(reply)

            undone = self.exchange.undone
            # A response to an exception has no background tasks, but may raise that again.
            if task and reply.original and (reply.partial or self.unwinding or not undone):
                self.sent.set()
                await task
                if not undone:
                    await self.afterwards()
        finally:
            if task and not self.exchange.expired and not task.cancel() and not task.cancelled():
                task.exception()  # or asyncio would log it as never retrieved

    async def _read(self, receive: Receive) -> bool:
        """False if the caller left before the end of its body."""
        scope, limit, body = self.scope, self.options.body_limit, bytearray()
        check_length(header_of(scope, "content-length"), limit)
        while (message := await receive())["type"] == "http.request":
            body += message.get("body", b"")
            if len(body) > limit:
                raise Refusal("body_too_large")
            if not message.get("more_body"):
                break
        if message["type"] != "http.request":
            return False

        self.body = bytes(body)
        path = scope.get("raw_path") or quote(scope["path"]).encode()
        kind, coding = header_of(scope, "content-type"), header_of(scope, "content-encoding")
        self.request = Request(
            scope["method"],
            target_of(path.partition(b"?")[0], scope["query_string"]),
            header_of(scope, self.options.header),
            *decode_body(self.body, kind, coding, limit),
            header_of(scope, "accept-encoding"),
        )
        # The response must come as plain messages, to be stored.
        extensions = (scope.get("extensions") or {}).items()
        scope["extensions"] = {k: v for k, v in extensions if not k.startswith("http.response")}
        return True

    async def _conclude(self, task: asyncio.Task[None]) -> Reply:
        exchange = self.exchange
        try:
            either: list[asyncio.Future[Any]] = [task, self.reply]
            timeout = self.options.timeout.total_seconds()
            if not (await asyncio.wait(either, timeout=timeout, return_when="FIRST_COMPLETED"))[0]:
                await self._expire(task)
                raise exchange.timed_out()
            if self.reply.done() and not self.reply.result().original:
                await asyncio.wait([task], timeout=timeout)
                return self.reply.result()
            try:
                if not self.reply.done():
                    task.result()
                    if not self.complete:
                        raise RuntimeError("the application returned without a whole response")
                    self._respond(partial=False)
            except Exception as error:
                if (
                    not exchange.started
                    or (other := await self._in_context(exchange.fail(error))) is error
                ):
                    raise
                raise other from error
            reply = self.reply.result()
            if not exchange.started:
                return reply
            if reply.status in (307, 308) and self._matched_no_route():
                exchange.said.add("release")
            return await self._in_context(exchange.finish(reply))
        finally:
            if exchange.expired:
                await asyncio.wait([spawn(self._close())], timeout=_CLEAN_UP)
            else:
                await self._close()

    async def _in_context(self, step: Coroutine[Any, Any, T]) -> T:
        with entered(self.exchange.context):
            return await self.step(step)

    async def _expire(self, task: asyncio.Task[None]) -> None:
        # The interrupt gets a moment to end the handler's statement.  Or psycopg would
        # send a cancel request too, and two at once crash PgBouncer 1.18.
        await self.step(self.exchange.expire())
        await asyncio.wait([task], timeout=0.05)
        task.cancel()
        task.add_done_callback(lambda it: it.cancelled() or it.exception())

    async def _close(self) -> None:
        if self.claim and not self.claim.done():
            with suppress(Exception):
                await self.claim
        await self.step(self.exchange.close())

    def _matched_no_route(self) -> bool:
        """Starlette's router has redirected, as for a trailing slash."""
        endpoint = self.scope.get("endpoint")
        return "router" in self.scope and (endpoint is None or hasattr(endpoint, "routes"))

    async def receive(self) -> Message:
        if self.body is not None:
            body, self.body = self.body, None
            return {"type": "http.request", "body": body, "more_body": False}
        await self.sent.wait()  # a caller that hangs up must not stop the work
        return {"type": "http.disconnect"} if self.complete else await self.outer_receive()

    async def send(self, message: Message) -> None:
        is_body = message["type"] == "http.response.body"
        if message["type"] == "http.response.start":
            self.start = self.start or message
        if self.complete or not (is_body and self.start):
            return
        piece, self.complete = message.get("body", b""), not message.get("more_body")
        if self.reply.done():
            if self.reply.result().partial:
                await self._send(message)
        elif self.exchange.started and len(self.response) + len(piece) > self.exchange.limit:
            self._respond(partial=True)
            await self.sent.wait()
            await self._send(message)
        else:
            self.response += piece
            if self.complete and self.holds:
                self.unwinding = sys.exc_info()[1] is not None
                self._respond(partial=False)
                await self.sent.wait()

    def _respond(self, partial: bool) -> None:
        assert self.start
        sent = self.start.get("headers", ())
        headers = [(name.decode("latin-1"), value.decode("latin-1")) for name, value in sent]
        body, self.response = bytes(self.response), bytearray()
        self.reply.set_result(Reply(self.start["status"], headers, body, self.start, partial))

    async def _deliver(self, reply: Reply) -> None:
        headers = [(name.encode(), value.encode("latin-1")) for name, value in reply.headers]
        if not reply.original and reply.status not in (204, 304):
            headers.append((b"content-length", b"%d" % len(reply.body)))
        await self._send(
            {"type": "http.response.start", "status": reply.status, "headers": headers}
        )
        await self._send(
            {"type": "http.response.body", "body": reply.body, "more_body": reply.partial}
        )

    async def _send(self, message: Message) -> None:
        with suppress(OSError):  # the caller has gone, but what has committed still has its sequel
            await self.outer_send(message)
