"""The signals that a run has been sent and has not yet received."""

from bisect import insort
from collections import deque
from collections.abc import Iterator
from itertools import takewhile
from operator import attrgetter

from outlast.state.entries import Carried, Signal, SignalRange


class Signals:
    """A queue for each name, in the order of the journal."""

    def __init__(self) -> None:
        self._unread: dict[str, deque[Signal]] = {}
        self._all_unread_after: dict[str, int] = {}
        """For each name, a `seq` after which no signal has been received."""

    @classmethod
    def carried_by(cls, carried: Carried) -> "Signals":
        """The queues as they were at a `continue_with`."""
        if carried.unread and not carried.signals:
            raise ValueError("A history cannot begin at this entry without its unread signals.")
        signals = cls()
        for name, unread in carried.signals.items():
            signals._unread[name], signals._all_unread_after[name] = deque(unread), unread[-1].seq
        for span in carried.unread:
            if span.is_newest:
                signals._all_unread_after[span.name] = span.first - 1
        return signals

    def add(self, signal: Signal) -> None:
        """Adds a new signal, or puts back one that a cancelled call had taken."""
        unread = self._unread.setdefault(signal.name, deque())
        if unread and signal.seq < unread[-1].seq:
            insort(unread, signal, key=attrgetter("seq"))
        else:
            unread.append(signal)

    def take(self, name: str, seq: int) -> Signal | None:
        unread = self._unread.get(name, deque())
        for place, signal in enumerate(unread):
            if signal.seq == seq:
                del unread[place]
                if not unread:
                    del self._unread[name]
                self._all_unread_after[name] = max(seq, self._all_unread_after.get(name, 0))
                return signal
        return None

    def next(self, name: str) -> Signal | None:
        return self._unread[name][0] if name in self._unread else None

    def newest(self, name: str) -> Signal | None:
        return self._unread[name][-1] if name in self._unread else None

    def ranges(self) -> list[SignalRange]:
        """Where the unread signals are in the journal. A name usually needs only one range."""
        return [span for name in self._unread for span in self._ranges_of(name)]

    def _ranges_of(self, name: str) -> Iterator[SignalRange]:
        unread, boundary = self._unread[name], self._all_unread_after.get(name, 0)
        # Signals that were received may lie between these.
        scattered = list(takewhile(lambda signal: signal.seq <= boundary, unread))
        yield from (SignalRange(name, signal.seq, signal.seq, 1, False) for signal in scattered)
        if rest := len(unread) - len(scattered):
            yield SignalRange(name, unread[len(scattered)].seq, unread[-1].seq, rest, True)

    def __iter__(self) -> Iterator[Signal]:
        return (signal for unread in self._unread.values() for signal in unread)
