"""Turns on the extension that compares vectors. Nothing that is stored depends on it."""

from outlast.state.errors import StoreError
from outlast.state.url import DatabaseURL
from outlast.store.database import Database


def enable(database: Database, url: DatabaseURL) -> None:
    found = database.read("pgvector")
    if not found:
        raise StoreError(
            f"memory(embed=...) needs pgvector, which the server of {url} lacks. Install it "
            "there, as with: apt install postgresql-VERSION-pgvector"
        )
    [(is_created, may_create)] = found
    if is_created:
        return
    if not may_create:
        raise StoreError(
            f"memory(embed=...) needs pgvector, which is not turned on in {url}. "
            "As that database's administrator, run: CREATE EXTENSION vector"
        )
    with database.transaction(slow=True) as transaction:
        transaction.write("lock_migrations")
        transaction.write("add_pgvector")
