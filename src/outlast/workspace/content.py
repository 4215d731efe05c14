"""Stores a file's bytes: a small file as one blob, and any other as a list of chunks and holes."""

import errno
import os
import stat
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

from pyfastcdc import FastCDC

from outlast.store.blobs import Blobs
from outlast.store.packs import damaged
from outlast.workspace.lists import Item, Put, has_shape, put_list, read_list
from outlast.workspace.tree import TreeEntry

BLOCK = 64 << 10
"""The size of the largest small file, of the smallest hole, and roughly of a chunk."""
ZEROS = bytes(BLOCK)
HOLE = b""
"""The digest recorded for a piece that is all zeros, which is not stored."""
WINDOW = 4 << 20
BATCH = 512
"""How many small files are fetched together."""


def put_content(put: Put, path: bytes, size: int) -> bytes:
    """Store a regular file's bytes through `put`, and return their digest."""
    # Without O_NONBLOCK, a file that has just been replaced by a FIFO would hang the open.
    descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        if size <= BLOCK:
            return put(_read(descriptor, 0, size))
        return put_list(put, _pieces(put, descriptor, size))
    except OSError as error:
        error.filename = path
        raise
    finally:
        os.close(descriptor)


def put_bytes(put: Put, data: bytes) -> bytes:
    """Like `put_content`, for a text that is not on disk."""
    if len(data) <= BLOCK:
        return put(data)
    return put_list(put, ((put(chunk), len(chunk)) for chunk in _chunks([data])))


def read_content(blobs: Blobs, entry: TreeEntry) -> Iterator[bytes | int]:
    """Yield a file's chunks, and the lengths of the holes between them."""
    whole = [(entry.content, entry.size)]
    left = entry.size
    for piece in whole if entry.size <= BLOCK else read_list(blobs, entry.content):
        part = read_piece(blobs, piece)
        left -= piece[1]
        if left < 0:
            break
        yield part
    if left:
        raise damaged(f"{entry.name!r} is not the size that was recorded")


def read_contents(
    blobs: Blobs, entries: Sequence[TreeEntry]
) -> Iterator[tuple[TreeEntry, Iterable[bytes | int]]]:
    """Yield each entry with its `read_content`, fetching small files in batches.

    The content is lazy, and may be read only for a regular file.
    """
    for start in range(0, len(entries), BATCH):
        batch = entries[start : start + BATCH]
        small = blobs.get_many(e.content for e in batch if stat.S_ISREG(e.mode) and e.size <= BLOCK)
        for entry in batch:
            data = small.get(entry.content)
            whole = data is not None and len(data) == entry.size <= BLOCK
            yield entry, [data or b""] if whole else read_content(blobs, entry)


def read_piece(blobs: Blobs, piece: Item) -> bytes | int:
    """Return the bytes of one piece of a large file, or its length if it is a hole."""
    if has_shape(piece, bytes, int) and piece[1] >= 0:
        if piece[0] == HOLE:
            return int(piece[1])
        if len(chunk := blobs.get(piece[0])) == piece[1]:
            return chunk
    raise damaged("part of a file is not the size that was recorded")


def read_bytes(blobs: Blobs, entry: TreeEntry) -> Iterator[bytes]:
    """Yield a file's bytes, with its holes filled in."""
    for part in read_content(blobs, entry):
        if isinstance(part, bytes):
            yield part
        else:
            yield from (ZEROS[: part - done] for done in range(0, part, BLOCK))


def _pieces(put: Put, descriptor: int, size: int) -> Iterator[Item]:
    for is_data, blocks in groupby(_blocks(descriptor, size), key=lambda block: bool(block[0])):
        if is_data:
            yield from ((put(chunk), len(chunk)) for chunk in _chunks(data for data, _ in blocks))
        else:
            yield HOLE, sum(length for _, length in blocks)


def _blocks(descriptor: int, size: int) -> Iterator[tuple[bytes, int]]:
    """Yield each block with its length. A run of zeros is yielded as empty bytes.

    Holes are defined by content, so that equal files have equal digests on any filesystem.
    """
    start = 0
    while start < size:
        block = _read(descriptor, start, min(BLOCK, size - start))
        end = start + len(block)
        if block == ZEROS:
            block, end = HOLE, min(_next_data(descriptor, end, size), size) // BLOCK * BLOCK
        yield block, end - start
        start = end


def _next_data(descriptor: int, start: int, size: int) -> int:
    try:
        return os.lseek(descriptor, start, os.SEEK_DATA)
    except OSError as error:
        return size if error.errno == errno.ENXIO else start


def _chunks(blocks: Iterable[bytes]) -> Iterator[bytes]:
    """Cut a stream of blocks into chunks whose boundaries depend on their content."""
    cutter = FastCDC(BLOCK)
    window = bytearray()
    for block in blocks:
        window += block
        if len(window) >= WINDOW:
            # The last chunk ends where the window does, not where its content says.
            *chunks, last = (bytes(chunk.data) for chunk in cutter.cut_buf(window))
            yield from chunks
            window = bytearray(last)
    yield from (bytes(chunk.data) for chunk in cutter.cut_buf(window))


def _read(descriptor: int, start: int, length: int) -> bytes:
    data = os.pread(descriptor, length, start)
    if len(data) < length:
        raise OSError(errno.EBUSY, "It shrank while it was being read")
    return data
