"""Makes a git bundle of the commits that a workspace's repository gained between two snapshots.

A run's `.git` is untrusted: its configuration and hooks can name programs, and its links and
alternates can lead to the user's files. So git never sees it. `HEAD` is resolved here, and only
plain files of objects are copied, into a bare repository that this module makes.
"""

import os
import re
import stat
import tempfile
from collections.abc import Iterator
from pathlib import Path

from outlast.state.errors import UsageError, WorkspaceError
from outlast.state.snapshot import Snapshot
from outlast.store.blobs import Blobs
from outlast.workspace.content import read_bytes
from outlast.workspace.disk import as_workspace_error
from outlast.workspace.git import GitFailed, ask_git
from outlast.workspace.tree import TreeEntry, read_directory, top_directories

_COMMIT = re.compile(rb"[0-9a-f]{40}|[0-9a-f]{64}")
_OBJECT_STORE = re.compile(rb"objects|borrowed-\d+")  # `repositories.py` makes `borrowed-N`.
_OBJECT_FOLDER = re.compile(rb"[0-9a-f]{2}|pack")
_OBJECT_FILE = re.compile(rb"[0-9a-f]{38}|[0-9a-f]{62}|[\w-]+\.(pack|idx)")
_SHA256 = "[core]\nrepositoryformatversion = 1\n[extensions]\nobjectformat = sha256\n"
_MAX_TEXT_SIZE = 256 << 20
_MAX_SYMBOLIC_REFS = 5  # As in git.
_INSTEAD = "For the change in its files, use --patch."


class _Repository:
    """Reads the `.git` at the top of a snapshot's workspace. No symlink is followed."""

    def __init__(self, blobs: Blobs, snapshot: Snapshot | None) -> None:
        self._blobs, self._workspace = blobs, top_directories(blobs, snapshot).workspace

    def head(self) -> str | None:
        """The commit that is checked out, if there is one."""
        value = self.text(b"HEAD").strip()
        for _ in range(_MAX_SYMBOLIC_REFS):
            if value.startswith(b"ref:"):
                value = self._ref(value.removeprefix(b"ref:").strip())
        return value.decode() if _COMMIT.fullmatch(value) else None

    def find(self, *names: bytes) -> TreeEntry | None:
        entry: TreeEntry | None = self._workspace
        for name in b".git", *names:
            entry = next((child for child in self._children(entry) if child.name == name), None)
        return entry

    def text(self, path: bytes) -> bytes:
        entry = self.find(*path.split(b"/"))
        if entry and stat.S_ISREG(entry.mode) and entry.size <= _MAX_TEXT_SIZE:
            return b"".join(read_bytes(self._blobs, entry))
        return b""

    def copy_objects(self, objects: Path) -> None:
        """Writes the loose objects and the packs that `objects` does not have yet."""
        for store in self._matching(self.find(), _OBJECT_STORE):
            for folder in self._matching(store, _OBJECT_FOLDER):
                (place := objects / folder.name.decode()).mkdir(exist_ok=True)
                for entry in self._matching(folder, _OBJECT_FILE):
                    path = place / entry.name.decode()
                    if stat.S_ISREG(entry.mode) and not path.exists():
                        with path.open("wb") as file:
                            file.writelines(read_bytes(self._blobs, entry))

    def _ref(self, name: bytes) -> bytes:
        if loose := self.text(name).strip():
            return loose
        lines = (line.partition(b" ") for line in self.text(b"packed-refs").splitlines())
        return next((commit for commit, _, ref in lines if ref == name), b"")

    def _matching(self, entry: TreeEntry | None, names: re.Pattern[bytes]) -> Iterator[TreeEntry]:
        return (child for child in self._children(entry) if names.fullmatch(child.name))

    def _children(self, entry: TreeEntry | None) -> list[TreeEntry]:
        if entry and stat.S_ISDIR(entry.mode):
            return read_directory(self._blobs, entry.content, 0)
        return []


def head_moved(blobs: Blobs, before: Snapshot | None, after: Snapshot | None) -> bool:
    """Whether `after` has a commit checked out that differs from the one in `before`."""
    return _Repository(blobs, after).head() not in (None, _Repository(blobs, before).head())


def bundle(blobs: Blobs, before: Snapshot | None, after: Snapshot | None) -> bytes:
    """A bundle whose `HEAD` is that of `after`, without the history of the `HEAD` of `before`."""
    old, new = _Repository(blobs, before), _Repository(blobs, after)
    if new.find(b"reftable"):
        raise UsageError(f"The run's refs are in reftable format, which is not read. {_INSTEAD}")
    if not (head := new.head()):
        raise UsageError(f"The top of the workspace has no .git with a commit. {_INSTEAD}")
    base = old.head()
    known = [f"^{base}"] if base and len(base) == len(head) else []
    with as_workspace_error("make the bundle"), tempfile.TemporaryDirectory() as directory:
        _make_bare(bare := Path(directory), head, new.text(b"shallow"))
        for repository in (old, new) if known else (new,):  # The run may have pruned the base.
            repository.copy_objects(bare / "objects")
        if not _git(bare, "rev-list", "-1", "HEAD", *known):
            raise UsageError(f"The run has made no commit between those checkpoints. {_INSTEAD}")
        _git(bare, "bundle", "create", "bundle", "HEAD", *known)
        if not (bare / "bundle").exists():
            raise WorkspaceError(f"The run's repository lacks some of its objects. {_INSTEAD}")
        return (bare / "bundle").read_bytes()


def _make_bare(directory: Path, head: str, shallow: bytes) -> None:
    (directory / "objects").mkdir()
    (directory / "refs").mkdir()
    (directory / "HEAD").write_text(f"{head}\n")
    (directory / "config").write_text(_SHA256 if len(head) == 64 else "")
    if commits := [line for line in shallow.split() if _COMMIT.fullmatch(line)]:
        (directory / "shallow").write_bytes(b"\n".join([*commits, b""]))


def _git(bare: Path, *arguments: str) -> bytes:
    try:
        return ask_git(os.fsencode(bare), "--bare", "--git-dir=.", *arguments)
    except GitFailed as problem:
        raise WorkspaceError(
            f"git cannot bundle the run's commits: {problem}\n{_INSTEAD}"
        ) from None
