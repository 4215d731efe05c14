"""Between Pydantic AI's messages and the `ModelTurn` that a model step records.

A reply's text is stored once, in the neutral message. The framework's own form of the reply keeps
everything else, such as signatures and the order of parts, with a length in place of each text.
"""

import copy
import io
import json
from collections.abc import Iterator, Sequence
from typing import Any

from pydantic_ai import messages as ai

from outlast.state.conversation import Message, ModelTurn, ToolCall

Json = dict[str, Any]


def response_in(payload: Json) -> Json:
    """The reply in what a model request returned. A streamed one may come wrapped."""
    response: Json = payload.get("response", payload)
    return response


def to_turn(history: Sequence[ai.ModelMessage], payload: Json) -> ModelTurn:
    """The record of a model request, from the messages before it and its payload."""
    native = copy.deepcopy(payload)
    reply = Message(role="assistant")
    for part in response_in(native)["parts"]:
        match part["part_kind"]:
            case "text":
                reply.text += part["content"]
                part["content"] = len(part["content"])
            case "thinking":
                reply.reasoning += part["content"]
                part["content"] = len(part["content"])
            case "tool-call":
                reply.tool_calls.append(_take_call(part))
    return ModelTurn(added=_added(history), reply=reply, native=native)


def from_turn(turn: ModelTurn) -> Json:
    """The payload that `to_turn` was given."""
    payload = copy.deepcopy(turn.native)
    texts = {
        "text": io.StringIO(turn.reply.text, newline=""),
        "thinking": io.StringIO(turn.reply.reasoning, newline=""),
    }
    calls = iter(turn.reply.tool_calls)
    for part in response_in(payload)["parts"]:
        if part["part_kind"] in texts:
            part["content"] = texts[part["part_kind"]].read(part["content"])
        elif part["part_kind"] == "tool-call":
            arguments = next(calls).arguments
            part["args"] = arguments if part["args"] == "text" else json.loads(arguments)
    return payload


def _take_call(part: Json) -> ToolCall:
    """Moves a tool call's arguments out of the framework's part, into a neutral call."""
    # Some providers send arguments as text, and want the same text back.
    args = part["args"]
    part["args"] = "text" if isinstance(args, str) else "data"
    arguments = args if isinstance(args, str) else json.dumps(args, ensure_ascii=False)
    return ToolCall(id=part["tool_call_id"], name=part["tool_name"], arguments=arguments)


def _added(history: Sequence[ai.ModelMessage]) -> list[Message]:
    """The messages since the last reply, after the instructions if those are new."""
    start = len(history)
    while start and isinstance(history[start - 1], ai.ModelRequest):
        start -= 1
    added = [message for request in history[start:] for message in to_neutral(request)]
    instructions = _last_instructions(history)
    if instructions and instructions != _last_instructions(history[:start]):
        return [Message(role="system", text=instructions), *added]
    return added


def _last_instructions(history: Sequence[ai.ModelMessage]) -> str | None:
    requests = (message for message in reversed(history) if isinstance(message, ai.ModelRequest))
    return next((request.instructions for request in requests), None)


def to_neutral(message: ai.ModelMessage) -> Iterator[Message]:
    """What a person would want to read of a message."""
    if isinstance(message, ai.ModelResponse):
        calls = [
            ToolCall(id=call.tool_call_id, name=call.tool_name, arguments=call.args_as_json_str())
            for call in message.tool_calls
        ]
        yield Message(role="assistant", text=message.text or "", tool_calls=calls)
        return
    for part in message.parts:
        match part:
            case ai.SystemPromptPart():
                yield Message(role="system", text=part.content)
            case ai.UserPromptPart():
                yield Message(role="user", text=_text(part.content))
            case ai.RetryFeedbackPart():
                yield Message(role="user", text=part.model_response())
            case ai.CompactionPart():
                yield Message(role="user", text=part.content or "")
            case ai.ToolReturnPart(tool_name=name, tool_call_id=id):
                text = part.model_response_str(wrap_if_error=False)
                yield Message(role="tool", text=text, tool_name=name, tool_call_id=id)


def _text(content: str | Sequence[ai.UserContent]) -> str:
    if isinstance(content, str):
        return content
    items = (item.content if isinstance(item, ai.TextContent) else item for item in content)
    return "\n".join(item if isinstance(item, str) else f"[{item.kind}]" for item in items)
