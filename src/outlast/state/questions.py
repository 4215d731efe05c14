"""What a run is asking a person: an approval, or an answer in words."""

from collections.abc import Iterator
from typing import NamedTuple

from outlast.state.call import Call
from outlast.state.data import as_json, thaw
from outlast.state.entries import ANSWER, QUESTION
from outlast.state.history import History
from outlast.state.json_text import as_json_text

_LIMITS = ("budget", "deadline")


class Question(NamedTuple):
    call: Call
    text: str
    is_approval: bool


def questions(history: History) -> Iterator[Question]:
    if history.cancelling or history.status in ("done", "cancelled", "failed"):
        return
    for call in history.asking.values():
        if not (call.wait and call.is_open) or call.accepted or call.resolution:
            continue
        if call.wait.question is not None:
            yield Question(call, call.wait.question, True)
        elif text := open_question(history):
            yield Question(call, text, False)


def needs_person(history: History) -> bool:
    parked = history.parked
    # Where a child is stuck, that is the run to see to. A limit may be its parent's own.
    stuck = parked is not None and (parked.child is None or parked.reason in _LIMITS)
    waits = (question.call.wait for question in questions(history))
    # This is stored, and nothing writes to a paused run when the time for an answer runs out.
    lasting = any(history.status != "paused" or wait.until is None for wait in waits if wait)
    return stuck or bool(history.doubts()) or lasting


def open_question(history: History) -> str | None:
    """The latest question in words, unless a message has come for it."""
    event = history.events.get(QUESTION)
    if event is None or history.signals.next(ANSWER):
        return None
    calls = history.calls.values()
    answers = (call.record for call in calls if call.signal and call.signal.name == ANSWER)
    if any(answer and answer.seq > event.seq for answer in answers):
        return None
    value = as_json(thaw(event.value))
    return value if isinstance(value, str) else as_json_text(value)
