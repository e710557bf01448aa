"""The Python package, as Drivers.pm drives it."""

import json
import sys
from dataclasses import replace

import psycopg

from pg_idempotency import Response, once, once_external, run

PAID = Response(201, b"\\x41\\\\" + bytes(range(256)), {"amount": 149.99, "note": "café"})


def send(conn, call, key, payload):
    def pay(db):
        db.execute("INSERT INTO payments (tag) VALUES (%s)", [key])
        return PAID

    request = {"scope": "shop", "key": key, "operation": "POST /payments", "payload": payload}
    match call:
        case "once":
            return once(conn, **request, work=pay)
        case "fail":
            return once(conn, **request, work=lambda tx: replace(pay(tx), status=402, failed=True))
        case "external":
            return once_external(
                conn, **request, work=lambda it: Response(201, str(it.derived_key))
            )
        case "run":
            return run(conn, **request, work="pay")


with psycopg.connect(autocommit=True) as connection:
    for line in sys.stdin:
        try:
            answer = send(connection, *line.rstrip("\n").split("\t"))
            stored = json.dumps(answer.result), json.dumps(answer.failed)
            print(answer.outcome, answer.status, answer.body.hex(), *stored, sep="\t", flush=True)
        except psycopg.Error as error:
            print("error", error.sqlstate, sep="\t", flush=True)
