"""Makes the harness's calls through the Python package.  package.c has the protocol."""

import logging
import os
import sys
from datetime import timedelta

import psycopg
from psycopg_pool import ConnectionPool

from pg_idempotency import ConnectionLostError, OutcomeUnknownError, Response, once, once_external

RECORD = """SELECT token::text, microseconds(created_at), attempt, coalesce(checkpoint, '0')
              FROM idempotency.idempotency_keys WHERE scope = %(scope)s AND key = %(key)s"""
EFFECT = "INSERT INTO effects SELECT %s, %s, at, at FROM microseconds(clock_timestamp()) at"


class ThrownError(Exception):
    pass


def ask(record, derived_key):
    print("work", *record, derived_key, flush=True)
    state, status, body = input().split()
    result = {"by": record[0]}
    return state, Response(int(status), bytes.fromhex(body[2:]), result, state == "failed")


def in_transaction(pool, request):
    def work(tx):
        record = tx.execute(RECORD, request).fetchone()
        state, response = ask(record, "-")
        if state != "failed":
            tx.execute(EFFECT, (request["key"], record[0]))
        if state == "thrown":
            raise ThrownError
        return response

    return once(pool, work=work, **request)


def outside(pool, request):
    def work(attempt):
        with pool.connection() as connection:
            record = connection.execute(RECORD, request).fetchone()
        # Only the owner can do this, so the record just read was this attempt's.
        attempt.save_checkpoint(attempt.attempt)
        state, response = ask(record, attempt.derived_key)
        if state == "thrown":
            raise ThrownError
        if state == "released":
            attempt.release()
        return response

    return once_external(pool, work=work, **request)


def call(pool, kind, scope, key, *numbers):
    number, takeover = int(numbers[0]), numbers[4] == "1"
    ttl, lease, wait = (timedelta(milliseconds=int(text)) for text in numbers[1:4])
    request = {"scope": scope, "key": key, "payload": {"request": number}}
    request |= {"subject": number, "ttl": ttl, "wait": wait}
    try:
        if kind == "once":
            answer = in_transaction(pool, request)
        else:
            answer = outside(pool, request | {"lease": lease, "takeover": takeover})
    except ThrownError:
        return "thrown"
    except (ConnectionLostError, OutcomeUnknownError):
        return "lost"
    except Exception as error:
        if code := getattr(error, "sqlstate", None):
            return code
        if isinstance(error, psycopg.OperationalError):
            return "lost"
        raise
    state = "failed" if answer.failed else "completed"
    by = answer.result["by"] if answer.result else ""
    return f"{answer.outcome} {state} {answer.status} \\x{answer.body.hex()} {by}"


def main():
    # The pool and the package report each connection and each lease that a fault has taken.
    logging.disable(logging.ERROR)
    with ConnectionPool(min_size=2, kwargs={"autocommit": os.getpid() % 2 == 0}) as pool:
        for line in sys.stdin:
            print(call(pool, *line.split()), flush=True)


main()
