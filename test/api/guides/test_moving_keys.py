"""docs/guides/moving-keys.md: count the payments while instances of two kinds serve."""

import itertools
import threading
import time
import unittest
from concurrent.futures import ThreadPoolExecutor

from guide import connect, define, doc_block
from old_stores import OldRedis, OldTable, start_redis

GUIDE = define(
    doc_block("docs/guides/moving-keys.md", "def with_old_store"),
    doc_block("docs/guides/moving-keys.md", "def with_new_store"),
    doc_block("docs/guides/moving-keys.md", "def with_both_stores"),
    doc_block("docs/guides/moving-keys.md", "def import_from_redis"),
)
BUSY = GUIDE["BUSY"]
INSTANCES = 4
KEYS_PER_STEP = 12


def setUpModule():
    with connect() as conn:
        conn.execute("""
            CREATE TABLE moved_payments (id serial, key text);
            CREATE TABLE old_keys (scope text, key text, status integer, body bytea,
                                   created_at timestamptz DEFAULT now(), PRIMARY KEY (scope, key));
            CREATE ROLE mover LOGIN;
            SELECT idempotency.grant_access('mover', 'operator');
            GRANT SELECT ON old_keys TO mover""")
        conn.execute(doc_block("docs/guides/moving-keys.md", "CREATE FUNCTION carry_over"))


class Moving:
    """The tests, for a subclass that gives old_store() and import_keys()."""

    def setUp(self):
        self.conn = self.enterContext(connect())
        self.mover = self.enterContext(connect(user="mover"))
        self.connections = [self.enterContext(connect()) for _ in range(INSTANCES)]
        self.serving = {conn: threading.Lock() for conn in self.connections}
        self.threads = self.enterContext(ThreadPoolExecutor(INSTANCES + 1))
        self.conn.execute("TRUNCATE moved_payments, old_keys, idempotency.idempotency_keys")
        self.numbers = itertools.count()
        self.keys = []
        self.answers = {}

    def serve(self, code, key, conn=None, meanwhile=lambda: None):
        """One request to an instance with the "old" or "new" code, or with "both"."""
        conn = conn or self.conn

        def pay():
            (number,) = conn.execute(
                "INSERT INTO moved_payments (key) VALUES (%s) RETURNING id", [key]
            ).fetchone()
            meanwhile()
            return 402 if number % 5 == 0 else 201, b"payment %d \xff" % number

        if code == "old":
            return GUIDE["with_old_store"](self.old_store(conn), "shop", key, pay)
        if code == "both":
            return GUIDE["with_both_stores"](self.old_store(conn), conn, "shop", key, "5", pay)
        return GUIDE["with_new_store"](conn, "shop", key, "5", pay)

    def retry_while_busy(self, code, key, conn):
        deadline = time.monotonic() + 120
        while time.monotonic() < deadline:
            with self.serving[conn]:
                if (answer := self.serve(code, key, conn)) != BUSY:
                    return answer
            time.sleep(0.001)
        raise TimeoutError(key)

    def traffic(self, *codes):
        """Sends some new keys, and every earlier one again, to all instances at the same moment."""
        self.keys += [f"key:{next(self.numbers)}" for _ in range(KEYS_PER_STEP)]
        together = threading.Barrier(INSTANCES, timeout=120)

        def instance(code, conn):
            for key in reversed(self.keys):
                together.wait()
                self.answers.setdefault(key, set()).add(self.retry_while_busy(code, key, conn))

        list(self.threads.map(instance, itertools.cycle(codes), self.connections))

    def payments(self):
        return dict(self.conn.execute("SELECT key, count(*) FROM moved_payments GROUP BY key"))

    def assert_paid_once(self):
        self.assertEqual(self.payments(), dict.fromkeys(self.keys, 1))
        self.assertEqual(
            {key: len(answers) for key, answers in self.answers.items()},
            dict.fromkeys(self.keys, 1),
        )

    def test_every_step_pays_once(self):
        for codes in (["old"], ["old", "both"], ["both"]):
            self.traffic(*codes)
            self.assert_paid_once()

        imported = self.threads.submit(self.import_keys)
        self.traffic("both")
        imported.result()
        self.assert_paid_once()

        for codes in (["both", "new"], ["new"], ["new", "both"]):
            self.traffic(*codes)
            self.assert_paid_once()
        self.assertEqual({key: {self.serve("new", key)} for key in self.keys}, self.answers)

    def test_neighbours_refuse_a_duplicate_of_a_running_request(self):
        for first, second in [("old", "both"), ("both", "old"), ("both", "new"), ("new", "both")]:
            key = f"{first} then {second}"

            def duplicate(key=key, second=second):
                self.assertEqual(self.serve(second, key, self.connections[0]), BUSY)

            answer = self.serve(first, key, meanwhile=duplicate)
            self.assertEqual(self.serve(second, key), answer)
        self.assertEqual(list(self.payments().values()), [1] * 4)

    def test_skipping_a_step_pays_twice(self):
        self.serve("old", "not imported")
        self.serve("new", "not imported")
        self.import_keys()
        self.serve("new", "side by side")
        self.serve("old", "side by side")
        self.assertEqual(self.payments(), {"not imported": 2, "side by side": 2})

    def test_a_dead_instance_leaves_its_key_in_doubt(self):
        with self.assertRaises(ZeroDivisionError):
            self.serve("old", "cut off", meanwhile=lambda: 1 / 0)
        self.conn.execute("UPDATE old_keys SET created_at = created_at - interval '31 s'")
        self.import_keys()
        self.assertEqual(self.serve("new", "cut off"), BUSY)
        self.assertEqual(
            self.conn.execute("SELECT key FROM idempotency.in_doubt").fetchall(), [("cut off",)]
        )
        self.assertEqual(self.payments(), {"cut off": 1})

    def test_a_key_released_here_and_paid_there_is_imported(self):
        self.conn.execute("""
            SELECT idempotency.release('shop', 'retried', token)
              FROM idempotency.claim('shop', 'retried', idempotency.fingerprint('5'), 'pay')""")
        answer = self.serve("old", "retried")
        self.import_keys()
        self.import_keys()
        self.assertEqual(self.serve("new", "retried"), answer)
        self.assertEqual(self.payments(), {"retried": 1})


class FromTable(Moving, unittest.TestCase):
    def old_store(self, conn):
        return OldTable(conn)

    def import_keys(self):
        self.mover.execute(doc_block("docs/guides/moving-keys.md", "FROM old_keys"))


class FromRedis(Moving, unittest.TestCase):
    def setUp(self):
        self.redis = start_redis(self.addCleanup)
        super().setUp()

    def old_store(self, conn):
        return OldRedis(self.redis)

    def import_keys(self):
        GUIDE["import_from_redis"](self.redis, self.mover, self.wait_for_running_requests)

    def wait_for_running_requests(self):
        """Returns once the requests that had begun have ended, however slow the machine is."""
        for lock in self.serving.values():
            with lock:
                pass
