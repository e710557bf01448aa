"""What both test applications share: the routes, and the plan that a request carries."""

import hashlib
import json
from datetime import timedelta

METHODS = ["POST", "PATCH", "PUT", "GET"]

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
    "/parsed": {},
    "/lease": {"mode": "external", "lease": _SECOND},
    "/timeout/transaction": {"timeout": _SECOND},
    "/timeout/external": {"mode": "external", "timeout": _SECOND, "lease": _SECOND},
}

_PAY = "INSERT INTO payments (tag, derived_key) VALUES (%(tag)s, %(derived_key)s) RETURNING id"
_PAUSE = "SELECT pause(%(tag)s)"
# For each step: its SQL, whether it runs on the given connection, and whether errors are ignored.
_STATEMENTS = {
    "pay": (_PAY, True, False),
    "try_pay": (_PAY, True, True),
    "wait": (_PAUSE, True, False),
    "hang": (_PAUSE, False, False),
    "note": ("INSERT INTO payments (tag) VALUES (%(tag)s || '/note')", False, False),
    "bad_sql": ("SELECT 1 / 0", True, True),
    "rollback": ("ROLLBACK", True, True),
}


def routes(header_of):
    def scope(request):
        client = header_of(request, "client-id")
        return int(client) if client and client.isdecimal() else client

    def log(event):
        print(event.key, event.outcome, flush=True)

    shared = {"mode": "transaction", "scope": scope, "on_outcome": log}
    return {path: shared | options for path, options in _ROUTES.items()}


class Plan:
    def __init__(self, header, idempotency):
        vars(self).update(json.loads(header))
        self.idempotency = idempotency
        self.values = {"tag": self.tag, "derived_key": idempotency and idempotency.derived_key}
        self.payment = None

    def statements(self, steps):
        """Takes the steps that are no SQL, and yields the others."""
        for step in steps:
            if step == "throw":
                raise RuntimeError("the plan says to throw")
            if step in ("keep", "release"):
                getattr(self.idempotency, step)()
                continue
            sql, on_given, ignores_errors = _STATEMENTS[step]
            tx = self.idempotency.tx if on_given and self.idempotency else None
            yield sql, tx, (Exception,) * ignores_errors

    def note(self, sql, row):
        if sql == _PAY:
            self.payment = row()[0]

    def body(self, request_body):
        if self.hex is not None:
            return bytes.fromhex(self.hex) * self.repeat
        digest = None if request_body is None else hashlib.sha256(request_body).hexdigest()
        return json.dumps({"id": self.payment, "sha256": digest}).encode()
