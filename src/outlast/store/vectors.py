"""The vectors of the facts in `memory`.

Vectors can be compared only if one model made them. So each belongs to a space, which stands for
one model in one namespace, and a fact has at most one vector in each space. A vector goes when its
fact is overwritten or deleted, and can always be made again from the fact.

They are kept in ordinary columns. Only `nearest` needs sqlite-vec or pgvector.
"""

import hashlib
import math
import struct
import zlib
from collections.abc import Iterator, Sequence
from operator import mul
from typing import Any, NamedTuple

from outlast.store.database import Database, Row, Transaction

SAME_MODEL = 0.98
"""The least similarity of two vectors that one model gives for one text. They do vary a little."""


class Embedding(NamedTuple):
    space: int
    vector: bytes
    """Little-endian 32-bit floats, of length 1 unless all are 0."""

    def keep(self, transaction: Transaction, namespace: str, key: str, value: bytes) -> None:
        """Makes this the fact's vector, unless the fact no longer has that `value`."""
        fact = {"namespace": namespace, "key": key, "value": value}
        transaction.write("keep_vector", **fact, **self.params(), checksum=zlib.crc32(self.vector))

    def params(self) -> dict[str, Any]:
        """SQLite's queries take the packed `vector`, and PostgreSQL's its `numbers`."""
        return {"space": self.space, "vector": self.vector, "numbers": _numbers(self.vector)}


class Vectors:
    """Finds spaces, and the facts in them. A fact comes as its key, its value and its checksum."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._is_enabled = False

    def enable(self) -> None:
        """Raises `StoreError` unless the database can compare vectors."""
        if not self._is_enabled:
            self._database.enable_vectors()
            self._is_enabled = True

    def space(self, namespace: str, model: str, sample: bytes) -> int:
        """Finds or adds the space of a model.

        Where a name does not say which model it is, `sample` is its vector for a fixed text.
        """
        for space, known in self._database.read("vector_spaces", namespace=namespace, model=model):
            if known == sample or sum(map(mul, _numbers(known), _numbers(sample))) >= SAME_MODEL:
                return int(space)
        space = space_id(namespace, model, sample)
        with self._database.transaction() as transaction:
            transaction.write(
                "add_vector_space", space=space, namespace=namespace, model=model, sample=sample
            )
        return space

    def lacking(self, namespace: str, space: int, limit: int) -> list[Row]:
        """Some of the namespace's facts that have no vector in this space."""
        return self._database.read("facts_to_embed", namespace=namespace, space=space, limit=limit)

    def add(self, namespace: str, embedded: Sequence[tuple[str, bytes, Embedding]]) -> None:
        """Keeps each vector for the fact with that key and value. Repeating this is harmless."""
        for key, value, embedding in embedded:
            # One at a time, so that no fact stays locked while this waits for another.
            with self._database.transaction() as transaction:
                embedding.keep(transaction, namespace, key, value)

    def nearest(self, query: Embedding, limit: int) -> list[Row]:
        """The facts nearest to the query, each followed by its cosine distance."""
        self.enable()
        rows = self._database.read_vectors("nearest_facts", **query.params(), limit=limit)
        # A vector of zeros has no direction, and so no distance.
        return [row for row in rows if row[-1] is not None and math.isfinite(row[-1])]

    def damaged(self) -> Iterator[tuple[str, str]]:
        """The namespace and key of each fact with a vector that is not what was written."""
        after = 0
        while rows := self._database.read("page_of_vectors", after=after):
            after = rows[-1][0]
            for _, namespace, key, vector, checksum in rows:
                if zlib.crc32(vector if isinstance(vector, bytes) else _pack(vector)) != checksum:
                    yield namespace, key


def space_id(namespace: str, model: str, sample: bytes) -> int:
    digest = hashlib.sha256(f"{namespace}\0{model}\0".encode() + sample).digest()
    return int.from_bytes(digest[:7])


def unit_vector(numbers: Sequence[float]) -> bytes:
    """Packs finite numbers as they are stored."""
    length = math.hypot(*numbers) or 1
    # Rounding leaves nothing so small that PostgreSQL refuses it, and adding 0 leaves no -0.
    return _pack([round(number / length, 12) + 0.0 for number in numbers])


def _pack(numbers: Sequence[float]) -> bytes:
    return struct.pack(f"<{len(numbers)}f", *numbers)


def _numbers(vector: bytes) -> list[float]:
    return [*struct.unpack(f"<{len(vector) // 4}f", vector)]
