"""Makes payments with new keys, on one connection.

For each line "CONTENDER SECONDS" that it reads, it prints how many it made, and how many a second.
"""

import hashlib
import json
import sys
import time
import uuid

import psycopg

from pg_idempotency import Response, once

SCOPE, OPERATION = "shop", "POST /payments"
REQUEST = json.dumps({"cents": 995, "currency": "EUR", "note": "q" * 155})
RESPONSE = b"r" * 300

INSERT = "INSERT INTO bench.payments (cents, reference) VALUES (%s, %s)"
CLAIM = "SELECT outcome, token, status, body FROM baseline.claim(%s, %s, %s, %s)"
COMPLETE = "SELECT baseline.complete(%s, %s, %s, %s, %s)"


def unprotected(conn, key):
    with conn.transaction():
        conn.execute(INSERT, (995, key))


def package(conn, key):
    def work(tx):
        tx.execute(INSERT, (995, key))
        return Response(201, RESPONSE)

    answer = once(conn, scope=SCOPE, key=key, operation=OPERATION, payload=REQUEST, work=work)
    assert answer.outcome == "acquired"


def claim(cursor, key):
    """The baseline hashes the request's bytes, which is less work than a canonical form."""
    fingerprint = hashlib.sha256(REQUEST.encode()).digest()
    outcome, token, _, _ = cursor.execute(CLAIM, (SCOPE, key, fingerprint, OPERATION)).fetchone()
    assert outcome == "acquired"
    return token


def plain(conn, key):
    with conn.transaction():
        cursor = conn.cursor(binary=True)
        token = claim(cursor, key)
        cursor.execute(INSERT, (995, key))
        cursor.execute(COMPLETE, (SCOPE, key, token, 201, RESPONSE))


def pipelined(conn, key):
    """Two round trips.  conn.transaction() would add more, as it syncs the pipeline."""
    with conn.pipeline():
        conn.execute("BEGIN")
        token = claim(conn.cursor(binary=True), key)
        conn.execute(INSERT, (995, key))
        conn.execute(COMPLETE, (SCOPE, key, token, 201, RESPONSE))
        conn.execute("COMMIT")


def main():
    contenders = {pay.__name__: pay for pay in (unprotected, package, plain, pipelined)}
    with psycopg.connect(autocommit=True) as conn:
        for line in sys.stdin:
            name, seconds = line.split()
            pay = contenders[name]
            for _ in range(10):  # which has psycopg prepare, and the server plan
                pay(conn, str(uuid.uuid4()))
            count, start = 0, time.perf_counter()
            while (took := time.perf_counter() - start) < float(seconds):
                pay(conn, str(uuid.uuid4()))
                count += 1
            print(count + 10, count / took, flush=True)


main()
