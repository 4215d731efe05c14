"""What a run is asking a person: an approval, or an answer to a question."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from outlast.state.call import Call
from outlast.state.data import as_json, thaw
from outlast.state.entries import ANSWER, QUESTION
from outlast.state.history import History
from outlast.state.json_text import as_json_text
from outlast.state.schemas import TEXT, Schema

WARNING = "outlast.warning"
"""The event that says that an answer was given to other words than the person was asked."""

_LIMITS = ("budget", "deadline")
_TOOL_QUESTION = re.compile(r"Allow .+ with \{.*\}\?", re.DOTALL)


class Question(NamedTuple):
    call: Call
    text: str
    schema: Schema | None
    """What the answer must fit. None for an approval."""

    @property
    def is_approval(self) -> bool:
        return self.schema is None


def approval_question(tool: str, arguments: Mapping[str, Any]) -> str:
    """The question for a tool call's approval, which also identifies that approval.

    It holds no wording of the user's, which an edit could change.
    """
    shown = json.dumps(arguments, ensure_ascii=False, sort_keys=True, default=str)
    return f"Allow {tool} with {shown}?"


def is_tool_approval(call: Call) -> bool:
    """Whether a call has asked an `approval_question`. The store has no other sign of that."""
    return call.name == "approval" and bool(_TOOL_QUESTION.fullmatch(call.question or ""))


def questions(history: History) -> Iterator[Question]:
    """The run's open approvals, and its open questions."""
    if _has_stopped_asking(history):
        return
    in_words = open_question(history)
    for call in history.open.questions():
        wait = call.wait
        if wait is None or (wait.signal and history.signals.next(wait.signal)):
            continue
        if wait.question is not None:
            yield Question(call, wait.question, wait.schema)
        elif in_words:  # The task has emitted a question, and waits for a message.
            yield Question(call, in_words, wait.schema or TEXT)


def needs_person(history: History) -> bool:
    """Whether the run is parked, has an effect in doubt, or waits for an approval or an answer."""
    parked = history.parked
    # Where a child is stuck, that is the run to see to. A limit may be its parent's own.
    stuck = parked is not None and (parked.child is None or parked.reason in _LIMITS)
    return stuck or bool(history.doubts()) or _asks(history)


def _asks(history: History) -> bool:
    if history.status == "paused":
        # The answer is stored, and nothing writes to a paused run when a wait's time runs out.
        waits = (question.call.wait for question in questions(history))
        return any(wait and wait.until is None for wait in waits)
    asks_approval = bool(history.open.approvals()) and not _has_stopped_asking(history)
    return asks_approval or awaits_answer(history)


def awaits_answer(history: History) -> bool:
    """Whether the run has asked a question in words, and is waiting for the answer."""
    waits = history.open.waiting_for_signal(ANSWER)
    if not waits or _has_stopped_asking(history) or history.signals.next(ANSWER):
        return False
    return bool(history.open.questions_for_a_message() or open_question(history))


def _has_stopped_asking(history: History) -> bool:
    return bool(history.cancelling) or history.status in ("done", "cancelled", "failed")


def open_question(history: History) -> str | None:
    """The latest question in words, unless a message has come for it."""
    event = history.events.get(QUESTION)
    if event is None or history.signals.next(ANSWER) or history.answered_at > event.seq:
        return None
    value = as_json(thaw(event.value))
    return value if isinstance(value, str) else as_json_text(value)
