"""Threads outside a run: each read is of the present head, and each write is its own commit."""

import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TypeVar

from outlast.integrations.langgraph.saver.thread import Thread
from outlast.state.errors import StoreDamaged
from outlast.store.store import Store
from outlast.store.thread_layers import Note
from outlast.store.threads import ThreadMoved, ThreadRow, Threads

T = TypeVar("T")

KEPT_THREADS, KEPT_BYTES = 512, 128 << 20
REREADS = 4


class StandaloneThreads:
    """Reads and writes threads outside any run. The store is opened on first use."""

    def __init__(self, open_store: Callable[[], Store]) -> None:
        self._open_store = open_store
        self._lock = threading.Lock()
        self._store: Store | None = None
        self._recent: dict[str, tuple[ThreadRow, Thread]] = {}

    @property
    def threads(self) -> Threads:
        with self._lock:
            if self._store is None:
                self._store = self._open_store()
            return self._store.threads

    def close(self) -> None:
        with self._lock:
            store, self._store, self._recent = self._store, None, {}
        if store:
            store.close()

    def read(self, name: str, read: Callable[[Thread], T]) -> T | None:
        """Calls `read` on a thread, or returns None if there is no such thread.

        A read takes several queries, and a run may replace the checkpoints between two. So it is
        repeated if the thread has changed meanwhile.
        """
        for _ in range(REREADS):
            if (found := self._at_head(name)) is None:
                return None
            with suppress(StoreDamaged):
                result = read(found[1])
                if self.threads.find(name) == found[0]:
                    return result
        found = self._at_head(name)
        return read(found[1]) if found else None

    def write(self, name: str, make: Callable[[Thread], Sequence[Note]]) -> None:
        """Commits the notes that `make` returns, and calls it again if the thread has moved."""
        found = self._recent.get(name)
        while True:
            if not (found and found[1].view.top and found[1].view.top.run is None):
                self.threads.open(name).result()
            else:
                with suppress(ThreadMoved):
                    return self._append(*found, make)
            found = self._at_head(name)

    def _append(
        self, row: ThreadRow, thread: Thread, make: Callable[[Thread], Sequence[Note]]
    ) -> None:
        with thread.lock:
            notes, pieces = make(thread), list(thread.pieces.unsent.values())
            sent = self.threads.append(row, notes, pieces)
        sent.result()
        with thread.lock:  # Until now every write took them along, in case this one failed.
            for piece in pieces:
                thread.pieces.unsent.pop(piece.digest, None)
        self._cache(row, thread)

    def _at_head(self, name: str) -> tuple[ThreadRow, Thread] | None:
        """A thread at its present head, from the cache if that has not moved."""
        if (row := self.threads.find(name)) is None:
            return None
        found = self._recent.get(name)
        if found is None or found[0] != row:
            found = row, Thread(name, self.threads.view(row.key, row.head))
        self._cache(*found)
        return found

    def _cache(self, row: ThreadRow, thread: Thread) -> None:
        """Caches a thread, and drops the least recently used, this one too if it is too large."""
        with self._lock:
            self._recent.pop(thread.name, None)
            self._recent[thread.name] = row, thread
            size = sum(kept.pieces.size for _, kept in self._recent.values())
            while len(self._recent) > KEPT_THREADS or size > KEPT_BYTES:
                size -= self._recent.pop(next(iter(self._recent)))[1].pieces.size
