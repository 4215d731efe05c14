"""The signals that a run has been sent and has not yet received."""

from collections import defaultdict
from collections.abc import Iterator

from outlast.state.entries import Signal


class Signals:
    def __init__(self) -> None:
        self._unread: dict[str, dict[int, Signal]] = defaultdict(dict)

    def add(self, signal: Signal) -> None:
        unread = self._unread[signal.name]
        in_order = not unread or next(reversed(unread)) < signal.seq
        unread[signal.seq] = signal
        if not in_order:
            self._unread[signal.name] = dict(sorted(unread.items()))

    def take(self, name: str, seq: int) -> Signal | None:
        return self._unread[name].pop(seq, None)

    def next(self, name: str) -> Signal | None:
        return next(iter(self._unread[name].values()), None) if name in self._unread else None

    def __iter__(self) -> Iterator[Signal]:
        return (signal for unread in self._unread.values() for signal in unread.values())
