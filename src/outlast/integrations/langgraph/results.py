"""What a tool returned, as data. Plain text stays plain, as a person gives it to `resolve`."""

import json
from dataclasses import replace
from typing import Any

from langchain_core.messages import ToolCall, ToolMessage
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.types import Command

from outlast.integrations._common.surrogates import without_surrogates
from outlast.state.data import by_inference, plain

_PACKED = "langgraph_msgpack"
_SERDE = JsonPlusSerializer(allowed_msgpack_modules=None)  # only LangGraph's own list of types


def to_data(outcome: Any, call: ToolCall) -> Any:
    """A tool's outcome as data that the ledger can store."""
    if isinstance(outcome, ToolMessage):
        outcome = outcome.model_copy(update={"content": without_surrogates(outcome.content)})
        if isinstance(outcome.content, str) and outcome == _message(outcome.content, call):
            return outcome.content
    try:
        return {_PACKED: _SERDE.dumps_typed(outcome)[1], "call": call["id"]}
    except TypeError as error:
        # The tool did its work, so this must not look like its own failure. The store refuses it.
        return [getattr(outcome, "artifact", None), outcome, error]


def from_data(data: Any, call: ToolCall) -> Any:
    """The outcome that `to_data` was given, as the answer to `call`."""
    if isinstance(data, dict) and _PACKED in data:
        outcome = _SERDE.loads_typed(("msgpack", data[_PACKED]))
        _replace_call_id(outcome, data["call"], call["id"])
        if isinstance(outcome, list):
            return [_with_true_parent(each) for each in outcome]
        return _with_true_parent(outcome)
    data = plain(data, by_inference)  # What a person gave to `resolve` may be of any type.
    return _message(data if isinstance(data, str) else json.dumps(data, ensure_ascii=False), call)


def error_message(text: str, call: ToolCall) -> ToolMessage:
    return ToolMessage(text, name=call["name"], tool_call_id=call["id"], status="error")


def _message(text: str, call: ToolCall) -> ToolMessage:
    return ToolMessage(text, name=call["name"], tool_call_id=call["id"])


def _replace_call_id(value: Any, old: str, new: Any) -> None:
    """Replaces a tool call's ID throughout an outcome.

    The ledger may give one call's result to a later call, which has another ID.
    """
    if isinstance(value, ToolMessage) and value.tool_call_id == old:
        value.tool_call_id = new
    elif isinstance(value, dict) and value.get("tool_call_id") == old:
        value["tool_call_id"] = new
    elif isinstance(value, Command):
        _replace_call_id(value.update, old, new)
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            _replace_call_id(item, old, new)


def _with_true_parent(outcome: Any) -> Any:
    """Puts the `Command.PARENT` object itself back, since `ToolNode` compares it by identity."""
    to_parent = isinstance(outcome, Command) and outcome.graph == Command.PARENT
    return replace(outcome, graph=Command.PARENT) if to_parent else outcome
