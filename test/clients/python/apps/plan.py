"""What the test applications share: the routes, and the plan that a request carries."""

import gzip
import hashlib
import inspect
import json
from contextlib import suppress
from datetime import timedelta

METHODS = ["POST", "PATCH", "PUT", "DELETE", "GET"]

_SECOND = timedelta(seconds=1)
_ROUTES = {
    "/transaction": {},
    "/external": {"mode": "external"},
    "/optional": {"required": False},
    "/named": {
        "operation": "pay",
        "ignore": ["/meta/sent"],
        "body_limit": 1000,
        "documentation_url": "https://example.com/keys",
    },
    "/header": {"header": "X-Request-Key"},
    "/parsed": {},
    "/json/transaction": {},
    "/json/external": {"mode": "external"},
    "/lease": {"mode": "external", "lease": _SECOND},
    "/takeover": {"mode": "external", "lease": _SECOND, "takeover": True},
    "/timeout/transaction": {"timeout": _SECOND},
    "/timeout/external": {"mode": "external", "timeout": _SECOND, "lease": _SECOND},
}

PAY = """INSERT INTO payments (tag, derived_key)
    VALUES (%(tag)s, CAST(CAST(%(derived_key)s AS text) AS uuid)) RETURNING id"""
_PAUSE = "SELECT pause(%(tag)s)"


def as_scope(client):
    return int(client) if client and client.isdecimal() else client


def routes(scope, **more):
    def log(event):
        print(event.key, event.outcome, flush=True)

    shared = {"mode": "transaction", "scope": scope, "on_outcome": log, **more}
    return {path: shared | options for path, options in _ROUTES.items()}


async def done(value):
    return await value if inspect.isawaitable(value) else value


def blocking(coroutine):
    try:
        coroutine.send(None)
    except StopIteration as stop:
        return stop.value
    raise AssertionError("a blocking handler was suspended")


class Plan:
    """An application adds `on_given`, `on_own`, `pool_pay` and `outside`, blocking or async."""

    def __init__(self, headers, path, body, idempotency):
        vars(self).update(json.loads(headers["Test-Plan"]))
        self.compress = self.answer == "gzip" and "gzip" in headers.get("Accept-Encoding", "")
        if path.startswith("/json/"):
            text = json.loads(body).get("text") if body else None
            body = None if text is None else text.encode()
        self.request_body = body
        self.idempotency = idempotency
        self.payment = None

    def derived_key(self):
        return self.idempotency() and self.idempotency().derived_key

    async def given(self, sql, **values):
        tx = self.idempotency() and self.idempotency().tx
        values["tag"] = self.tag
        return await done(self.on_given(tx, sql, values) if tx else self.on_own(sql, values))

    async def perform(self, steps):
        for step in steps:
            with suppress(*[Exception] * (step in ("try_pay", "bad_sql", "rollback"))):
                await self.take(step)

    async def take(self, step):
        match step:
            case "pay" | "try_pay":
                self.payment = await self.given(PAY, derived_key=self.derived_key())
            case "pool_pay":
                self.payment = await done(self.pool_pay(self.tag, self.derived_key()))
            case "outside":
                await done(self.outside(lambda: self.pool_pay(f"{self.tag}/outside", None)))
            case "note":
                await done(self.on_own(PAY, {"tag": f"{self.tag}/note", "derived_key": None}))
            case "hang":
                await done(self.on_own(_PAUSE, {"tag": self.tag}))
            case "wait":
                await self.given(_PAUSE)
            case "bad_sql":
                await self.given("SELECT 1 / 0")
            case "rollback":
                await self.given("ROLLBACK")
            case "throw":
                raise RuntimeError("the plan says to throw")
            case _:
                await done(getattr(self.idempotency(), step)())

    def respond(self):
        """The body, and the headers."""
        if self.hex is not None:
            body = bytes.fromhex(self.hex) * self.repeat
        else:
            sent = self.request_body
            digest = None if sent is None else hashlib.sha256(sent).hexdigest()
            key = self.idempotency() and self.idempotency().key
            body = json.dumps({"id": self.payment, "sha256": digest, "key": key}).encode()
        if self.compress:
            return gzip.compress(body), [*self.headers, ("Content-Encoding", "gzip")]
        return body, self.headers

    def pieces(self, body):
        """The body as a stream, in which None stands for the step `hang`."""
        if self.answer == "flood":
            return (b"x" * 65536 for _ in range(self.repeat))
        return [body[:1], None, body[1:]] if self.answer == "stream" else None

    def stream(self, pieces):
        for piece in pieces:
            if piece is None:
                blocking(self.perform(["hang"]))
            else:
                yield piece
