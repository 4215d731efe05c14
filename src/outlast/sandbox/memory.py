"""Measures the memory that a sandbox holds, over all its processes.

The worker measures because the kernel's limits do not fit. `setrlimit` applies to each process
separately, counts memory that is only reserved, and makes each program fail in a different way. A
control group needs privileges.
"""

import os
import re
from collections.abc import Sequence
from contextlib import suppress

from outlast._processes import process_tree, read

RESIDENT = re.compile(rb"^(?:RssAnon|RssShmem|VmSwap):\s+(\d+) kB", re.MULTILINE)
PRIVATE = re.compile(rb"^(?:RssAnon|VmSwap):\s+(\d+) kB", re.MULTILINE)
OWN_SHARE = re.compile(rb"^(?:Pss_Anon|Pss_Shmem|SwapPss):\s+(\d+) kB", re.MULTILINE)


def memory_left(limit: int, top: int, scratch: Sequence[str]) -> int:
    """How many bytes the descendants of `top` are below `limit`, or less than 0 if above it.

    Files count too if they are in `scratch`, the sandbox's directories that are held in memory.
    """
    _, *pids = list(process_tree(top)) or [top]
    # Look through the last process, since the first is the supervisor, whose root is hidden.
    room = limit - sum(_used(f"/proc/{pid}/root{path}") for pid in pids[-1:] for path in scratch)
    if (left := room - sum(_total(RESIDENT, read(pid, "status")) for pid in pids)) >= 0:
        return left
    # That sum counted shared pages once for each process. Proportional sizes are exact, but slow.
    shares = {pid: read(pid, "smaps_rollup") for pid in pids}
    return room - sum(
        _total(OWN_SHARE, text) if text else _total(RESIDENT, read(pid, "status"))
        for pid, text in shares.items()
    )


def private_memory(pid: int) -> int:
    return _total(PRIVATE, read(pid, "status"))


def out_of_memory_notice(what: str, limit: int) -> str:
    return (
        f"\n[outlast killed {what}: it used more than {limit >> 20:,} MiB of memory. "
        "Use less, or start the worker with a higher OUTLAST_MEMORY.]\n"
    )


def _total(fields: re.Pattern[bytes], text: bytes) -> int:
    return sum(map(int, fields.findall(text))) << 10


def _used(directory: str) -> int:
    with suppress(OSError):
        status = os.statvfs(directory)
        return (status.f_blocks - status.f_bfree) * status.f_frsize
    return 0
