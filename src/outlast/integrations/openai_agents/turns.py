"""Between the SDK's items and the `ModelTurn` that a model step records.

A reply's text and arguments are stored once, in the neutral message. The SDK's own items keep
everything else, such as signed reasoning and the order of parts.
"""

import copy
import io
import json
from collections.abc import Collection, Iterator
from typing import Any

from agents import ModelResponse, Usage
from openai.types.responses import Response
from pydantic import TypeAdapter

from outlast.state.conversation import Message, ModelTurn, ToolCall

Json = dict[str, Any]

_USAGE = TypeAdapter(Usage)
_FROM_THE_MODEL = "reasoning", "mcp_list_tools", "mcp_approval_request"


def as_items(input: str | list[Any]) -> list[Json]:
    if isinstance(input, str):
        return [{"role": "user", "content": input}]
    return [item if isinstance(item, dict) else item.to_dict(mode="json") for item in input]


def to_turn(response: ModelResponse, added: list[Message], used: Collection[str]) -> ModelTurn:
    """The record of a model call. `used` holds the call IDs that the conversation has had."""
    output: list[Json] = [item.to_dict(mode="json", warnings=False) for item in response.output]
    _make_ids_unique(output, set(used))
    reply = Message(role="assistant")
    for item in output:
        for part in _texts(item):
            reply.text += part["text"]
            part["text"] = len(part["text"])
        if item["type"] == "reasoning":
            reply.reasoning += _text(item.get("summary") or item.get("content"))
        elif item["type"] == "function_call":
            call = ToolCall(id=item["call_id"], name=item["name"], arguments=item.pop("arguments"))
            reply.tool_calls.append(call)
    native = {
        "output": output,
        "usage": _USAGE.dump_python(response.usage, mode="json", warnings=False),
        "response_id": response.response_id,
        "request_id": response.request_id,
        "raw_usage": response.raw_usage,
    }
    return ModelTurn(added=added, reply=reply, native=native)


def from_turn(turn: ModelTurn) -> ModelResponse:
    """The response that `to_turn` was given."""
    native = copy.deepcopy(turn.native)
    text, calls = io.StringIO(turn.reply.text, newline=""), iter(turn.reply.tool_calls)
    for item in native["output"]:
        for part in _texts(item):
            part["text"] = text.read(part["text"])
        if item["type"] == "function_call":
            item["arguments"] = next(calls).arguments
    # As the client reads a reply: with no validation, which other providers' items may not pass.
    native["output"] = Response.model_construct(output=native["output"]).output
    native["usage"] = _USAGE.validate_python(native["usage"])
    return ModelResponse(**native)


def _texts(item: Json) -> list[Json]:
    parts = item["content"] if item["type"] == "message" else []
    return [part for part in parts if part["type"] == "output_text"]


def _make_ids_unique(output: list[Json], used: set[str]) -> None:
    """Adds a number to a repeated call ID. The SDK would refuse the call, or drop the first one."""
    for item in output:
        if item["type"] == "function_call":
            id, count = item["call_id"], 1
            while item["call_id"] in used:
                count += 1
                item["call_id"] = f"{id}_{count}"
            used.add(item["call_id"])


def added_since_reply(items: list[Json]) -> list[Message]:
    """The items since the model's last reply, as neutral messages."""
    start = len(items)
    while start and not _is_the_models(items[start - 1]):
        start -= 1
    names = {item.get("call_id"): item.get("name") for item in items[:start]}
    return [message for item in items[start:] for message in _neutral(item, names)]


def _is_the_models(item: Json) -> bool:
    kind = item.get("type") or ""
    return item.get("role") == "assistant" or kind in _FROM_THE_MODEL or kind.endswith("_call")


def _neutral(item: Json, names: dict[Any, Any]) -> Iterator[Message]:
    if role := item.get("role"):
        yield Message(role="user" if role == "user" else "system", text=_text(item.get("content")))
    elif id := item.get("call_id"):
        text = _text(item.get("output"))
        yield Message(role="tool", text=text, tool_name=names.get(id), tool_call_id=id)


def _text(content: Any) -> str:
    if isinstance(content, list):
        return "\n".join(map(_text, content))
    if isinstance(content, dict) and "type" in content:
        return str(content.get("text", f"[{content['type']}]"))
    return content if isinstance(content, str) else json.dumps(content) if content else ""
