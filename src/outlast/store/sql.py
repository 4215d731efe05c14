"""Reads the SQL that ships beside this module."""

import re
from functools import cache
from pathlib import Path

HERE = Path(__file__).parent


@cache
def queries() -> dict[str, str]:
    """Every query in `queries/`, under the name in its `-- name:` line."""
    found: dict[str, str] = {}
    for path in sorted((HERE / "queries").glob("*.sql")):
        _, *parts = re.split(r"^-- name: (\w+)\n", path.read_text("utf-8"), flags=re.MULTILINE)
        found.update(zip(parts[::2], map(str.strip, parts[1::2]), strict=True))
    return found


@cache
def migrations() -> list[str]:
    """The scripts in `migrations/`. A store's format version is how many it has had."""
    return [path.read_text("utf-8") for path in sorted((HERE / "migrations").glob("*.sql"))]
