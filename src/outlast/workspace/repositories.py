"""Makes each repository in a copy of a source self-contained. Only the copy is changed.

A `.git` can point outside the source: in a linked worktree, in a submodule, by a symlink, or to
borrowed objects. In the sandbox git could not follow such a pointer, and with no sandbox git would
change the user's own repository. So whatever it points to is copied in. See `git help
repository-layout`.
"""

import os
import re
import stat
from collections.abc import Container
from contextlib import suppress
from os.path import dirname, join, realpath, relpath

from outlast.workspace.capture import read_leaf
from outlast.workspace.content import put_bytes
from outlast.workspace.git import GitFailed, ask_git
from outlast.workspace.lists import Put
from outlast.workspace.mirror import Mirror
from outlast.workspace.node import CTIME, MODE, MTIME, FileStatus, Node, status_of
from outlast.workspace.tree import KINDS

SHARED = b"config hooks info lfs logs objects packed-refs refs rr-cache shallow svn".split()
"""What a linked worktree takes from its main repository."""
MAIN_ONLY = b"logs/HEAD info/sparse-checkout refs/bisect refs/rewritten refs/worktree".split()
"""The parts of `SHARED` that belong to the main worktree alone."""
POINTERS = (b"commondir", b"gitdir", b"locked", b"modules", b"worktrees")
"""What ties a git directory to other checkouts. Each checkout in the copy gets its own."""
CONVERSIONS = r"^(core\.(autocrlf|eol)|filter\.lfs\.(clean|smudge|process|required))$"
"""The user's own settings without which git would take checked-out files for modified."""


def make_self_contained(mirror: Mirror, put: Put, checkout: bytes) -> None:
    """Rewrite the `.git` of `checkout` in a scanned mirror. Call it for outer checkouts first."""
    if (dot_git := mirror.find(checkout + b"/.git")) is None:
        return
    edit, directory = _Editor(mirror, put), _git_directory(checkout)
    common = realpath(join(directory, _read(directory + b"/commondir").strip()))
    if not (_is_git_directory(directory) and _is_git_directory(common)):
        if not dot_git.is_directory and directory != checkout + b"/.git":
            mirror.skipped[dot_git] = "the repository that it points to is missing"
    elif common != directory and os.path.isdir(common + b"/reftable"):
        mirror.skipped[dot_git] = "a linked worktree with reftable refs; use a clone to have git"
    else:
        node = _in_place(mirror, checkout, directory) if common == directory else None
        place = directory if node else checkout + b"/.git"
        node = node or _embed(edit, dot_git, directory, common)
        _replace_symlinks(edit, node, common)
        _copy_alternates(edit, node, common + b"/objects")
        _configure(edit, node, checkout, place, directory, common)
        edit.remove(node, b"worktrees")


def _git_directory(checkout: bytes) -> bytes:
    return realpath(join(checkout, _pointer(checkout) or b".git"))


def _is_git_directory(path: bytes) -> bool:
    return os.path.lexists(path + b"/HEAD")


def _holds_objects(path: bytes) -> bool:
    return os.path.isdir(path + b"/pack")


def _pointer(checkout: bytes) -> bytes:
    """Return the path that `.git` holds, if it is a file that points to the git directory."""
    text = _read(checkout + b"/.git")
    return text.removeprefix(b"gitdir: ").rstrip(b"\r\n") if text.startswith(b"gitdir: ") else b""


def _in_place(mirror: Mirror, checkout: bytes, directory: bytes) -> Node | None:
    """Return the git directory's node, if the copy has it and its `.git` will lead there."""
    leads_there = (_pointer(checkout) or b".git") == relpath(directory, checkout)
    return mirror.find(directory) if leads_there else None


def _embed(edit: "_Editor", dot_git: Node, directory: bytes, common: bytes) -> Node:
    """Replace `.git` with an ordinary repository that has the same HEAD, index and refs."""
    assert dot_git.parent
    node = edit.directory(dot_git.parent, b".git", like=directory)
    if common != directory:
        main_only = {join(common, name) for name in MAIN_ONLY}
        for name in SHARED:
            edit.copy(node, name, join(common, name), main_only)
    edit.copy(dot_git.parent, b".git", directory, {join(directory, name) for name in POINTERS})
    return node


def _replace_symlinks(edit: "_Editor", node: Node, common: bytes) -> None:
    for name in SHARED:
        is_link = name in node.children and stat.S_ISLNK(node.children[name].status[MODE])
        target = realpath(join(common, name))
        # Only what is git's is copied. A link to anything else could expose private files.
        if is_link and (_is_git_directory(dirname(target)) or _holds_objects(target)):
            edit.copy(node, name, target)


