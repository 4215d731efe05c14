"""Tracks the statuses of a run and its descendants, and the questions that they ask a person."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from outlast.runtime.client.view import RunView
from outlast.state.entries import ANSWER, QUESTION, Entry, Rewound, Status, WaitBegan, call_id
from outlast.state.questions import questions
from outlast.state.report import Report
from outlast.state.schemas import Schema
from outlast.store.rows import RunRow


@dataclass(frozen=True)
class Question:
    """An approval or an answer that a pending call waits for."""

    run: str
    call: str
    text: str
    schema: Schema | None = field(compare=False)
    """What the answer must fit. None for an approval."""
    misfit: str | None
    """Why the worker could not use the previous answer."""
    command: str
    """The command line that answers the question."""


class FamilyMonitor:
    """What a run and its descendants were doing at the last `refresh`."""

    def __init__(self, root: RunView) -> None:
        self._root, self._store = root, root.store
        self._runs: dict[str, RunRow] = {}
        self._questions: dict[str, list[Question]] = {}

    @property
    def questions(self) -> list[Question]:
        return [question for asked in self._questions.values() for question in asked]

    def child_statuses(self) -> Mapping[Status, int]:
        """How many descendants have each status."""
        return Counter(run.status for run in self._runs.values() if run.id != self._root.id)

    def refresh(self) -> None:
        """Reads the family from the store again. Blocks."""
        root = self._store.run(self._root.id)
        runs = [root] if root else []
        for run in runs:
            runs += filter(None, map(self._store.run, self._store.families.children(run.id)))
            if run.status not in ("queued", "running", "waiting"):
                self._questions.pop(run.id, None)
            elif self._questions_may_have_changed(run):
                self._questions[run.id] = list(_questions(self._root.report(run)))
            self._runs[run.id] = run

    def _questions_may_have_changed(self, run: RunRow) -> bool:
        """Reads only the new entries: rereading a long history at each step would slow the run."""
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
    for call, text, schema in questions(report.history):
        id = call_id(call.number)
        words = ("approve", id) if schema is None else ("resolve", id, "--done", "JSON")
        yield Question(report.id, id, text, schema, call.misfit, report.command(*words))
