"""What `memory` keeps across runs."""

import re
import unicodedata
import zlib
from collections.abc import Iterator
from typing import Any, NamedTuple

from outlast.state.data import is_huge_integer, thaw
from outlast.state.errors import StoreDamaged
from outlast.store.database import Database, Transaction
from outlast.store.fact_ranking import best_first
from outlast.store.vectors import Embedding, Vectors

MAX_QUERY_WORDS = 200
CANDIDATES = 50
"""The fewest facts that a search by meaning takes from each of its two indexes, to rank."""


class FactChange(NamedTuple):
    """A write to `memory`, attached to the commit of the call that made it."""

    namespace: str
    key: str
    value: bytes | None
    """Frozen data, or None to delete."""
    text: str = ""
    embedding: Embedding | None = None

    def commit(self, transaction: Transaction, now: float) -> None:
        transaction.write("forget_fact", namespace=self.namespace, key=self.key)
        if self.value is not None:
            text, checksum = " ".join(_words(self.text)), _checksum(*self[:2], self.value)
            transaction.write("keep_fact", **self._asdict() | {"text": text}, checksum=checksum)
            if self.embedding:
                self.embedding.keep(transaction, self.namespace, self.key, self.value)


class StoredFact(NamedTuple):
    namespace: str
    key: str
    value: bytes
    checksum: int | None
    """None if format 1 wrote it."""

    def checked_value(self) -> bytes:
        if self.checksum not in (None, _checksum(self.namespace, self.key, self.value)):
            raise StoreDamaged(
                f"The fact {self.key!r} in memory({self.namespace!r}) is not what was written. "
                "Put it again, or restore the store from a backup."
            )
        return self.value

    def text(self) -> str:
        return searchable_text(self.key, thaw(self.checked_value()))


class Facts:
    """Reads and searches the facts in `memory`."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self.vectors = Vectors(database)

    def get(self, namespace: str, key: str) -> bytes | None:
        rows = self._database.read("fact", namespace=namespace, key=key)
        return StoredFact(namespace, key, *rows[0]).checked_value() if rows else None

    def search(self, namespace: str, query: str, limit: int) -> list[tuple[str, bytes]]:
        """Facts with any of the query's words, best first. No word is ever taken as syntax."""
        return [(f.key, f.checked_value()) for f in self._with_words(namespace, query, limit)]

    def search_by_meaning(
        self, namespace: str, query: str, embedding: Embedding, limit: int
    ) -> list[tuple[str, bytes]]:
        """Facts that are near the query's vector or have its words, best first."""
        count, distances = max(limit, CANDIDATES), {}
        facts = {fact.key: fact for fact in self._with_words(namespace, query, count)}
        for key, value, checksum, distance in self.vectors.nearest(embedding, count):
            facts[key], distances[key] = StoredFact(namespace, key, value, checksum), distance
        words = {key: {*_words(fact.text())} for key, fact in facts.items()}
        best = best_first({*_words(query)[:MAX_QUERY_WORDS]}, words, distances)
        return [(key, facts[key].value) for key in best[:limit]]

    def to_embed(self, namespace: str, space: int, limit: int) -> list[StoredFact]:
        return [
            StoredFact(namespace, *row) for row in self.vectors.lacking(namespace, space, limit)
        ]

    def _with_words(self, namespace: str, query: str, limit: int) -> list[StoredFact]:
        words = " OR ".join(f'"{word}"' for word in _words(query)[:MAX_QUERY_WORDS])
        if not words:
            return []
        rows = self._database.read("search_facts", namespace=namespace, query=words, limit=limit)
        return [StoredFact(namespace, *row) for row in rows]

    def all(self) -> Iterator[StoredFact]:
        after = None
        while rows := self._database.read("page_of_facts", after=after):
            after = rows[-1][0]
            yield from (StoredFact(*row[1:]) for row in rows)

    def namespaces(self) -> list[str]:
        return [namespace for (namespace,) in self._database.read("namespaces")]

    def delete_namespace(self, namespace: str) -> None:
        with self._database.transaction(slow=True) as transaction:
            transaction.write("forget_namespace", namespace=namespace)
            transaction.write("forget_vector_spaces", namespace=namespace)


def searchable_text(key: str, data: Any) -> str:
    """What `search` finds a fact by: its key, and the texts and numbers in its value."""
    return " ".join(_texts([key, data]))


def _texts(data: Any) -> Iterator[str]:
    if isinstance(data, dict | list):
        for item in data.values() if isinstance(data, dict) else data:
            yield from _texts(item)
    elif isinstance(data, str | int | float) and not is_huge_integer(data):
        yield str(data)


def _checksum(namespace: str, key: str, value: bytes) -> int:
    return zlib.crc32(value, zlib.crc32(f"{namespace} {key}".encode()))


def _words(text: str) -> list[str]:
    """Splits text into lower-case words without accents, so that both databases agree."""
    bare = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFD", text.lower()))
    text = unicodedata.normalize("NFC", bare)
    return re.findall(r'[^\s"\0\ud800-\udfff]+', re.sub(r"[!-/:-@\[-`{-~]", " ", text))
