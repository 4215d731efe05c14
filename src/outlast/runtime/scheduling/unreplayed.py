"""The recorded calls that replay has not asked for yet. A new call that could repeat one waits."""

from collections import defaultdict
from collections.abc import Iterable

from outlast.state.call import Call
from outlast.state.history import History

CHANGES = ("effect", "workspace")
"""Any call with one of these roles could repeat any other. A step repeats only its own name."""

_Group = tuple[Call | None, str | None]
"""The call inside which a record holds others back, and their name, or None for `CHANGES`."""


class UnreplayedCalls:
    def __init__(self, history: History) -> None:
        self._ledger = history.ledger
        self._groups: dict[_Group, set[Call]] = {}
        self._groups_of: dict[Call, list[_Group]] = defaultdict(list)
        self._add((call for call in history.calls.values() if not call.parent), None)

    def __bool__(self) -> bool:
        return bool(self._groups)

    def enter(self, call: Call) -> None:
        """Notes a new attempt. What earlier ones finished holds back only the calls inside it."""
        self._add(call.children, call)

    def remove(self, call: Call) -> bool:
        """Drops a call with all that is inside it. Returns whether that may free another call."""
        freed = False
        for member in call.family() if call.children else (call,):
            for group in self._groups_of.pop(member, ()):
                self._groups[group].remove(member)
                if not self._groups[group]:
                    del self._groups[group]
                    freed = True
        return freed

    def holding(self, name: str, role: str, ancestors: Iterable[Call | None]) -> list[set[Call]]:
        """The groups of calls that a new one, inside these ancestors, could repeat."""
        if role in ("query", "undo"):
            return []
        kind = None if role in CHANGES else name
        groups = (self._groups.get((within, kind)) for within in (None, *ancestors))
        return [group for group in groups if group]

    def all(self) -> set[Call]:
        return set(self._groups_of)

    def _add(self, calls: Iterable[Call], within: Call | None) -> None:
        for call in calls:
            if self._holds(call):
                self._join(call, (within, call.name))
                if call.role in CHANGES:
                    self._join(call, (within, None))
            if call.children and not call.record:
                self._add(call.children, within)
            elif call.children and not call.failed:
                # If the task now asks for this call differently, its effects would run again.
                for inner in call.family():
                    if inner.role in CHANGES and self._holds(inner):
                        self._join(inner, (within, None))

    def _join(self, call: Call, group: _Group) -> None:
        if group not in self._groups_of[call]:
            self._groups_of[call].append(group)
            self._groups.setdefault(group, set()).add(call)

    def _holds(self, call: Call) -> bool:
        if call.accepted or call.role in ("query", "undo"):
            return False
        if call.wait and call.resolution:
            return True  # A person has answered it, and must not be asked something else unawares.
        if call.result or (call.record and not call.parent):
            return True
        effect = self._ledger.of(call)
        return effect.status != "not_done" if effect else call.intended and call.role != "effect"
