"""Saves a mirror beside its working copy, so that the next worker need not read every file.

The index is only a cache. It records the digest that a file had at a certain status, so an old
index is still true, and one that is missing, torn or from another machine only costs time.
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
from outlast.workspace.node import CTIME, LINKS, MODE, Node, PackedFiles

FORMAT = b"outlast index 3\n"
BOOT_ID = Path("/proc/sys/kernel/random/boot_id")
AT_FDCWD, STATX_MOUNT_IDS, STATX_SIZE, STX_MNT_ID = -100, 0x5000, 256, slice(144, 152)


def save_index(mirror: Mirror, path: Path) -> None:
    """Write the mirror to `path`. A failure to write is ignored."""

    def row(node: Node) -> tuple[Any, ...]:
        status = node.status
        if node in mirror.racy:
            status = (*status[:CTIME], -1, *status[CTIME + 1 :])
        if not (node.is_directory or node.link or node in mirror.skipped):
            return node.name, status, node.content, None
        packed = node.packed or _pack_files(mirror, node)
        below = [] if packed else [row(child) for child in node.children.values()]
        totals = mirror.totals(node) if packed or below else None
        more = node.link, mirror.skipped.get(node), totals, below, packed
        return node.name, status, node.content, more

    mirror.unindexed = 0
    with suppress(OSError, OverflowError):
        data = msgpack.packb([row(top) for top in mirror.root.children.values()])
        draft = path.with_suffix(".draft")
        draft.write_bytes(_checksum(data, path) + data)
        draft.replace(path)


def _pack_files(mirror: Mirror, directory: Node) -> PackedFiles | None:
    """Pack a directory's children, or return None unless all of them are ordinary files."""
    files = [file for _, file in sorted(directory.children.items())]
    for file in files:
        ordinary = stat.S_ISREG(file.status[MODE]) and file.status[LINKS] == 1 and not file.link
        if not ordinary or file in mirror.racy or file in mirror.skipped:
            return None
    if not files:
        return None
    statuses, contents = [file.status for file in files], [file.content for file in files]
    return PackedFiles(
        b"/".join(file.name for file in files), msgpack.packb(statuses), msgpack.packb(contents)
    )


def load_index(mirror: Mirror, path: Path) -> None:
    """Fill an empty mirror from the index at `path`, if there is a valid one."""

    def add(parent: Node, rows: Any) -> None:
        for name, status, content, more in rows:
            node = mirror.add(parent, name, status, content)
            if more:
                node.link, skipped, node.totals, below, packed = more
                if skipped:
                    mirror.skipped[node] = skipped
                if packed:
                    node.set_packed(PackedFiles(*packed))
                    mirror.count += packed[0].count(b"/") + 1
                add(node, below)

    with suppress(OSError), path.open("rb") as file:
        checksum, data = file.read(32), file.read()
        if checksum == _checksum(data, path):
            with _collector_paused():
                add(mirror.root, msgpack.unpackb(data, use_list=False))


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Pause the garbage collector, which would take most of a load's time and free nothing."""
    if not gc.isenabled():  # By the application, or by another thread that will enable it.
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


def _checksum(data: bytes, path: Path) -> bytes:
    """Hash an index together with the IDs of this boot and this mount.

    Working copies are not synced, so a power cut can keep a file's status and lose its bytes. An
    index is therefore valid only for as long as its filesystem stays mounted.
    """
    return digest_of(FORMAT + BOOT_ID.read_bytes() + _mount_id(path.parent) + digest_of(data))


def _mount_id(directory: Path) -> bytes:
    statx = getattr(ctypes.CDLL(None), "statx", None)
    found = ctypes.create_string_buffer(STATX_SIZE)
    if not statx or statx(AT_FDCWD, os.fsencode(directory), 0, STATX_MOUNT_IDS, found):
        raise OSError("The mount cannot be identified")
    return found.raw[STX_MNT_ID]
