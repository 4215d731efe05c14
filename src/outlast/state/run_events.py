"""The things that happen to a run which a handler can be called for."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Literal

from pydantic import BaseModel

from outlast.state.entries import Cancelled, Done, Entry, Failed, Parked, Reason, Status
from outlast.state.history import History
from outlast.state.questions import questions
from outlast.state.report import Report, moment

EventName = Literal["needs_person", "parked", "failed", "cancelled", "done"]


class RunEvent(BaseModel, defer_build=True):
    """Something that has happened to a run, and how the run stood just then."""

    name: EventName
    run: str
    """The run's ID."""
    task: str
    status: Status
    reason: Reason | None
    """Why the run is parked."""
    question: str | None
    """What the run asks, in a `needs_person` that is for an approval or an answer."""
    next: str | None
    """The command that moves the run on, if it needs one."""
    labels: dict[str, str]
    time: datetime


_Needs = dict[tuple[object, ...], str | None]
"""The separate things that a run needs from a person, each with its question if it has one."""


class EventFinder:
    """Finds the events in each of a run's commits.

    What the history holds at the start has had its events, here or in the run's source.
    """

    def __init__(self, id: str, history: History, needs_person: bool) -> None:
        self._id, self._history = id, history
        # An effect can be in doubt before the run's row says so, and then it has had no event.
        self._announced = _needs(history) if needs_person else _questions(history)

    def find(self, entries: Iterable[Entry], needs_person: bool) -> Iterator[RunEvent]:
        """`entries` are the commit's, and the history has them already."""
        history = self._history
        if history.created.silent:
            return
        for entry in entries:
            if isinstance(entry, (Parked, Failed, Cancelled, Done)):
                reason = entry.reason if isinstance(entry, Parked) else None
                yield self._event(entry.status, entry, entry.status, reason)
        needs, before = _needs(history), self._announced
        self._announced = {key: q for key, q in needs.items() if needs_person or key in before}
        for key, question in self._announced.items():
            if key not in before:
                now = history.latest, history.status, history.reason
                yield self._event("needs_person", *now, question)

    def _event(
        self,
        name: EventName,
        cause: Entry,
        status: Status,
        reason: Reason | None,
        question: str | None = None,
    ) -> RunEvent:
        return RunEvent(
            name=name,
            run=self._id,
            task=self._history.created.name,
            status=status,
            reason=reason,
            question=question,
            next=Report(self._id, self._history, served=True).next_command(),
            labels=self._history.created.labels or {},
            time=moment(cause.time),
        )


def _questions(history: History) -> _Needs:
    return {("question", one.call.number, one.text): one.text for one in questions(history)}


def _needs(history: History) -> _Needs:
    doubts: _Needs = {("doubt", effect.call.number): None for effect in history.doubts()}
    needs = _questions(history) | doubts
    if history.parked and not (doubts and history.reason == "in_doubt"):
        needs["parked", history.parked.seq] = None
    return needs
