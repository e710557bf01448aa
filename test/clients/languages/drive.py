"""Sends the requests on stdin through the Python recipe.  See recipes.sh."""

import sys

import psycopg
from idempotent import run_once


class WorkFailed(Exception):
    pass


def main() -> None:
    with psycopg.connect(autocommit=True) as conn:
        for line in sys.stdin:
            key, action, payload = line.rstrip("\n").split("\t")

            def work() -> tuple[int, bytes]:
                conn.execute("INSERT INTO charges VALUES (%s)", (key,))
                if action == "throw":
                    raise WorkFailed
                return 201, b"\\x41\\\\" + bytes(range(256))

            try:
                answer = run_once(conn, "shop", key, "pay", payload, work)
                print(answer.outcome, answer.status, answer.body.hex() or "-")
            except psycopg.Error as error:
                print("error", error.sqlstate)
            except WorkFailed:
                print("thrown")


main()
