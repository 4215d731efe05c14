"""Tells whether a body that is being replayed has come as far as it had come before.

A point in the code follows some record that the body was given. That point is *in the past* while
a call that began after that record has not been asked for: the earlier code went on from here, so
whatever new code adds at this point, it adds to a turn that is over.
"""

from collections.abc import Iterable, Iterator
from itertools import takewhile
from operator import attrgetter

from outlast.runtime.declaring.definition import defined_names
from outlast.state.call import SPAWN, Call


class Past:
    """The recorded calls of one frame that show how far its body had come."""

    def __init__(self, stored: Iterable[Call], owner: Call | None = None) -> None:
        self._owner = owner
        calls = sorted(filter(_shows_progress, stored), key=attrgetter("position"))
        self._unasked = {call.position: call for call in calls if not call.inserted}
        self._inserted = {call.position: call for call in calls if call.inserted}
        """Unasked too, but new code made these before it had come to older calls."""
        self._newest = max(self._unasked, default=0)
        self._names_asked: set[str] = set()
        self.reached = 0
        """The `seq` of the latest record that the body has been given, of those it had before."""

    def note_asked(self, call: Call) -> bool:
        """Returns whether that may have brought any point out of the past."""
        was_newest = call.position == next(reversed(self._unasked), None)
        self._unasked.pop(call.position, None)
        self._inserted.pop(call.position, None)
        self._names_asked.add(call.name)
        return was_newest

    def reach(self, seq: int) -> None:
        self.reached = max(self.reached, seq)

    def ahead_of(self, seq: int) -> Iterator[Call]:
        """The calls that began after this entry and have not been asked for, newest first."""
        if seq >= self._newest:
            return iter(())
        later = takewhile(lambda call: call.position > seq, reversed(self._unasked.values()))
        return filter(_shows_progress, later)

    def holds_effects(self, seq: int) -> bool:
        """Whether a new effect that follows this entry must wait for the calls ahead of it.

        A call's body, unlike a task's, may take another path each time, and its retries often do.
        There only a conversation, or a loop that was cut short, has turns that are over. A loop
        that sleeps may be polling for something that has come.
        """
        if self._owner is None:
            return any(self.ahead_of(seq))
        if waits := {call.name for call in self.ahead_of(seq) if call.role == "wait"}:
            return waits != {"sleep"}
        retry = self._owner.retry
        return _has_repeats(self.ahead_of(max(seq, retry.seq) if retry else seq))

    def note_new_wait(self) -> None:
        """New code waits for something other than the run last did, so this is the run's present.

        That is not so if the body has whole turns yet to replay.
        """
        ended_waits = (c for c in self.ahead_of(self.reached) if c.role == "wait" and c.record)
        if not (any(ended_waits) or _has_repeats(self.ahead_of(self.reached))):
            self.reach(self._newest)

    def drop_removed_steps(self) -> bool:
        """Stops expecting the steps that the code no longer has. Returns whether there were any.

        Only for a replay that stands still, since a task may define a step as it goes.

        The calls that followed such a step looked inserted, because it was never asked for. They
        take its place in showing how far the body had come.
        """
        known = defined_names() | self._names_asked
        removed = [call for call in self._unasked.values() if _is_removed_step(call, known)]
        if not removed:
            return False
        later = [seq for seq in self._inserted if seq > removed[0].position]
        calls = self._unasked | {seq: self._inserted.pop(seq) for seq in later}
        kept = (seq for seq in sorted(calls) if not _is_removed_step(calls[seq], known))
        self._unasked = {seq: calls[seq] for seq in kept}
        self._newest = max(self._newest, *calls)
        return True


def _is_removed_step(call: Call, known_names: set[str]) -> bool:
    plain = (inner.role in ("step", "query") and inner.name != SPAWN for inner in call.family())
    return call.name not in known_names and all(plain)


def _has_repeats(calls: Iterable[Call]) -> bool:
    names = [call.name for call in calls]
    return len(set(names)) < len(names)


def _shows_progress(call: Call) -> bool:
    """A step that had only been started may have been cancelled, or dropped by the last deploy."""
    if call.accepted or call.after_failure or call.role in ("query", "undo"):
        return False
    return call.has_progress
