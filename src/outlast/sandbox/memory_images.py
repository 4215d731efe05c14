"""Stores the memory images that a back end writes, so that each adds only the pages that are new.

A stored image is a snapshot with two files, so `gc` and `check` need no special case. The file
`pages` is a list of chunks. Each chunk holds pages that were new in some image. The file `layout`
says which ranges of those pages make up each file of the image.

Ordinary content-defined chunks would share little, since processes change a few bytes in many
places.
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

PAGE, PAGES_PER_CHUNK = 4096, 256
ZEROS = bytes(PAGE)
MIN_SHARE_IN_USE = 0.25
"""A chunk with less of its pages in use is left out of the next image, so that `gc` can free it."""


class _Chunk:
    """A blob of whole pages. Its digest and size are set once it is full."""

    def __init__(self, digest: bytes = b"", pages: int = 0) -> None:
        self.digest, self.pages = digest, pages


Place = tuple[_Chunk, int]
"""Where a page is stored: its chunk, and its position there."""


class _File(NamedTuple):
    name: str
    size: int
    checksum: bytes
    runs: list[list[int]]
    """Ranges of pages, each as a chunk's number, a first page and a count. Chunk -1 is zeros."""


class MemoryImages:
    """Saves and restores the images of one execution, and remembers the latest image's pages."""

    def __init__(self, blobs: Blobs) -> None:
        self._blobs = blobs
        self._latest: Snapshot | None = None
        # Keyed by Python's `hash` of the page, which is quick. If two pages collide, the file's
        # checksum is wrong on restore, and the image is not used.
        self._places: dict[int, Place] = {}

    def stage(self, directory: Path) -> tuple[Snapshot, Staged]:
        """Stages the image in a directory. Keep the directory until you have called `committed`."""
        with self._blobs.stage() as staged:
            if self._latest:
                staged.rely_on(self._latest.digest)
            packer = _Packer(staged, self._places if self._latest else {})
            snapshot = packer.finish([packer.add(path) for path in sorted(directory.iterdir())])
        self._places, self._latest = packer.places_worth_keeping(), None
        return snapshot, staged

    def committed(self, image: Snapshot) -> None:
        """Notes that a staged image is durable, so that the next image may share its pages."""
        self._latest = image

    def write(self, image: Snapshot, directory: Path) -> None:
        """Writes an image's files into a directory. Raises `ValueError` for a wrong checksum."""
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
    """Stages one image: stores its new pages, and lists where each of its pages is."""

    def __init__(self, staged: Staged, known: dict[int, Place]) -> None:
        self._staged, self._known = staged, known
        self._places: dict[int, Place] = {}
        self._numbers: dict[_Chunk, int] = {}
        self._filling, self._new_pages = _Chunk(), list[bytes]()

    def add(self, path: Path) -> _File:
        runs: list[list[int]] = []
        with path.open("rb") as file:
            for block in iter(partial(file.read, PAGE * PAGES_PER_CHUNK), b""):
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
        # Only a large file is stored as a list of pieces. The hole makes `pages` large enough.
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
        kept = {chunk for chunk, count in used.items() if count >= MIN_SHARE_IN_USE * chunk.pages}
        return {key: place for key, place in self._places.items() if place[0] in kept}

    def _place(self, page: bytes) -> tuple[int, int]:
        if (place := self._places.get(key := hash(page)) or self._known.get(key)) is None:
            place = self._filling, len(self._new_pages)
            self._new_pages.append(page)
            if len(self._new_pages) == PAGES_PER_CHUNK:
                self._close_chunk()
        chunk, slot = self._places[key] = place
        return self._numbers.setdefault(chunk, len(self._numbers)), slot

    def _close_chunk(self) -> None:
        if pages := self._new_pages:
            self._filling.digest = self._staged.put(b"".join(pages))
            self._filling.pages = len(pages)
            self._filling, self._new_pages = _Chunk(), []


def _pages(data: bytes) -> Iterator[bytes]:
    return (data[at : at + PAGE].ljust(PAGE, b"\0") for at in range(0, len(data), PAGE))


def _checksum(path: Path) -> bytes:
    return blake3().update_mmap(path).digest()
