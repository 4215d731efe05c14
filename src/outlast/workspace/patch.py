"""Writes the difference between two snapshots in the form that `git apply` takes."""

import base64
import hashlib
import io
import re
import stat
import string
import zlib
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Literal, NamedTuple

from outlast.state.errors import UsageError
from outlast.state.snapshot import Snapshot
from outlast.store.blobs import Blobs
from outlast.workspace.changes import Difference, differences, workspace_list
from outlast.workspace.content import read_bytes
from outlast.workspace.disk import display_path
from outlast.workspace.ignores import Ignores
from outlast.workspace.line_diff import LineDiff
from outlast.workspace.tree import TreeEntry

MAX_TEXT = 2 << 20
"""A larger file is sent whole, as binary, since comparing lines needs both sides in memory."""
MAX_TOTAL = 1 << 30
"""git holds every patched file in memory, holes included, and reads no patch as large as this."""
NO_NEWLINE = b"\n\\ No newline at end of file\n"
LINE_LENGTHS = (string.ascii_uppercase + string.ascii_lowercase).encode()
"""A line of a binary patch starts with the letter for how many bytes it holds."""


def patch(blobs: Blobs, before: Snapshot | None, after: Snapshot | None) -> Iterator[bytes]:
    """Return the parts of the patch. One that is too large is refused before the first part."""
    files = list(_files_to_patch(blobs, before, after))
    if sum(map(_bytes_to_read, files)) > MAX_TOTAL:
        largest = max(files, key=_bytes_to_read)
        raise UsageError(
            f"The changed files come to over {MAX_TOTAL >> 30} GiB, which is too much for a patch. "
            f"The largest is {display_path(largest.path)}, of {_bytes_to_read(largest):,} bytes. "
            "Get the files themselves with: outlast files RUN DIR"
        )
    return (part for file in files for part in _file(blobs, *file))


class FileHunks(NamedTuple):
    """One file's changed lines, for a person to read."""

    path: str
    text: str
    omitted: Literal["binary", "rest"] | None
    """What `text` lacks: the `rest` of a long patch, or all of a `binary` or very large file."""


def readable_hunks(
    blobs: Blobs, before: Snapshot | None, after: Snapshot | None, files: int, size: int
) -> list[FileHunks]:
    """Return the hunks of the patch's first `files` files, each cut at `size` bytes."""
    found = []
    for path, old, new in islice(_files_to_patch(blobs, before, after), files):
        old_lines, new_lines = _lines(blobs, old), _lines(blobs, new)
        if old_lines is None or new_lines is None:
            found.append(FileHunks(display_path(path), "", "binary"))
            continue
        whole = b"".join(_hunks(old_lines, new_lines))
        text = whole[:size].decode(errors="backslashreplace")
        found.append(FileHunks(display_path(path), text, "rest" if len(whole) > size else None))
    return found


def _files_to_patch(
    blobs: Blobs, before: Snapshot | None, after: Snapshot | None
) -> Iterator[Difference]:
    """Yield the changes, except in `.git`, to FIFOs, and to new files that git ignores."""
    ignored = Ignores(blobs, workspace_list(blobs, after))
    for path, *entries in differences(blobs, before, after):
        old, new = (None if entry and stat.S_ISFIFO(entry.mode) else entry for entry in entries)
        if b".git" in path.lower().split(b"/") or (not old and path in ignored):
            continue
        if old and new and stat.S_IFMT(old.mode) != stat.S_IFMT(new.mode):
            yield Difference(path, old, None)
            old = None
        if (old and (_mode(old), old.content)) != (new and (_mode(new), new.content)):
            yield Difference(path, old, new)


def _bytes_to_read(file: Difference) -> int:
    _, old, new = file
    return 0 if old and new and old.content == new.content else max(_size(old), _size(new))


