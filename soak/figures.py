"""The soak's figures. Each comes from outside the journal, or holds the journal to what is."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from soak.outside import Delivery, Mark
from soak.script import Files

STOPS = ("kill", "power cut")


class Figure(NamedTuple):
    name: str
    text: str
    right: bool


def show(found: Sequence[Figure], seconds: float) -> int:
    """Prints them, and gives the exit code."""
    for figure in found:
        print(f"{'ok' if figure.right else 'WRONG':6} {figure.name:17} {figure.text}")
    passed = all(figure.right for figure in found)
    print(f"{'Passed' if passed else 'Failed'} in {seconds:.0f} s.")
    return 0 if passed else 1


def stops(marks: Sequence[Mark]) -> Figure:
    kinds = Counter[str](mark.kind for mark in marks)
    text = f"{kinds['kill']} kills and {kinds['power cut']} power cuts"
    return Figure("stops", text, any(kinds[kind] for kind in STOPS))


def checkpoints_kept(acknowledged: set[str], stored: set[str], wanted: int) -> Figure:
    text = f"{len(acknowledged & stored):,} of {len(acknowledged):,} acknowledged"
    return Figure("checkpoints kept", text, acknowledged <= stored and len(stored) >= wanted)


def effects_repeated(ledger: Sequence[Delivery], expected: set[str], marks: list[Mark]) -> Figure:
    made = {delivery.call for delivery in ledger}
    repeated, wrong = len(ledger) - len(made), len(made ^ expected)
    cut_off = sum(call in expected for call in _in_flight(marks).elements())
    text = f"{repeated} of {len(expected):,} ({cut_off} cut off, {wrong} missing or unasked for)"
    return Figure("effects repeated", text, not repeated and not wrong)


def work_redone(marks: Sequence[Mark]) -> Figure:
    """Call by call: a body may run again once for each stop that caught it in flight."""
    bodies = Counter(mark.call for mark in marks if mark.kind == "began")
    redone, in_flight = bodies - Counter(set(bodies)), _in_flight(marks)
    text = f"{redone.total()} calls, with {in_flight.total()} in flight at the stops"
    if needless := redone - in_flight:
        text += f"; {needless.total()} were not, such as {min(needless)}"
    return Figure("work redone", text, not needless)


def final_files(found: Files, expected: Files) -> Figure:
    paths = found.keys() | expected.keys()
    wrong = [path for path in sorted(paths) if found.get(path) != expected.get(path)]
    text = f"{len(paths) - len(wrong)} of {len(paths)} as expected{_such_as(wrong)}"
    return Figure("final files", text, not wrong)


def _such_as(wrong: Collection[str]) -> str:
    return f"; {min(wrong)} is not" if wrong else ""


def _in_flight(marks: Sequence[Mark]) -> Counter[str]:
    """For each call, how many stops came after its body began and before its result was given."""
    running: set[str] = set()
    caught: Counter[str] = Counter()
    for mark in marks:
        if mark.kind == "began":
            running.add(mark.call)
        elif mark.kind == "acknowledged":
            running.discard(mark.call)
        elif mark.kind in STOPS:
            caught.update(running)
            running.clear()
    return caught
