"""docs/guides/reconciler.md, against a mock gateway."""

import json
import threading
import unittest
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import psycopg
from guide import connect, define, doc_block
from psycopg.types.json import Jsonb

reconcile = define(
    doc_block("docs/guides/reconciler.md", "def reconcile"), json=json, psycopg=psycopg, Jsonb=Jsonb
)["reconcile"]


def setUpModule():
    with connect() as conn:
        conn.execute("CREATE TABLE payments (charge text, amount numeric)")
        conn.execute(doc_block("docs/guides/reconciler.md", "CREATE ROLE reconciler"))


class Gateway:
    """Makes one charge for each idempotency key, and finds it by that key."""

    def __init__(self):
        self.charges = {}
        self.questions = []
        self.when_asked = lambda: None

    def charge(self, reference, state="succeeded"):
        return self.charges.setdefault(
            reference, {"id": f"ch_{len(self.charges)}", "amount": 5, "state": state}
        )

    def find(self, reference):
        self.questions.append(reference)
        self.when_asked()
        charge = self.charges.get(reference)
        if charge and charge["state"] == "unreachable":
            raise TimeoutError
        return charge


class Reconciler(unittest.TestCase):
    def setUp(self):
        self.app = self.enterContext(connect())
        self.one, self.other = (self.enterContext(connect(user="reconciler")) for _ in range(2))
        self.app.execute("TRUNCATE payments, idempotency.idempotency_keys")
        self.gateway = Gateway()

    def claim(self, key, operation="charge"):
        return self.app.execute(
            """SELECT outcome, status, convert_from(body, 'UTF8')::jsonb, token,
                      idempotency.derive_key('shop', %(key)s)
                 FROM idempotency.claim('shop', %(key)s, NULL, %(operation)s, lease => '1 min')""",
            {"key": key, "operation": operation},
        ).fetchone()

    def go_silent(self, key, state):
        """An owner that dies after its call to the gateway or, with no state, before."""
        *_, token, reference = self.claim(key)
        if state:
            self.gateway.charge(reference, state)
        return token, reference

    def pass_time(self, span):
        self.app.execute(
            """UPDATE idempotency.idempotency_keys
                  SET created_at = created_at - span, lease_until = lease_until - span,
                      expires_at = expires_at - span
                 FROM CAST(%s AS interval) span""",
            [span],
        )

    def payments(self):
        return Counter(charge for (charge,) in self.app.execute("SELECT charge FROM payments"))

    def test_each_answer_of_the_gateway(self):
        self.go_silent("too old", None)
        self.pass_time("25 h")
        _, stuck = self.go_silent("unreachable", "unreachable")
        _, pending = self.go_silent("pending", "pending")
        for key in ("succeeded", "declined"):
            self.go_silent(key, key)
        self.go_silent("never seen", None)
        self.claim("a refund", "refund")
        self.pass_time("2 min")
        self.go_silent("running", "succeeded")

        reconcile(self.one, self.gateway)
        self.assertEqual(self.claim("succeeded")[:3], ("replay", 201, {"charge": "ch_2"}))
        self.assertEqual(self.claim("declined")[:3], ("replay", 402, {"error": "declined"}))
        self.assertEqual(self.claim("never seen")[0], "acquired")
        self.assertEqual(self.claim("a refund", "refund")[0], "in_doubt")
        for key in ("too old", "unreachable", "pending", "running"):
            self.assertEqual(self.claim(key)[0], "in_progress", key)
        self.assertEqual(self.payments(), {"ch_2": 1})

        self.gateway.charges[stuck]["state"] = "succeeded"
        self.gateway.charges[pending]["state"] = "declined"
        self.pass_time("6 min")
        reconcile(self.one, self.gateway)
        self.assertEqual(
            [self.claim(key)[1] for key in ("unreachable", "pending", "too old")], [201, 402, None]
        )
        self.assertEqual(self.payments(), {"ch_0": 1, "ch_2": 1, "ch_4": 1})

    def test_the_key_of_a_route(self):
        begin = """SELECT derived_key, status, headers ->> 'content-type', body
                     FROM idempotency.http_begin('shop', 'key', 'POST', '/',
                                                 operation => 'charge')"""
        self.gateway.charge(self.app.execute(begin).fetchone()[0])
        self.pass_time("2 min")
        reconcile(self.one, self.gateway)
        self.assertEqual(
            self.app.execute(begin).fetchone()[1:], (201, "application/json", b'{"charge": "ch_0"}')
        )

    def test_an_owner_that_wakes_up_after_the_release(self):
        token, reference = self.go_silent("slow", None)
        self.pass_time("2 min")
        reconcile(self.one, self.gateway)

        self.gateway.charge(reference)
        with self.assertRaises(psycopg.Error) as refusal:
            self.app.execute("SELECT idempotency.complete('shop', 'slow', %s)", [token])
        self.assertEqual(refusal.exception.sqlstate, "ID001")
        self.go_silent("slow", "succeeded")
        self.assertEqual(len(self.gateway.charges), 1)

    def test_two_reconcilers_share_the_keys(self):
        references = [self.go_silent(f"key {n}", "succeeded")[1] for n in range(40)]
        self.pass_time("2 min")
        self.gateway.when_asked = threading.Barrier(2, timeout=120).wait
        with ThreadPoolExecutor() as threads:
            list(threads.map(reconcile, [self.one, self.other], [self.gateway] * 2))
        self.assertCountEqual(self.gateway.questions, references)
        self.assertEqual(list(self.payments().values()), [1] * 40)

    def test_a_reconciler_that_overruns_its_lease(self):
        def overrun():
            self.gateway.when_asked = lambda: None
            self.pass_time("6 min")
            reconcile(self.other, self.gateway)

        self.go_silent("slow", "succeeded")
        self.pass_time("2 min")
        self.gateway.when_asked = overrun
        reconcile(self.one, self.gateway)
        self.assertEqual(len(self.gateway.questions), 2)
        self.assertEqual(self.payments(), {"ch_0": 1})
