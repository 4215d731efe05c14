"""Finds what two clean runs, in which no worker is stopped, agree on."""

import json
import re
from collections import Counter

from outlast.drill.outcome import Facts, Outcome
from outlast.drill.service_files import OUTPUT
from outlast.drill.trace import EFFECTS, Mark

VARIES = "<varies>"


class Baseline:
    """What a trial is compared with. Whatever differs between the two clean runs is ignored."""

    def __init__(self, one: Outcome, other: Outcome) -> None:
        self.seconds = max(one.seconds, other.seconds)
        names = one.facts.keys() | other.facts.keys()
        self._varying_facts = {
            name for name in names if one.facts.get(name) != other.facts.get(name)
        }
        self._facts = one.facts
        self.service_files = one.service_files | other.service_files
        self._varying_prefixes = (
            *_prefixes_of_varying_names(one.facts, other.facts),
            *_prefixes_of_varying_names(other.facts, one.facts),
        )
        self._exact = {_text(item) for item in one.world} & {_text(item) for item in other.world}
        self._varying_fields = _differing_fields(
            *(self._inexact(run.world) for run in (one, other))
        )
        counts = self._tally(one.world), self._tally(other.world)
        self._least, self._most = counts[0] & counts[1], counts[0] | counts[1]
        bodies = bodies_by_name(one.marks), bodies_by_name(other.marks)
        self.bodies = {name: count for name, count in bodies[0].items() if bodies[1][name] == count}
        """How many calls of each name ran their body, where the clean runs agree."""
        self.bodies.pop(OUTPUT, None)  # A task may read it until the service has said something.
        self.calls = len({mark.call for mark in one.marks if mark.kind == "kept"})
        met_again = _boundaries(other.marks)
        self.boundaries = [b for b in _boundaries(one.marks) if b in met_again]
        self.effects = sorted(
            {m.name for m in one.marks if m.role in EFFECTS and m.kind == "began"}
        )

    @property
    def ignored(self) -> list[str]:
        """Descriptions of what differs between the clean runs."""
        world = [
            f"the world's {name or 'entries, but for their number'}"
            for name in self._varying_fields
        ]
        if self._least != self._most:
            world.append("how many entries the world has, within what the clean runs made")
        services = [f"{name}, which a service writes" for name in self.service_files]
        return sorted(self._varying_facts - self.service_files) + sorted(services) + sorted(world)

    def differences(self, facts: Facts) -> list[tuple[str, str | None, str | None]]:
        """Return each differing fact's name, its value in the clean runs, and its value here."""
        found_names = {name for name in facts if not name.startswith(self._varying_prefixes)}
        ignored = self._varying_facts | self.service_files
        names = sorted((self._facts.keys() | found_names) - ignored)
        pairs = ((name, self._facts.get(name), facts.get(name)) for name in names)
        return [(name, clean, found) for name, clean, found in pairs if clean != found]

    def extra(self, world: list[Facts]) -> Counter[str]:
        """Count the world's entries beyond those that either clean run made."""
        return self._tally(world) - self._most

    def missing(self, world: list[Facts]) -> Counter[str]:
        """Count the entries that both clean runs made, and that this world lacks."""
        return self._least - self._tally(world)

    def expects(self, item: str) -> bool:
        return item in self._most

    def _inexact(self, world: list[Facts]) -> list[Facts]:
        return [item for item in world if _text(item) not in self._exact]

    def _tally(self, world: list[Facts]) -> Counter[str]:
        """Count the world's entries, with the fields masked that differ between clean runs."""

        def masked(item: Facts) -> Facts:
            return {name: VARIES if name in self._varying_fields else v for name, v in item.items()}

        return Counter(_text(i) if _text(i) in self._exact else _text(masked(i)) for i in world)


def bodies_by_name(marks: list[Mark]) -> Counter[str]:
    """Count the distinct calls of each name whose body began."""
    calls = {
        mark.call: mark.name for mark in marks if mark.kind == "began" and mark.role != "query"
    }
    return Counter(calls.values())


def _boundaries(marks: list[Mark]) -> dict[str, None]:
    """Return the boundaries that a run passed, in order, as the keys of a dict."""
    changes = {mark.call: mark.detail for mark in marks if mark.kind == "kept" and mark.detail}
    found: dict[str, None] = {}
    for mark in marks:
        if mark.kind == "began" and mark.call in changes:
            found[changes[mark.call]] = None
        elif mark.kind in ("before", "after-intent", "after-body", "frozen", "after-commit"):
            found[mark.detail] = None
    return found


def _prefixes_of_varying_names(one: Facts, other: Facts) -> set[str]:
    """Find where facts' names themselves vary, as in a directory of files named after the time."""
    shared = {prefix for name in other for prefix in _prefixes(name)}
    return {
        max((prefix for prefix in _prefixes(name) if prefix in shared), key=len, default=name)
        for name in one.keys() - other.keys()
    }


def _prefixes(name: str) -> list[str]:
    return [name[: found.end()] for found in re.finditer(r"[ ./\[]", name)]


def _differing_fields(one: list[Facts], other: list[Facts]) -> set[str]:
    if not (one and other):
        return set()
    names = {name for item in (*one, *other) for name in item}
    return {n for n in names if {item.get(n) for item in one} != {item.get(n) for item in other}}


def _text(item: Facts) -> str:
    if [*item] == [""]:
        return item[""]
    return (
        "{"
        + ", ".join(f"{json.dumps(name)}: {value}" for name, value in sorted(item.items()))
        + "}"
    )