def _file(
    blobs: Blobs, path: bytes, old: TreeEntry | None, new: TreeEntry | None
) -> Iterator[bytes]:
    a, b = _quoted(b"a/" + path), _quoted(b"b/" + path)
    yield b"diff --git %s %s\n" % (a, b)
    if not old:
        yield b"new file mode %s\n" % _mode(new)
    elif not new:
        yield b"deleted file mode %s\n" % _mode(old)
    elif _mode(old) != _mode(new):
        yield b"old mode %s\nnew mode %s\n" % (_mode(old), _mode(new))
    if old and new and old.content == new.content:
        return
    unchanged_mode = b" " + _mode(new) if _mode(old) == _mode(new) else b""
    yield b"index %s..%s%s\n" % (_object_id(blobs, old), _object_id(blobs, new), unchanged_mode)
    old_lines, new_lines = _lines(blobs, old), _lines(blobs, new)
    if old_lines is None or new_lines is None:
        yield b"GIT binary patch\nliteral %d\n" % _size(new)
        yield from _base85(_deflated(_bytes(blobs, new)))
    elif old_lines != new_lines:
        yield b"--- %s\n+++ %s\n" % (a if old else b"/dev/null", b if new else b"/dev/null")
        yield from _hunks(old_lines, new_lines)


def _hunks(old: list[bytes], new: list[bytes]) -> Iterator[bytes]:
    for group in LineDiff(old, new).get_grouped_opcodes():
        first, last = group[0], group[-1]
        lines = [b"@@ -%s +%s @@\n" % (_range(first[1], last[2]), _range(first[3], last[4]))]
        for kind, old_start, old_end, new_start, new_end in group:
            lines += [(b" " if kind == "equal" else b"-") + line for line in old[old_start:old_end]]
            if kind != "equal":
                lines += [b"+" + line for line in new[new_start:new_end]]
        yield b"".join(line if line.endswith(b"\n") else line + NO_NEWLINE for line in lines)


def _range(start: int, end: int) -> bytes:
    if end - start == 1:
        return b"%d" % end
    return b"%d,%d" % (start + 1 if end > start else start, end - start)


def _mode(entry: TreeEntry | None) -> bytes:
    if not entry:
        return b""
    if stat.S_ISLNK(entry.mode):
        return b"120000"
    return b"100755" if entry.mode & stat.S_IXUSR else b"100644"


def _quoted(path: bytes) -> bytes:
    escaped = re.sub(rb'[^ -~]|["\\]', lambda odd: b"\\%03o" % odd[0][0], path)
    return path if escaped == path and b" " not in path else b'"%s"' % escaped


def _size(entry: TreeEntry | None) -> int:
    if not entry:
        return 0
    return len(entry.content) if stat.S_ISLNK(entry.mode) else entry.size


def _bytes(blobs: Blobs, entry: TreeEntry | None) -> Iterable[bytes]:
    if not entry:
        return []
    return [entry.content] if stat.S_ISLNK(entry.mode) else read_bytes(blobs, entry)


def _lines(blobs: Blobs, entry: TreeEntry | None) -> list[bytes] | None:
    """Return a file's lines, or None if it is binary or too large to compare."""
    if _size(entry) > MAX_TEXT or b"\0" in (data := b"".join(_bytes(blobs, entry))):
        return None
    return io.BytesIO(data).readlines()


def _object_id(blobs: Blobs, entry: TreeEntry | None) -> bytes:
    if not entry:
        return b"0" * 40
    sha = hashlib.sha1(b"blob %d\0" % _size(entry), usedforsecurity=False)
    for data in _bytes(blobs, entry):
        sha.update(data)
    return sha.hexdigest().encode()


def _deflated(parts: Iterable[bytes]) -> Iterator[bytes]:
    deflater = zlib.compressobj()
    yield from map(deflater.compress, parts)
    yield deflater.flush()


def _base85(parts: Iterable[bytes]) -> Iterator[bytes]:
    width, rest = len(LINE_LENGTHS), b""
    for part in parts:
        data = rest + part
        whole = len(data) - len(data) % width
        yield b"".join(_base85_line(data[at : at + width]) for at in range(0, whole, width))
        rest = data[whole:]
    yield (_base85_line(rest) if rest else b"") + b"\n"


def _base85_line(data: bytes) -> bytes:
    return b"%c%s\n" % (LINE_LENGTHS[len(data) - 1], base64.b85encode(data, pad=True))
