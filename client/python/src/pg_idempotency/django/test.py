"""For tests that commit.  Django empties its own tables after them, but not the keys."""

from typing import Any

from django import test
from django.core import mail
from django.db import DEFAULT_DB_ALIAS, connections

__all__ = ["TransactionTestCase", "clear_keys"]


def clear_keys(using: str = DEFAULT_DB_ALIAS) -> None:
    """Deletes every key of a test database."""
    if not hasattr(mail, "outbox"):  # which Django's test environment adds
        raise RuntimeError("clear_keys() deletes every key, so it runs only in Django's tests")
    connection = connections[using]
    if connection.vendor != "postgresql":
        return
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_catalog.to_regclass('idempotency.idempotency_keys') IS NOT NULL")
        if cursor.fetchone()[0]:
            cursor.execute("DELETE FROM idempotency.idempotency_keys")


class TransactionTestCase(test.TransactionTestCase):
    """Django's, which also empties the keys after each test."""

    def run(self, result: Any = None) -> Any:
        # Cleanups run last to first, so this one follows the test's own.
        for alias in connections if "__all__" in self.databases else self.databases:
            self.addCleanup(clear_keys, alias)
        return super().run(result)
