"""One module a system. Each has:

- `PACKAGES` and `SETTINGS`, for the report;
- `STYLES`: for each of its databases, the ways to run it. All are tried, and the best counts;
- `serve(job, work)`, which starts or resumes the job's runs and does not return;
- perhaps `prepare(job)`, which makes its tables in an empty store;
- perhaps `environment()`, which gives further variables for its process.
"""

import importlib
import threading
from collections.abc import Callable, Iterable
from types import ModuleType

PEERS = ("langgraph", "dbos", "absurd", "temporal")
NAMES = ("floor", "outlast", *PEERS)


def load(name: str) -> ModuleType:
    return importlib.import_module(f"{__name__}.{name}")


def in_threads(run: Callable[[str], object], ids: Iterable[str]) -> None:
    threads = [threading.Thread(target=run, args=(id,)) for id in ids]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
