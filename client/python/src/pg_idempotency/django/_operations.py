from typing import Any

from django.db import router
from django.db.migrations.operations.base import Operation

from .. import install
from .._install import Grants


class Install(Operation):
    """install() as a migration.  Reversing it leaves the keys, which retries still need."""

    reduces_to_sql = False

    def __init__(self, *, update: bool = False, grant: Grants | None = None) -> None:
        self.update = update
        self.grant = grant

    def state_forwards(self, app_label: str, state: Any) -> None:
        pass

    def database_forwards(
        self, app_label: str, schema_editor: Any, from_state: Any, to_state: Any
    ) -> None:
        connection = schema_editor.connection
        if connection.vendor == "postgresql" and router.allow_migrate(connection.alias, app_label):
            install(connection, update=self.update, grant=self.grant)

    def database_backwards(
        self, app_label: str, schema_editor: Any, from_state: Any, to_state: Any
    ) -> None:
        pass

    def describe(self) -> str:
        return "Install or update pg_idempotency" if self.update else "Install pg_idempotency"
