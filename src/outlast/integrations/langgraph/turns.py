"""Between LangChain's messages and the `ModelTurn` that a model step records.

A reply's text and tool calls are stored in the neutral message. LangChain's own form keeps the
rest, such as signatures and the order of blocks, with a length in place of each text.
"""

import io
import json
from collections.abc import Callable
from itertools import takewhile
from typing import Any, get_args

from langchain.agents.middleware import ModelRequest, ModelResponse
from langchain_core.messages import AIMessage, BaseMessage, ToolMessage, messages_from_dict
from pydantic import TypeAdapter
from pydantic_core import to_jsonable_python

from outlast.integrations._common.surrogates import without_surrogates
from outlast.integrations.langgraph.replies import reply_in
from outlast.state.conversation import Message, ModelTurn, ToolCall

Json = dict[str, Any]


def to_turn(request: ModelRequest[Any], response: ModelResponse[Any]) -> ModelTurn:
    """The record of a model call."""
    reply = reply_in(response)
    messages = [to_jsonable_python(m.model_dump(), fallback=str) for m in response.result]
    native: Json = {"messages": messages, "reply": response.result.index(reply)}
    data, texts = messages[native["reply"]], io.StringIO(newline="")
    _each_text(data, texts.write)
    for call in data["tool_calls"]:
        del call["args"]
    if (structured := response.structured_response) is not None:
        native["structured"] = [type(structured).__name__, to_jsonable_python(structured)]
    said = to_neutral(reply).model_copy(update={"text": texts.getvalue()})
    return ModelTurn(added=_added(request), reply=said, native=native)


def from_turn(request: ModelRequest[Any], turn: ModelTurn) -> ModelResponse[Any]:
    """The response that `to_turn` was given."""
    native = to_jsonable_python(turn.native)  # a copy
    data = native["messages"][native["reply"]]
    _each_text(data, io.StringIO(turn.reply.text, newline="").read)
    for call, stored in zip(data["tool_calls"], turn.reply.tool_calls, strict=True):
        call["args"] = json.loads(stored.arguments)
    result = messages_from_dict([{"type": m["type"], "data": m} for m in native["messages"]])
    structured = native.get("structured")
    return ModelResponse(result, structured and _typed(request.response_format, *structured))


def _each_text(message: Json, change: Callable[[Any], Any]) -> None:
    """Replaces each text in a message with what `change` returns for it."""
    if not isinstance(message["content"], list):
        message["content"] = change(message["content"])
        return
    for block in message["content"]:
        if isinstance(block, dict) and block.get("type") == "text" and "text" in block:
            block["text"] = change(block["text"])


def _typed(response_format: Any, name: str, data: Any) -> Any:
    """A structured response, as the class that the running code gives. The store names no class."""
    schema = getattr(response_format, "schema", None)
    if schema is None or isinstance(schema, dict):
        return data
    named = (member for member in get_args(schema) if getattr(member, "__name__", "") == name)
    return TypeAdapter(next(named, schema)).validate_python(data)


def _added(request: ModelRequest[Any]) -> list[Message]:
    """The messages since the last reply. Before the first reply, the system prompt is one."""
    new = [*takewhile(lambda m: not isinstance(m, AIMessage), reversed(request.messages))]
    if request.system_message and len(new) == len(request.messages):
        new.append(request.system_message)
    return [to_neutral(message) for message in reversed(new)]


def to_neutral(message: BaseMessage) -> Message:
    """What a person would want to read of a message."""
    text = without_surrogates(str(message.text))
    if isinstance(message, ToolMessage):
        id = message.tool_call_id
        return Message(role="tool", text=text, tool_name=message.name, tool_call_id=id)
    if not isinstance(message, AIMessage):
        return Message(role="system" if message.type == "system" else "user", text=text)
    calls = [
        ToolCall(
            id=call["id"] or "",
            name=call["name"],
            arguments=json.dumps(call["args"], ensure_ascii=False),
        )
        for call in message.tool_calls
    ]
    return Message(role="assistant", text=text, tool_calls=calls)
