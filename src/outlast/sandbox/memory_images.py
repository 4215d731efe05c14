"""Stores the memory images that a back end writes, so that each adds only the pages that are new.

A stored image is a snapshot with two files, so `gc` and `check` treat it as any other. The pieces
of `pages` are chunks, each with pages that were new in some image. `layout` says, for each file of
the image, which runs of those pages make it up. Chunks that are cut by content would not do:
processes change a few bytes in many places.
"""

import os
import stat
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple

import msgpack
from blake3 import blake3

from outlast.state.snapshot import Snapshot
from outlast.store.blobs import Blobs, Staged
from outlast.workspace.content import BLOCK, HOLE, put_bytes, read_bytes
from outlast.workspace.lists import put_list, read_list
from outlast.workspace.tree import (
    HOME,
    WORKSPACE,
    TreeEntry,
    empty_directory,
    read_directory,
    top_directories,
)

PAGE, PAGES_A_CHUNK = 4096, 256
ZEROS = bytes(PAGE)
LEAST_USE = 0.25
"""A chunk with a smaller share of its pages in use is not used again, so that `gc` can free it."""


class _Chunk:
    def __init__(self, digest: bytes = b"", pages: int = 0) -> None:
        self.digest, self.pages = digest, pages


Place = tuple[_Chunk, int]


class _File(NamedTuple):
    name: str
    size: int
    checksum: bytes
    runs: list[list[int]]
    """Each is a chunk's number, a first page and a count. Chunk -1 is all zeros."""


class MemoryImages:
    """The images of one execution. It knows where the pages of the latest one are stored."""

    def __init__(self, blobs: Blobs) -> None:
        self._blobs = blobs
        self._latest: Snapshot | None = None
        # By Python's hash, which is quick and keeps the GIL. A collision fails a file's checksum.
        self._places: dict[int, Place] = {}

    def stage(self, directory: Path) -> tuple[Snapshot, Staged]:
        """The directory must stay until the commit is durable. Then call `committed`."""
        with self._blobs.stage() as staged:
            if self._latest:
                staged.rely_on(self._latest.digest)
            packer = _Packer(staged, self._places if self._latest else {})
            snapshot = packer.finish([packer.add(path) for path in sorted(directory.iterdir())])
        self._places, self._latest = packer.places_worth_keeping(), None
        return snapshot, staged

    def committed(self, image: Snapshot) -> None:
        self._latest = image

    def write(self, image: Snapshot, directory: Path) -> None:
        """Writes an image's files into a directory. Raises `ValueError` if they come out wrong."""
        top = top_directories(self._blobs, image).workspace
        layout, pages = read_directory(self._blobs, top.content, depth=1)
        chunks = [_Chunk(d, size // PAGE) for d, size in read_list(self._blobs, pages.content)]
        self._places, self._latest = {}, None
        read = lru_cache(maxsize=256)(self._blobs.get)
        for file in map(_File._make, msgpack.unpackb(b"".join(read_bytes(self._blobs, layout)))):
            with open(path := directory / os.path.basename(file.name), "xb") as output:
                for number, first, count in file.runs:
                    if number < 0:
                        output.seek(count * PAGE, os.SEEK_CUR)
                        continue
                    data = read(chunks[number].digest)[first * PAGE : (first + count) * PAGE]
                    output.write(data)
                    for slot, page in enumerate(_pages(data), first):
                        self._places[hash(page)] = chunks[number], slot
                output.truncate(file.size)
            if _checksum(path) != file.checksum:
                raise ValueError(f"{file.name} is not what was saved")
        self._latest = image


class _Packer:
    """Lays out one image."""

    def __init__(self, staged: Staged, known: dict[int, Place]) -> None:
        self._staged, self._known = staged, known
        self._places: dict[int, Place] = {}
        self._numbers: dict[_Chunk, int] = {}
        self._filling, self._new_pages = _Chunk(), list[bytes]()

    def add(self, path: Path) -> _File:
        runs: list[list[int]] = []
        with path.open("rb") as file:
            for block in iter(partial(file.read, PAGE * PAGES_A_CHUNK), b""):
                for page in _pages(block):
                    number, slot = (-1, 0) if page == ZEROS else self._place(page)
                    last = runs[-1] if runs else (-2, 0, 0)
                    if last[0] == number and (number < 0 or last[1] + last[2] == slot):
                        runs[-1][2] += 1
                    else:
                        runs.append([number, slot, 1])
            return _File(path.name, file.tell(), _checksum(path), runs)

    def finish(self, files: list[_File]) -> Snapshot:
        self._close_chunk()
        put, layout = self._staged.put, msgpack.packb(files)
        # The hole makes it a large file, whose content is a list, however few the pages are.
        pieces = [
            *((chunk.digest, chunk.pages * PAGE) for chunk in self._numbers),
            (HOLE, 2 * BLOCK),
        ]
        size = sum(length for _, length in pieces)
        entries = [
            TreeEntry(b"layout", stat.S_IFREG | 0o600, 0, len(layout), put_bytes(put, layout)),
            TreeEntry(b"pages", stat.S_IFREG | 0o600, 0, size, put_list(put, pieces)),
        ]
        top = empty_directory(WORKSPACE)._replace(content=put_list(put, entries))
        return Snapshot(put_list(put, [empty_directory(HOME), top]), len(entries), size)

    def places_worth_keeping(self) -> dict[int, Place]:
        used = Counter(chunk for chunk, _ in self._places.values())
        kept = {chunk for chunk, count in used.items() if count >= LEAST_USE * chunk.pages}
        return {key: place for key, place in self._places.items() if place[0] in kept}

    def _place(self, page: bytes) -> tuple[int, int]:
        if (place := self._places.get(key := hash(page)) or self._known.get(key)) is None:
            place = self._filling, len(self._new_pages)
            self._new_pages.append(page)
            if len(self._new_pages) == PAGES_A_CHUNK:
                self._close_chunk()
        chunk, slot = self._places[key] = place
        return self._numbers.setdefault(chunk, len(self._numbers)), slot

    def _close_chunk(self) -> None:
        if pages := self._new_pages:
            self._filling.digest, self._filling.pages = (
                self._staged.put(b"".join(pages)),
                len(pages),
            )
            self._filling, self._new_pages = _Chunk(), []


def _pages(data: bytes) -> Iterator[bytes]:
    return (data[at : at + PAGE].ljust(PAGE, b"\0") for at in range(0, len(data), PAGE))


def _checksum(path: Path) -> bytes:
    return blake3().update_mmap(path).digest()
