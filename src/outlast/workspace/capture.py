"""Turns walked directories into a snapshot."""

import os
import stat
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from outlast.state.snapshot import Snapshot
from outlast.store.blobs import Staged, digest_of
from outlast.workspace.disk import Found, inode, readable
from outlast.workspace.lists import put_list
from outlast.workspace.tree import HOME, WORKSPACE, Entry, empty_directory

TIME_LIMIT = (1 << 63) - 1


class Capture(NamedTuple):
    snapshot: Snapshot
    staged: Staged
    skipped: list[str]
    """What the snapshot cannot hold, each as `path (why)`."""


def build(staged: Staged, tops: Mapping[bytes, Found], read: Callable[[Found], bytes]) -> Capture:
    """`tops` has the workspace and perhaps the home. `read` stores a file and gives its digest."""
    labels = _link_labels(tops)

    def entry(name: bytes, found: Found) -> Entry:
        mode, size, content = found.status.st_mode, 0, b""
        if stat.S_ISREG(mode):
            size, content = found.status.st_size, read(found)
        elif stat.S_ISLNK(mode):
            mode, content = stat.S_IFLNK | 0o777, os.readlink(found.path)
        elif stat.S_ISDIR(mode):
            kept = [entry(*child) for child in found.children.items() if not child[1].unkept]
            content = put_list(staged.put, kept)
        mtime = max(-TIME_LIMIT, min(found.status.st_mtime_ns, TIME_LIMIT))
        return Entry(name, mode, mtime, size, content, labels.get(inode(found.status), b""))

    home = entry(HOME, tops[HOME]) if HOME in tops else empty_directory(HOME)
    digest = put_list(staged.put, [home, entry(WORKSPACE, tops[WORKSPACE])])
    files = [found.status for found in _below(tops[WORKSPACE]) if _is_kept_file(found)]
    size = sum(status.st_size for status in files if stat.S_ISREG(status.st_mode))
    return Capture(Snapshot(digest, len(files), size), staged, _skipped(tops))


def _below(top: Found) -> Iterator[Found]:
    directories = [top]
    while directories:
        for found in directories.pop().children.values():
            yield found
            if found.children:
                directories.append(found)


def _is_kept_file(found: Found) -> bool:
    return not found.unkept and not stat.S_ISDIR(found.status.st_mode)


def _link_labels(tops: Mapping[bytes, Found]) -> dict[tuple[int, int], bytes]:
    """Labels come from paths, not inode numbers, so a restored tree has the same snapshot."""
    paths = defaultdict(list)
    for name, top in tops.items():
        for found in _below(top):
            if found.status.st_nlink > 1 and _is_kept_file(found):
                paths[inode(found.status)].append(name + found.path.removeprefix(top.path))
    return {key: digest_of(min(group))[:16] for key, group in paths.items() if len(group) > 1}


def _skipped(tops: Mapping[bytes, Found]) -> list[str]:
    return sorted(
        f"{'~/' if name == HOME else ''}{readable(found.path[len(top.path) + 1 :])} "
        f"({found.unkept})"
        for name, top in tops.items()
        for found in _below(top)
        if found.unkept
    )
