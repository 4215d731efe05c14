"""A search by meaning among 100,000 facts, against one among 1,000.

The vectors are random, with the 384 dimensions of a small model, so no model's time is counted.
"""

import random
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import outlast
from benchmarks.measure import report
from outlast.runtime.builtins.embedders import SAMPLE_TEXT
from outlast.state.data import freeze
from outlast.store.facts import FactChange
from outlast.store.store import Store
from outlast.store.vectors import Embedding, unit_vector
from tests.support.servers import PostgresWithPgvector

SIZES = 1000, 100_000
DIMENSIONS = 384
TRIALS = 9
MAX_RATIO = 5


def embed(texts: list[str]) -> list[list[float]]:
    dice = map(random.Random, texts)
    return [[die.random() - 0.5 for _ in range(DIMENSIONS)] for die in dice]


def fill(store: Store, numbers: range) -> None:
    """Writes what `put` would, but many facts to a commit."""
    sample = unit_vector(embed([SAMPLE_TEXT])[0])
    space = store.facts.vectors.space("facts", f"embed/{DIMENSIONS}", sample)
    for start in numbers[::200]:
        texts = [f"fact {number}" for number in range(start, start + 200)]
        vectors = [*map(unit_vector, embed(texts))]
        with store.database.transaction(slow=store.database.directory is None) as transaction:
            for text, vector in zip(texts, vectors, strict=True):
                change = FactChange("facts", text, freeze(text), text, Embedding(space, vector))
                change.commit(transaction, 0)


@outlast.step
async def timed_search(query: str) -> float:
    began = time.perf_counter()
    await outlast.memory("facts", embed).search(query)
    return time.perf_counter() - began


@outlast.task
async def searches() -> list[float]:
    return [await timed_search(f"question{trial}") for trial in range(TRIALS + 1)][1:]


def measure(title: str, place: Path | str, settle: Callable[[], object] = lambda: None) -> None:
    seconds, have = {}, 0
    for size in SIZES:
        with outlast.sync.connect(place) as client:
            fill(client._store, range(have, size))
        settle()
        seconds[f"{size:,} facts"], have = outlast.run(searches(), id=str(size), store=place), size
    report(title, seconds)
    few, many = map(statistics.median, seconds.values())
    print(f"{many / few:.0f} times as long. The target is {MAX_RATIO}.\n", flush=True)


def main() -> None:
    with tempfile.TemporaryDirectory() as directory:
        measure("A search by meaning, on SQLite", Path(directory, "store"))
    with PostgresWithPgvector() as server:
        vacuum = partial(server.sql, "VACUUM ANALYZE")  # Autovacuum would, within a minute.
        measure("A search by meaning, on PostgreSQL", server.url, vacuum)


if __name__ == "__main__":
    main()
