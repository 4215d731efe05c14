"""Reads the SQL that ships beside this module."""

import re
from functools import cache
from pathlib import Path
from typing import Literal

HERE = Path(__file__).parent

PARAMETER = re.compile(r":([a-z_]+)")
INCLUDE = re.compile(r"\{([a-z_]+)\}")
"""Stands for the text of the query so named."""
VALUES = re.compile(r"VALUES\s*\(([^()]*)\)")
"""A query that has this takes many rows in one statement. All of its parameters are in here."""

Dialect = Literal["sqlite", "postgres"]


@cache
def queries(dialect: Dialect) -> dict[str, str]:
    """Loads the shared queries in `queries/` and the dialect's own, by their `-- name:` lines."""
    found: dict[str, str] = {}
    for path in (*sorted((HERE / "queries").glob("*.sql")), HERE / dialect / "queries.sql"):
        _, *parts = re.split(r"^-- name: (\w+)\n", path.read_text("utf-8"), flags=re.MULTILINE)
        found.update(zip(parts[::2], map(_bare, parts[1::2]), strict=True))

    def expanded(text: str) -> str:
        return INCLUDE.sub(lambda use: expanded(found[use[1]]), text)

    return {name: expanded(text) for name, text in found.items()}


def _bare(query: str) -> str:
    return re.sub(r"--.*", "", query).strip().removesuffix(";")


@cache
def migrations(dialect: Dialect) -> list[str]:
    """A store's format version is how many of these scripts it has had."""
    scripts = sorted((HERE / dialect / "migrations").glob("*.sql"))
    return [path.read_text("utf-8") for path in scripts]
