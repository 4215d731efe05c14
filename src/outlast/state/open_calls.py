"""An index of a run's open calls, so that no question about them walks the whole history."""

from collections import OrderedDict, defaultdict
from collections.abc import Collection, Iterator
from operator import attrgetter
from typing import Literal

from outlast.state.call import Call
from outlast.state.entries import ANSWER

_Kind = Literal["wait", "approval", "question", "words", "doubt", "signal", "child"]
_Group = tuple[_Kind, str]
"""What some calls have in common. The text is a signal's name or a child's ID, or else empty."""


class OpenCalls:
    """The calls that have not ended, and are not inside one that has.

    A wait that a person has resolved, or has accepted as dropped, is open but waits for nothing.
    """

    def __init__(self) -> None:
        self._groups_of: dict[Call, list[_Group]] = {}
        # A plain dict is slow to give its first item once many before it have been deleted.
        self._members: dict[_Kind, dict[str, OrderedDict[Call, None]]] = defaultdict(dict)

    def __contains__(self, call: Call) -> bool:
        return call in self._groups_of

    def __iter__(self) -> Iterator[Call]:
        """In the order in which they began."""
        return iter(sorted(self._groups_of, key=attrgetter("number")))

    def waits(self) -> Collection[Call]:
        return self._in("wait")

    def waiting_for_signal(self, name: str) -> Collection[Call]:
        return self._in("signal", name)

    def awaited_signals(self) -> Collection[str]:
        return self._members["signal"].keys()

    def waiting_for_child(self, id: str) -> Collection[Call]:
        return self._in("child", id)

    def approvals(self) -> Collection[Call]:
        """The approvals, and the questions that no signal can answer."""
        return self._in("approval")

    def questions(self) -> Collection[Call]:
        """The approvals, and the waits for a person's answer in words."""
        return self._in("question")

    def questions_for_a_message(self) -> Collection[Call]:
        """The waits that hold a question, and that a message answers too."""
        return self._in("words")

    def in_doubt(self) -> Collection[Call]:
        return self._in("doubt")

    def update(self, call: Call) -> None:
        """Files a call again after any change to it."""
        was_open, is_open = call in self._groups_of, call.is_open
        if not (was_open or is_open):
            return
        before, after = self._groups_of.pop(call, []), _groups(call) if is_open else []
        for group in before:
            if group not in after:
                self._leave(group, call)
        for kind, name in after:
            self._members[kind].setdefault(name, OrderedDict())[call] = None
        if is_open:
            self._groups_of[call] = after
        if is_open != was_open:
            for child in call.children:
                self.update(child)

    def _in(self, kind: _Kind, name: str = "") -> Collection[Call]:
        return self._members[kind].get(name, ())

    def _leave(self, group: _Group, call: Call) -> None:
        kind, name = group
        del self._members[kind][name][call]
        if not self._members[kind][name]:
            del self._members[kind][name]


def _groups(call: Call) -> list[_Group]:
    groups: list[_Group] = [("doubt", "")] if call.asks else []
    wait = call.wait
    if wait is None or call.accepted or call.resolution:
        return groups
    groups.append(("wait", ""))
    if wait.signal is not None:
        groups.append(("signal", wait.signal))
    if wait.child is not None:
        groups.append(("child", wait.child))
    if wait.question is not None:
        groups.append(("approval" if wait.signal is None else "words", ""))
    if wait.question is not None or wait.signal == ANSWER:
        groups.append(("question", ""))
    return groups
