"""The faults that are injected inside a drilled worker's process."""

import re
import resource
from pathlib import Path
from typing import NoReturn

from outlast.state.errors import StoreAway
from outlast.store.rows import Commit
from outlast.store.store import Store

HEADROOM = 16 << 20


def exhaust_memory() -> NoReturn:
    """Limit the process to a little more memory than it has, and allocate until that fails."""
    used = int(re.findall(r"VmData:\s+(\d+)", Path("/proc/self/status").read_text())[0]) << 10
    before = resource.getrlimit(resource.RLIMIT_DATA)
    resource.setrlimit(resource.RLIMIT_DATA, (used + HEADROOM, before[1]))
    allocated = []
    try:
        while True:
            allocated.append(bytes(4 << 20))
    finally:
        allocated.clear()
        resource.setrlimit(resource.RLIMIT_DATA, before)


def lose_next_reply(store: Store) -> None:
    """Let the next transaction with a commit land, but tell its writer that it failed."""
    commit = store._commit

    def losing(commits: list[Commit]) -> NoReturn:
        commit(commits)
        del vars(store)["_commit"]
        raise StoreAway("The drill has dropped the reply to a commit.")

    vars(store)["_commit"] = losing
