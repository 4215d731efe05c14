"""Compares a database's schema with the one that the migrations make."""

from contextlib import closing

import apsw

from outlast.store.database import Row
from outlast.store.sql import migrations
from outlast.store.sqlite.transaction import statement


def differences(found: list[Row]) -> list[str]:
    """What the rows of the query `schema` lack. Others may add to it, as Litestream does."""
    with closing(apsw.Connection(":memory:")) as model:
        for script in migrations("sqlite"):
            model.execute(script)
        expected = _definitions(model.execute(statement("schema")).fetchall())
    actual = _definitions(found)
    return [
        f"Its {what} {'has been changed' if what in actual else 'is missing'}."
        for what, words in expected.items()
        if actual.get(what) != words
    ]


def _definitions(rows: list[Row]) -> dict[str, list[str]]:
    # The text of a full-text index's own tables is SQLite's, and may vary with its release.
    return {
        f"{kind} {name}": [] if name.startswith("facts_text_") else text.split()
        for kind, name, text in rows
    }
