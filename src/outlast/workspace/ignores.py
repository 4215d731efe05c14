"""Decides which paths git would ignore, by the ignore files in a snapshot."""

from __future__ import annotations

import codecs
import os
import stat
from contextlib import suppress
from typing import TYPE_CHECKING

from outlast.store.blobs import Blobs
from outlast.workspace.content import read_bytes
from outlast.workspace.lists import EMPTY
from outlast.workspace.tree import TreeEntry, read_directory

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

MAX_RULES_SIZE = 1 << 20
ALWAYS_IGNORED = b"__pycache__/"
"""Running Python tests leaves these behind, even in a project that has no ignore rules."""


class Ignores:
    """The ignored paths of one snapshot, to be tested with `in`.

    Its methods name a directory by its prefix: `b""`, `b"src/"` and so on.
    """

    def __init__(self, blobs: Blobs, workspace_list: bytes) -> None:
        self._blobs = blobs
        self._top = workspace_list
        self._directories: dict[bytes, dict[bytes, TreeEntry]] = {}
        self._rules: dict[bytes, GitIgnoreSpec] = {}

    def __contains__(self, path: bytes) -> bool:
        prefixes = [b"", *(path[: at + 1] for at, byte in enumerate(path) if byte == ord("/"))]
        # Nothing inside an ignored directory can be brought back, so ask from the top down.
        return any(
            self._matches(part, prefixes[: depth + 1])
            for depth, part in enumerate([*prefixes[1:], path])
        )

    def _matches(self, path: bytes, prefixes: list[bytes]) -> bool:
        for prefix in reversed(prefixes):
            verdict = self._rules_in(prefix).check_file(os.fsdecode(path[len(prefix) :])).include
            if verdict is not None:
                return verdict
        return False

    def _rules_in(self, prefix: bytes) -> GitIgnoreSpec:
        from pathspec import GitIgnoreSpec  # Slow to load, and no worker needs it.

        if prefix not in self._rules:
            texts = [self._text(prefix + name) for name in (b".git/info/exclude", b".gitignore")]
            lines = b"\n".join(texts if prefix else [ALWAYS_IGNORED, *texts]).splitlines()
            rules = GitIgnoreSpec([])
            for line in lines:
                with suppress(ValueError):  # git, too, skips a rule that it cannot read.
                    rules += GitIgnoreSpec.from_lines([os.fsdecode(line)])
            self._rules[prefix] = rules
        return self._rules[prefix]

    def _text(self, path: bytes) -> bytes:
        entry = self._find(path)
        if entry and stat.S_ISREG(entry.mode) and entry.size <= MAX_RULES_SIZE:
            # git skips the byte order mark that some editors put first.
            return b"".join(read_bytes(self._blobs, entry)).removeprefix(codecs.BOM_UTF8)
        return b""

    def _find(self, path: bytes) -> TreeEntry | None:
        parent, _, name = path.rpartition(b"/")
        if parent not in self._directories:
            digest = self._top
            if parent:
                above = self._find(parent)
                digest = above.content if above and stat.S_ISDIR(above.mode) else EMPTY
            entries = read_directory(self._blobs, digest, depth=path.count(b"/"))
            self._directories[parent] = {entry.name: entry for entry in entries}
        return self._directories[parent].get(name)
