"""How long it takes to list one label's runs among a million, and among a thousand."""

import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any

import apsw

import outlast
from benchmarks.measure import report, sample
from tests.support.servers import Postgres

SIZES, MATCHES, ROUNDS = (1000, 1_000_000), 20, 50

# Each customer has `MATCHES` runs, spread evenly through the store.
FILL = """
WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < {runs})
INSERT INTO runs (id, task, status, seq, checkpoint, created_at, updated_at, labels)
SELECT 'r' || n, 'ticket', 'done', 1, 0, n, n, '{{"customer": "' || (n % {customers}) || '"}}'
FROM numbers;
INSERT INTO labels (label, run) SELECT 'customer=' || (key % {customers}), key FROM runs;
"""


def listing(client: Any) -> float:
    began = time.perf_counter()
    runs = client.list(labels={"customer": "7"})
    seconds = time.perf_counter() - began
    assert [run.labels for run in runs] == [{"customer": "7"}] * MATCHES
    return seconds


def on_sqlite(stack: ExitStack, fill: str) -> Any:
    store = Path(stack.enter_context(tempfile.TemporaryDirectory()), "store")
    client = stack.enter_context(outlast.sync.connect(store))
    with closing(apsw.Connection(str(store / "store.db"))) as database:
        database.execute(fill)
    return client


def on_postgres(stack: ExitStack, fill: str) -> Any:
    postgres = stack.enter_context(Postgres())
    postgres.empty()
    workdir = stack.enter_context(tempfile.TemporaryDirectory())
    client = stack.enter_context(outlast.sync.connect(postgres.url, workdir=workdir))
    postgres.sql(f"SET search_path = outlast; {fill} ANALYZE runs, labels")
    return client


def main() -> None:
    trials: dict[str, Callable[[], float]] = {}
    with ExitStack() as stack:
        for name, open_store in (("SQLite", on_sqlite), ("PostgreSQL", on_postgres)):
            for runs in SIZES:
                client = open_store(stack, FILL.format(runs=runs, customers=runs // MATCHES))
                trials[f"{name}, among {runs:,}"] = partial(listing, client)
        title = f"One label's {MATCHES} runs. Target: within 5 times the same among 1,000."
        report(title, sample(trials, ROUNDS))


if __name__ == "__main__":
    main()
