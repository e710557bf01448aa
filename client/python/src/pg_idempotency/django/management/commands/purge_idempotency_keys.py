from argparse import ArgumentParser
from typing import Any

from django.core.management.base import BaseCommand
from django.db import DEFAULT_DB_ALIAS, connections

from pg_idempotency import purge


class Command(BaseCommand):
    help = "Deletes the idempotency keys that have expired."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--database", default=DEFAULT_DB_ALIAS, choices=tuple(connections))
        parser.add_argument(
            "--batch-size", type=int, default=1000, help="How many each transaction deletes."
        )

    def handle(self, *args: Any, **options: Any) -> str | None:
        count = purge(connections[options["database"]], batch_size=options["batch_size"])
        return f"Expired keys deleted: {count}" if options["verbosity"] else None
