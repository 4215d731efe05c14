"""Reads a run's conversation from its history, with the tools' results that no turn holds yet.

A result is stored as a message by the model call that follows it. Until that call succeeds, which
it may never do, the only trace of the result is the tool's own record.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from outlast.state.call import Call
from outlast.state.conversation import MODEL_TURN, Message, ModelTurn, ToolCall, conversation
from outlast.state.data import as_json, thaw
from outlast.state.entries import Failure, Result
from outlast.state.history import History
from outlast.state.json_text import as_json_text


class _Request(NamedTuple):
    """A model's request for a tool."""

    reply: Result
    tool: ToolCall
    recorded_as: str


def conversation_in(history: History) -> list[Message]:
    """Every message to and from the run's models, in order."""
    results = (call.result for call in history.calls.values() if call.result)
    records = sorted((e for e in results if e.type == MODEL_TURN), key=lambda e: e.seq)
    turns = [ModelTurn.model_validate(thaw(record.value)) for record in records]
    return [*conversation(turns), *_answers(_unanswered(records, turns), history)]


def _unanswered(records: Sequence[Result], turns: Sequence[ModelTurn]) -> list[_Request]:
    """The requests in each agent's last reply for which no later turn has a result."""
    requests: list[_Request] = []
    for record, turn in zip(records, turns, strict=True):
        heard = {message.tool_call_id for message in turn.added}
        requests = [r for r in requests if r.reply.name != record.name and r.tool.id not in heard]
        tools = turn.reply.tool_calls
        names = record.expects.names if record.expects else ()
        if len(names) != len(tools):
            names = [tool.name for tool in tools]
        requests += [_Request(record, *pair) for pair in zip(tools, names, strict=True)]
    return requests


def _answers(requests: list[_Request], history: History) -> Iterator[Message]:
    names = [request.recorded_as for request in requests]
    taken: set[Call] = set()
    for call in history.calls.values() if requests else ():
        asked = (r for r in requests if r.recorded_as == call.name and r.reply.seq < call.number)
        if (request := next(asked, None)) is None or not taken.isdisjoint(call.ancestors()):
            continue
        requests.remove(request)
        taken.add(call)
        if call.outcome:
            # Calls of one name may be recorded in any order, so which one this answers is unknown.
            id = request.tool.id if names.count(call.name) == 1 else None
            text = _text(call.outcome)
            yield Message(role="tool", text=text, tool_name=request.tool.name, tool_call_id=id)


def _text(outcome: Result | Failure) -> str:
    if isinstance(outcome, Failure):
        return f"{outcome.error.type}: {outcome.error.message}"
    result = as_json(thaw(outcome.value))
    if isinstance(result, dict) and result.get("kind") == "tool_return":
        result = result.get("result", result)  # Pydantic AI wraps an unmarked tool's result.
    return result if isinstance(result, str) else as_json_text(result)