def _copy_alternates(edit: "_Editor", node: Node, objects: bytes) -> None:
    """Copy the object directories that this one borrows from, and those that they borrow from."""
    places = [realpath(objects)]
    for place in places:
        for line in _read(place + b"/info/alternates").splitlines():
            if _holds_objects(other := realpath(join(place, line))) and other not in places:
                places.append(other)
    if names := [b"borrowed-%d" % number for number in range(1, len(places))]:
        own = node.children[b"objects"]
        for name, place in zip(names, places[1:], strict=True):
            edit.copy(node, name, place, {place + b"/info/alternates"})
        lines = b"".join(b"../%s\n" % name for name in names)
        edit.write(own.children[b"info"], b"alternates", lines)


def _configure(
    edit: "_Editor", node: Node, checkout: bytes, place: bytes, directory: bytes, common: bytes
) -> None:
    """Add settings before and after the repository's own. In git, the last value of a key wins.

    `place` is where the copy has the git directory, as a path in the source.
    """
    here = _setting(b"core.bare", b"false") + _setting(b"core.worktree", relpath(checkout, place))
    for name, folder in ((b"config", common), (b"config.worktree", directory)):
        text = _read(join(folder, name))
        leads_away = place != directory or re.search(rb'(?im)^\s*worktree\s*=\s*"?/', text)
        before = _users_conversions(checkout) if name == b"config" else b""
        if text and (before or leads_away):
            edit.write(node, name, before + text + (b"\n" + here if leads_away else b""))


def _users_conversions(checkout: bytes) -> bytes:
    """Return the `CONVERSIONS` in the user's home directory, which commands do not see."""
    fields: list[bytes] = []
    with suppress(GitFailed):  # `--with-ignored` must work where git does not.
        found = ask_git(checkout, "config", "-z", "--show-scope", "--get-regexp", CONVERSIONS)
        fields = found.split(b"\0")
    pairs = zip(fields[::2], fields[1::2], strict=False)
    return b"".join(_setting(*text.split(b"\n", 1)) for scope, text in pairs if scope == b"global")


def _setting(key: bytes, value: bytes = b"true") -> bytes:
    section, _, name = key.rpartition(b".")
    escaped = re.sub(rb'["\\]', rb"\\\g<0>", value).replace(b"\n", rb"\n")
    return b'[%s]\n\t%s = "%s"\n' % (section, name, escaped)


def _read(path: bytes) -> bytes:
    if not os.path.isfile(path):
        return b""
    with open(path, "rb") as file:
        return file.read()


class _Editor:
    """Changes a mirror, and not the disk. The files that it adds are stored at once."""

    def __init__(self, mirror: Mirror, put: Put) -> None:
        self._mirror, self._put = mirror, put

    def remove(self, parent: Node, name: bytes) -> None:
        if node := parent.children.get(name):
            self._mirror.drop(node)

    def directory(self, parent: Node, name: bytes, *, like: bytes) -> Node:
        """Put an empty directory at `name`."""
        return self._add(parent, name, status_of(os.lstat(like)))

    def copy(self, parent: Node, name: bytes, origin: bytes, skip: Container[bytes] = ()) -> None:
        """Put `origin` at `name`, if it exists. Directories are merged, and files replaced."""
        if origin in skip or not os.path.lexists(origin):
            return
        status, node = status_of(os.lstat(origin)), parent.children.get(name)
        if stat.S_ISDIR(status[MODE]):
            node = node if node and node.is_directory else self._add(parent, name, status)
            for child in os.listdir(origin):
                self.copy(node, child, origin + b"/" + child, skip)
        elif stat.S_IFMT(status[MODE]) in KINDS:
            node = self._add(parent, name, status)
            node.content = read_leaf(self._put, self._mirror, node, origin)

    def write(self, parent: Node, name: bytes, data: bytes) -> None:
        """Replace a file's content."""
        mtime = parent.children[name].status[MTIME]
        node = self._add(parent, name, (stat.S_IFREG | 0o644, len(data), mtime))
        node.content = put_bytes(self._put, data)

    def _add(self, parent: Node, name: bytes, status: FileStatus) -> Node:
        self.remove(parent, name)
        # With one link and no inode, it is never taken for a hard link to another file.
        return self._mirror.add(parent, name, (*status[:CTIME], 0, 1, 0, 0))
