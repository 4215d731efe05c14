"""Measures the memory that a command holds, over all its processes.

A resource limit would bind each process alone, count memory that is only reserved, and leave the
command to fail in some way of its own. A control group needs privileges.
"""

import os
import re
from collections.abc import Sequence
from contextlib import suppress

from outlast.workspace.processes import process_tree, read

RESIDENT = re.compile(rb"^(?:RssAnon|RssShmem|VmSwap):\s+(\d+) kB", re.MULTILINE)
OWN_SHARE = re.compile(rb"^(?:Pss_Anon|Pss_Shmem|SwapPss):\s+(\d+) kB", re.MULTILINE)


def exceeds_limit(limit: int, supervisor: int, scratch: Sequence[str]) -> bool:
    """Whether the supervisor's descendants hold more than `limit` bytes. 0 is no limit.

    Files count too if they are in `scratch`, the command's directories that are held in memory.
    """
    if not limit:
        return False
    _, *pids = list(process_tree(supervisor)) or [supervisor]
    room = limit - sum(_used(f"/proc/{pid}/root{path}") for pid in pids[:1] for path in scratch)
    if sum(_total(RESIDENT, read(pid, "status")) for pid in pids) <= room:
        return False
    # That sum counted shared pages once for each process. Proportional sizes are exact, but slow.
    shares = {pid: read(pid, "smaps_rollup") for pid in pids}
    return room < sum(
        _total(OWN_SHARE, text) if text else _total(RESIDENT, read(pid, "status"))
        for pid, text in shares.items()
    )


def out_of_memory_notice(limit: int) -> str:
    return (
        f"\n[outlast killed this command: it used more than {limit >> 20:,} MiB of memory. "
        "Use less, or start the worker with a higher OUTLAST_MEMORY.]\n"
    )


def _total(fields: re.Pattern[bytes], text: bytes) -> int:
    return sum(map(int, fields.findall(text))) << 10


def _used(directory: str) -> int:
    with suppress(OSError):
        status = os.statvfs(directory)
        return (status.f_blocks - status.f_bfree) * status.f_frsize
    return 0
