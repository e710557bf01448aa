"""Takes the portable script and the licence from the repository into the package."""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

SHARED = {"sql/portable.sql": "portable.sql", "LICENSE": "LICENSE"}


class SharedFiles(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        root = Path(self.root)
        if (root / "PKG-INFO").exists():  # a source archive has them already
            return
        package = "src/pg_idempotency" if self.target_name == "sdist" else "pg_idempotency"
        for source, name in SHARED.items():
            build_data["force_include"][str(root.parents[1] / source)] = f"{package}/{name}"
