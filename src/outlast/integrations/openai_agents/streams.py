"""A streamed reply: its text is shown as it comes, and the SDK gets events once it is recorded.

So a task sees the same events on a replay, and none from an attempt that failed.
"""

from collections.abc import AsyncIterator, Iterator
from typing import Any

from agents import ModelBehaviorError, ModelResponse, Usage
from agents.items import TResponseStreamEvent
from openai.types import responses as api

from outlast.integrations._common.models import show_token


async def read_stream(events: AsyncIterator[TResponseStreamEvent]) -> tuple[ModelResponse, str]:
    """Reads a stream to its end, and logs its text. Returns the reply, and its finish reason."""
    items, response = [], None
    try:
        async for event in events:
            if event.type == "response.output_text.delta":
                show_token(event.delta)
            elif event.type == "response.output_item.done":
                items.append(event.item)
            elif event.type == "response.completed" or event.type == "response.incomplete":
                response = event.response
    except ModelBehaviorError:
        if response is None:  # Otherwise it only says that the reply is incomplete.
            raise
    if response is None:
        return ModelResponse(items, Usage(), None), "error"
    counts = {name: getattr(response.usage, name, None) for name in _COUNTS}
    usage = Usage(requests=1, **{name: count for name, count in counts.items() if count})
    request_id = getattr(response, "_request_id", None)
    reply = ModelResponse(response.output or items, usage, response.id, request_id)
    return reply, finish_reason_of(response)


def finish_reason_of(response: api.Response) -> str:
    if getattr(response, "status", None) != "incomplete":
        return "stop"
    return getattr(response.incomplete_details, "reason", None) or "error"


_COUNTS = (
    "input_tokens",
    "input_tokens_details",
    "output_tokens",
    "output_tokens_details",
    "total_tokens",
)


def events_of(reply: ModelResponse) -> Iterator[TResponseStreamEvent]:
    """The events of a stream that would give this reply."""
    for number, (kind, name, fields) in enumerate(_outline(reply)):
        yield kind.model_construct(type=f"response.{name}", sequence_number=number, **fields)


def _outline(reply: ModelResponse) -> Iterator[tuple[Any, str, dict[str, Any]]]:
    """The class, the name and the fields of each event."""
    begun = api.Response.model_construct(id=reply.response_id, object="response", output=[])
    yield api.ResponseCreatedEvent, "created", {"response": begun}
    for index, item in enumerate(reply.output):
        whole, at = {"output_index": index, "item": item}, {"output_index": index}
        yield api.ResponseOutputItemAddedEvent, "output_item.added", whole
        if item.type == "function_call":
            delta = {**at, "item_id": item.id, "delta": item.arguments}
            yield (
                api.ResponseFunctionCallArgumentsDeltaEvent,
                "function_call_arguments.delta",
                delta,
            )
        for place, part in enumerate(item.content if item.type == "message" else ()):
            if part.type == "output_text":
                delta = {**at, "item_id": item.id, "content_index": place, "delta": part.text}
                yield api.ResponseTextDeltaEvent, "output_text.delta", {**delta, "logprobs": []}
        yield api.ResponseOutputItemDoneEvent, "output_item.done", whole
    usage = api.ResponseUsage.model_construct(**{n: getattr(reply.usage, n) for n in _COUNTS})
    done = begun.model_copy(update={"status": "completed", "output": reply.output, "usage": usage})
    yield api.ResponseCompletedEvent, "completed", {"response": done}
