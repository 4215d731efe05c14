"""What `memory` keeps across runs."""

import re
import unicodedata
from typing import NamedTuple

from outlast.store.database import Database, Transaction

MAX_QUERY_WORDS = 200


class FactChange(NamedTuple):
    """A write to `memory`, attached to the commit of the call that made it."""

    namespace: str
    key: str
    value: bytes | None
    """Frozen data, or None to delete."""
    text: str = ""

    def commit(self, transaction: Transaction, now: float) -> None:
        transaction.write("forget_fact", **self._asdict())
        if self.value is not None:
            transaction.write("keep_fact", **self._asdict() | {"text": " ".join(_words(self.text))})


class Facts:
    """Reads and searches the facts in `memory`."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def get(self, namespace: str, key: str) -> bytes | None:
        rows = self._database.read("fact", namespace=namespace, key=key)
        return rows[0][0] if rows else None

    def search(self, namespace: str, query: str, limit: int) -> list[tuple[str, bytes]]:
        """Facts with any of the query's words, best first. No word is ever taken as syntax."""
        words = " OR ".join(f'"{word}"' for word in _words(query)[:MAX_QUERY_WORDS])
        if not words:
            return []
        return self._database.read("search_facts", namespace=namespace, query=words, limit=limit)


def _words(text: str) -> list[str]:
    """Splits text into lower-case words without accents, so that both databases agree."""
    bare = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFD", text.lower()))
    text = unicodedata.normalize("NFC", bare)
    return re.findall(r'[^\s"\0\ud800-\udfff]+', re.sub(r"[!-/:-@\[-`{-~]", " ", text))
