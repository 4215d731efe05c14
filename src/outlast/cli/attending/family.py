"""Keeps an eye on a run and its descendants: how they stand, and what they ask of a person."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from outlast.runtime.client.handle import Handle
from outlast.state.entries import ANSWER, QUESTION, Entry, Rewound, WaitBegan, call_id
from outlast.state.questions import questions
from outlast.state.report import Report
from outlast.store.rows import RunRow


@dataclass(frozen=True)
class Question:
    run: str
    call: str
    text: str
    is_approval: bool
    command: str
    """The one that answers it."""


class Family:
    def __init__(self, root: Handle[Any]) -> None:
        self._root, self._store = root, root._store
        self._runs: dict[str, RunRow] = {}
        self._questions: dict[str, list[Question]] = {}

    @property
    def questions(self) -> list[Question]:
        return [question for asked in self._questions.values() for question in asked]

    def children(self) -> str:
        """How many descendants have each status."""
        statuses = Counter(run.status for run in self._runs.values() if run.id != self._root.id)
        return ", ".join(f"{number:,} {status}" for status, number in sorted(statuses.items()))

    def look(self) -> None:
        root = self._store.run(self._root.id)
        runs = [root] if root else []
        for run in runs:
            runs += filter(None, map(self._store.run, self._store.families.children(run.id)))
            if run.status not in ("queued", "running", "waiting"):
                self._questions.pop(run.id, None)
            elif self._may_ask_otherwise(run):
                self._questions[run.id] = list(_questions(self._root._view.report(run)))
            self._runs[run.id] = run

    def _may_ask_otherwise(self, run: RunRow) -> bool:
        """Reading a long history whole at every step would slow the run down."""
        if run.id not in self._questions:
            return True
        seen = self._runs[run.id].seq
        return run.seq != seen and (
            bool(self._questions[run.id]) or any(map(_may_ask, self._store.entries(run, seen)))
        )


def _may_ask(entry: Entry) -> bool:
    if isinstance(entry, WaitBegan):
        return entry.wait.question is not None or entry.wait.signal == ANSWER
    return entry.name == QUESTION or isinstance(entry, Rewound)


def _questions(report: Report) -> Iterator[Question]:
    for call, text, is_approval in questions(report.history):
        id = call_id(call.number)
        words = ("approve", id) if is_approval else ("signal", ANSWER, '"TEXT"')
        yield Question(report.id, id, text, is_approval, report.command(*words))
