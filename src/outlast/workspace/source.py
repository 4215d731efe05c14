"""Captures a run's first snapshot from a directory of the user's, without writing to it."""

import os
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from outlast.state.errors import UsageError
from outlast.store.blobs import Blobs, Staged
from outlast.workspace.capture import Capture, build
from outlast.workspace.disk import as_workspace_error, display_path
from outlast.workspace.git import GitFailed, ask_git
from outlast.workspace.mapped_writes import HeldFiles
from outlast.workspace.mirror import Mirror
from outlast.workspace.repositories import make_self_contained
from outlast.workspace.scan import Scan
from outlast.workspace.tree import WORKSPACE, TreeEntry

LIST_IGNORED = ("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")


def capture_source(
    source: Path | None,
    blobs: Blobs,
    *,
    with_ignored: bool,
    exclude: Sequence[Path],
    root: Callable[[Staged], TreeEntry | None] = lambda _: None,
) -> Capture:
    """Stage `source` without `exclude`, and without what git ignores unless `with_ignored`.

    `root` stages the snapshot's root, if it is to have one.
    """
    with blobs.stage() as staged:
        if source is None:
            return build(staged, Mirror({}, owned=False), root(staged))
        with as_workspace_error(f"copy the source {source}"):
            return build(staged, _scan(source, staged, with_ignored, exclude), root(staged))


def _scan(source: Path, staged: Staged, with_ignored: bool, exclude: Sequence[Path]) -> Mirror:
    if not os.path.isdir(source):
        problem = "is not a directory" if os.path.exists(source) else "does not exist"
        raise UsageError(f"The source {source} {problem}. Name a directory with --source.")
    top = os.fsencode(source.resolve())
    left_out = {os.fsencode(path.resolve()) for path in exclude}
    if not with_ignored and _is_part_of_repository(top):
        left_out |= _ignored(top)
    checkouts: list[bytes] = []

    def names(path: bytes) -> list[bytes]:
        present = os.listdir(path)
        if b".git" in present:
            checkouts.append(path)
            left_out.update(() if with_ignored else _ignored(path))
        return [name for name in present if path + b"/" + name not in left_out]

    mirror = Mirror({WORKSPACE: top}, owned=False, names=names)
    Scan(mirror, time.time_ns()).run(walk=True, held=HeldFiles([], []))
    for checkout in checkouts:
        make_self_contained(mirror, staged.put, checkout)
    mirror.label_links()
    return mirror


def _is_part_of_repository(top: bytes) -> bool:
    """Whether `top` lies inside a repository that does not ignore it as a whole."""
    if os.path.lexists(top + b"/.git"):
        return False
    if not any(os.path.lexists(above / ".git") for above in Path(os.fsdecode(top)).parents):
        return False
    return not _git(top, "check-ignore", ".")


def _ignored(directory: bytes) -> set[bytes]:
    paths = _git(directory, *LIST_IGNORED).split(b"\0")
    return {directory + b"/" + path.rstrip(b"/") for path in paths if path}


def _git(directory: bytes, *arguments: str) -> bytes:
    try:
        return ask_git(directory, *arguments)
    except GitFailed as problem:
        # Ignored files often hold secrets, so stop here and do not copy everything.
        raise UsageError(
            f"Cannot ask git what it ignores in {display_path(directory)}: {problem}\n"
            "Put that right, or copy everything with --with-ignored."
        ) from None
