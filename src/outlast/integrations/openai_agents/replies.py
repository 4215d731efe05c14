"""Translates the SDK's responses for the rules that all frameworks share."""

from dataclasses import dataclass, replace
from typing import Any

from agents import Model, ModelBehaviorError, ModelRefusalError, ModelResponse, Usage
from openai.types import responses as api

from outlast.integrations._common.replies import Ending, Piece, WholeReply, ending_of, whole_reply
from outlast.integrations._common.spending import charge, price_of
from outlast.integrations.openai_agents import _compat
from outlast.integrations.openai_agents.clients import Attempt
from outlast.integrations.openai_agents.streams import read_stream
from outlast.integrations.openai_agents.turns import as_items
from outlast.state.conversation import Message

_POSITIONAL = "model_settings", "tools", "output_schema", "handoffs", "tracing"


@dataclass
class Request:
    """The arguments of a model's `get_response` or `stream_response`."""

    instructions: str | None
    input: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    streamed: bool

    @property
    def can_continue(self) -> bool:
        named = dict(zip(_POSITIONAL, self.args, strict=False)) | self.kwargs
        schema = named.get("output_schema")
        return (schema is None or schema.is_plain_text()) and not named.get("conversation_id")


async def whole_response(model: Model, request: Request) -> ModelResponse:
    """Sends and charges for a request, and any more that its reply needs. Call it in a step."""

    async def ask(added: list[Message]) -> Piece[ModelResponse]:
        more = [{"role": message.role, "content": message.text} for message in added]
        longer = replace(request, input=as_items(request.input) + more) if more else request
        response, reason = await _send(Attempt(model), longer)
        _charge(model, response.usage)
        return _piece(response, reason)

    return _joined(await whole_reply(ask, _error_for, can_continue=request.can_continue))


async def _send(attempt: Attempt, request: Request) -> tuple[ModelResponse, str | None]:
    """Returns the answer to one request, and its finish reason."""
    model = attempt.model
    args: tuple[Any, ...] = request.instructions, request.input, *request.args
    try:
        with _compat.no_client_retries():
            if request.streamed:
                response, reason = await read_stream(model.stream_response(*args, **request.kwargs))
            else:
                response, reason = await model.get_response(*args, **request.kwargs), None
    except ModelBehaviorError as error:
        usage = _compat.usage_before(error)
        if ending_of(attempt.finish_reason) is Ending.COMPLETE:
            _charge(model, usage)
            raise
        response, reason = ModelResponse([], usage, None), None
    return response, attempt.finish_reason or reason


def _charge(model: Model, usage: Usage) -> None:
    name, cache = str(getattr(model, "model", type(model).__name__)), usage.input_tokens_details
    usd = price_of(
        name,
        usage.input_tokens,
        usage.output_tokens,
        cache_read_tokens=cache.cached_tokens,
        cache_write_tokens=getattr(cache, "cache_write_tokens", None) or 0,
    )
    charge(name, usage.input_tokens + usage.output_tokens, usd)


def _piece(response: ModelResponse, reason: str | None) -> Piece[ModelResponse]:
    parts = [part for item in response.output if item.type == "message" for part in item.content]
    text = "".join(part.text or "" for part in parts if part.type == "output_text")
    refusal = "".join(part.refusal for part in parts if part.type == "refusal")
    calls_tools = any(
        item.type.endswith("_call") and hasattr(item, "call_id") for item in response.output
    )
    ending = ending_of(reason)
    if refusal and ending is not Ending.BROKEN:
        ending = Ending.REFUSED
    return Piece(response, ending, text, calls_tools, refusal)


def _error_for(piece: Piece[ModelResponse], problem: str) -> Exception:
    if piece.ending is Ending.REFUSED:
        return ModelRefusalError(piece.refusal or problem)
    return ModelBehaviorError(problem)


def refusing(refusal: str) -> ModelResponse:
    """A response that holds nothing but this refusal."""
    part = api.ResponseOutputRefusal(type="refusal", refusal=refusal)
    return ModelResponse([_message(part)], Usage(), None)


def _message(part: api.ResponseOutputText | api.ResponseOutputRefusal) -> api.ResponseOutputMessage:
    return api.ResponseOutputMessage(
        id=_compat.FAKE_RESPONSES_ID,
        type="message",
        role="assistant",
        status="completed",
        content=[part],
    )


def _joined(reply: WholeReply[ModelResponse]) -> ModelResponse:
    *earlier, last = reply.pieces
    for piece in earlier:
        last.usage.add(piece.usage)
    if not reply.earlier_text:
        return last
    parts = (part for item in last.output if item.type == "message" for part in item.content)
    if first := next((part for part in parts if part.type == "output_text"), None):
        first.text = reply.earlier_text + first.text
    else:
        text = api.ResponseOutputText(type="output_text", text=reply.earlier_text, annotations=[])
        last.output.insert(0, _message(text))
    return last
