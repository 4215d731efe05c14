"""A mirror saved beside its working copy, so that the next worker need not read every file.

It is only a cache. It says what a file with a certain status held, so an old one is still true,
and one that is missing, torn or from elsewhere only costs time.
"""

import ctypes
import gc
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import msgpack

from outlast.store.blobs import digest_of
from outlast.workspace.mirror import Mirror
from outlast.workspace.node import CTIME, LINKS, MODE, Folded, Node

FORMAT = b"outlast index 3\n"
BOOT_ID = Path("/proc/sys/kernel/random/boot_id")
AT_FDCWD, STATX_MOUNT_IDS, STATX_SIZE, STX_MNT_ID = -100, 0x5000, 256, slice(144, 152)


def save_index(mirror: Mirror, path: Path) -> None:
    def row(node: Node) -> tuple[Any, ...]:
        status = node.status
        if node in mirror.doubted:
            status = (*status[:CTIME], -1, *status[CTIME + 1 :])
        if not (node.is_directory or node.link or node in mirror.unkept):
            return node.name, status, node.content, None
        folded = node.folded or _folded(mirror, node)
        below = [] if folded else [row(child) for child in node.children.values()]
        totals = mirror.totals(node) if folded or below else None
        more = node.link, mirror.unkept.get(node), totals, below, folded
        return node.name, status, node.content, more

    mirror.unindexed = 0
    with suppress(OSError, OverflowError):
        data = msgpack.packb([row(top) for top in mirror.root.children.values()])
        draft = path.with_suffix(".draft")
        draft.write_bytes(_seal(data, path) + data)
        draft.replace(path)


def _folded(mirror: Mirror, directory: Node) -> Folded | None:
    files = [file for _, file in sorted(directory.children.items())]
    for file in files:
        ordinary = stat.S_ISREG(file.status[MODE]) and file.status[LINKS] == 1 and not file.link
        if not ordinary or file in mirror.doubted or file in mirror.unkept:
            return None
    if not files:
        return None
    statuses, contents = [file.status for file in files], [file.content for file in files]
    return Folded(
        b"/".join(file.name for file in files), msgpack.packb(statuses), msgpack.packb(contents)
    )


def load_index(mirror: Mirror, path: Path) -> None:
    def add(parent: Node, rows: Any) -> None:
        for name, status, content, more in rows:
            node = mirror.add(parent, name, status, content)
            if more:
                node.link, unkept, node.totals, below, folded = more
                if unkept:
                    mirror.unkept[node] = unkept
                if folded:
                    node.fold(Folded(*folded))
                    mirror.count += folded[0].count(b"/") + 1
                add(node, below)

    with suppress(OSError), path.open("rb") as file:
        seal, data = file.read(32), file.read()
        if seal == _seal(data, path):
            with _collector_paused():
                add(mirror.root, msgpack.unpackb(data, use_list=False))


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Nothing that loading makes is garbage, and searching it for some takes most of the time."""
    if not gc.isenabled():  # By the application, or by another thread that will enable it.
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


def _seal(data: bytes, path: Path) -> bytes:
    """Working copies are not synced, so a power cut can keep a file's status and lose its bytes.

    An index therefore holds only for as long as its filesystem stays mounted.
    """
    return digest_of(FORMAT + BOOT_ID.read_bytes() + _mount(path.parent) + digest_of(data))


def _mount(directory: Path) -> bytes:
    statx = getattr(ctypes.CDLL(None), "statx", None)
    found = ctypes.create_string_buffer(STATX_SIZE)
    if not statx or statx(AT_FDCWD, os.fsencode(directory), 0, STATX_MOUNT_IDS, found):
        raise OSError("The mount cannot be identified")
    return found.raw[STX_MNT_ID]
