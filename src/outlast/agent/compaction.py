"""Replaces a conversation that is near the model's context limit with notes on it."""

from collections.abc import Sequence

from pydantic_ai import ModelMessage, ModelRequest, ModelResponse, ModelSettings
from pydantic_ai.direct import model_request
from pydantic_ai.exceptions import AgentRunError
from pydantic_ai.models import Model, ModelRequestParameters

import outlast
from outlast.agent import prompts
from outlast.agent.text import shorten
from outlast.integrations._common.model_errors import MAYBE_TOO_LONG, classify
from outlast.integrations._common.models import MODEL_RETRY
from outlast.integrations.pydantic_ai.replies import context_tokens, whole_response
from outlast.integrations.pydantic_ai.turns import to_neutral

_UNKNOWN_WINDOW = 128_000
_USABLE_SHARE = 0.75  # the rest is for the reply
_CHARACTERS_A_TOKEN = 3  # low, as for code
_SHORTEST_TRANSCRIPT = 1_000


def context_limit(model: Model) -> int:
    """How many tokens a context may hold."""
    return int((model.context_window or _UNKNOWN_WINDOW) * _USABLE_SHARE)


def estimate_tokens(reply: ModelResponse, request: ModelRequest) -> int:
    """Estimates the tokens in a conversation that ends with this reply and request."""
    added = sum(len(message.text) for message in to_neutral(request))
    return context_tokens(reply) + added // _CHARACTERS_A_TOKEN


@outlast.step(match=(), retry=MODEL_RETRY)
async def compact(model: Model, history: Sequence[ModelMessage], limit: int) -> str:
    """Asks the model for notes on a conversation, and returns the text for the next context."""
    outlast.emit("compacting", f"{len(history)} messages")
    transcript = _transcript(history)
    room = min(len(transcript), limit * _CHARACTERS_A_TOKEN)
    while True:
        try:
            summary = await _summarise(model, shorten(transcript, room))
            break
        except AgentRunError as error:
            if classify(error) not in MAYBE_TOO_LONG or room < _SHORTEST_TRANSCRIPT:
                raise
            room //= 2
    # The last reply and its results go over as they are, since the model has not yet seen those.
    latest = shorten(_transcript(history[1:][-2:]), max(room // 4, _SHORTEST_TRANSCRIPT))
    return prompts.handover(summary, latest)


async def _summarise(model: Model, transcript: str) -> str:
    # As plain text, so that it can be cut anywhere and holds nothing signed by another model.
    request = ModelRequest.user_text_prompt(transcript, instructions=prompts.SUMMARISE)

    async def send(messages: list[ModelMessage], settings: ModelSettings) -> ModelResponse:
        return await model_request(model, messages, model_settings=settings)

    response = await whole_response(send, [request], {}, ModelRequestParameters())
    return response.text or shorten(transcript, len(transcript) // 4)


def _transcript(history: Sequence[ModelMessage]) -> str:
    lines = []
    for message in (message for original in history for message in to_neutral(original)):
        if message.text:
            lines.append(f"[{message.role}] {message.text}")
        lines += [f"[call] {call.name} {call.arguments}" for call in message.tool_calls]
    return "\n".join(lines)
