"""The faults that a drilled worker brings on itself."""

import re
import resource
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn

from outlast.state.errors import StoreAway
from outlast.store.database import Transaction
from outlast.store.rows import Commit
from outlast.store.store import Store

HEADROOM = 16 << 20


def exhaust_memory() -> NoReturn:
    """Caps the process a little above what it has, and allocates until that fails."""
    used = int(re.findall(r"VmData:\s+(\d+)", Path("/proc/self/status").read_text())[0]) << 10
    before = resource.getrlimit(resource.RLIMIT_DATA)
    resource.setrlimit(resource.RLIMIT_DATA, (used + HEADROOM, before[1]))
    hoard = []
    try:
        while True:
            hoard.append(bytes(4 << 20))
    finally:
        hoard.clear()
        resource.setrlimit(resource.RLIMIT_DATA, before)


def lose_next_reply(store: Store) -> None:
    """The next transaction that holds a commit lands, and its writer is told that it failed."""
    transaction, apply, held_one = store.database.transaction, store._commit, False

    def noting(into: Transaction, commits: list[Commit]) -> list[None]:
        nonlocal held_one
        held_one = True
        return apply(into, commits)

    @contextmanager
    def losing(*, slow: bool = False) -> Iterator[Any]:
        with transaction(slow=slow) as opened:
            yield opened
        if held_one:
            del vars(store)["_commit"], vars(store.database)["transaction"]
            raise StoreAway("The drill has dropped the reply to a commit.")

    vars(store.database)["transaction"], vars(store)["_commit"] = losing, noting
