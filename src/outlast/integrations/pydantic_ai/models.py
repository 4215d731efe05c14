"""Model calls as steps: what is shown, and what is recorded."""

from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable
from dataclasses import replace
from typing import Any

from pydantic_ai import (
    AgentStreamEvent,
    ModelMessage,
    ModelResponse,
    ModelSettings,
    PartDeltaEvent,
    PartStartEvent,
    RunContext,
    TextPart,
    TextPartDelta,
)
from pydantic_ai.agent import EventStreamHandler
from pydantic_ai.durable_exec import JSON_CODEC, ModelRequestParams

from outlast.integrations._common.models import record_turn, show_token
from outlast.integrations._common.options import Options
from outlast.integrations.pydantic_ai.clients import with_long_timeout
from outlast.integrations.pydantic_ai.refusals import refusal_metadata
from outlast.integrations.pydantic_ai.replies import whole_response
from outlast.integrations.pydantic_ai.toolsets import marked_tools
from outlast.integrations.pydantic_ai.turns import Json, from_turn, response_in, to_turn
from outlast.runtime.integration import expect
from outlast.state.conversation import ModelTurn

Request = Callable[[ModelRequestParams], Awaitable[Json]]


async def ask_model(
    name: str, options: Options, request: Request, params: ModelRequestParams, *, streamed: bool
) -> Any:
    """Runs a model request as a step, and returns its payload as a replay would."""
    return from_turn(
        await record_turn(name, options, lambda: _take_turn(request, params, streamed))
    )


async def _take_turn(request: Request, params: ModelRequestParams, streamed: bool) -> ModelTurn:
    """Gets the model's whole reply, and notes which tools it calls."""
    payload: Json = {}

    async def send(messages: list[ModelMessage], settings: ModelSettings) -> ModelResponse:
        payload.update(await request(replace(params, messages=messages, model_settings=settings)))
        response: ModelResponse = JSON_CODEC.load(ModelResponse, response_in(payload))
        return response

    settings = params.model_settings or {}
    if not streamed:
        settings = with_long_timeout(settings, params.run_context.model)
    response = await whole_response(
        send, params.messages, settings, params.model_request_parameters
    )
    offered = params.model_request_parameters.tool_defs
    asked = [call.tool_name for call in response.tool_calls]
    unknown = {
        position: f"Unknown tool name: {name!r}. Use only the tools that you are offered."
        for position, name in enumerate(asked)
        if name not in offered
    }
    if unknown:
        response = replace(response, metadata=refusal_metadata(response, unknown))
    response_in(payload).update(JSON_CODEC.dump(ModelResponse, response))
    labels = marked_tools(params.run_context.agent, offered.values())
    names = {tool: label["name"] for tool, label in labels.items()}
    expect([names.get(name, name) for name in asked if name in offered])
    return to_turn(params.messages, payload)


def logging_tokens(handler: EventStreamHandler[Any] | None) -> EventStreamHandler[Any]:
    """Wraps a stream handler so that a reply's text also goes to the run's log as it comes."""

    async def handle(ctx: RunContext[Any], stream: AsyncIterable[AgentStreamEvent]) -> None:
        events = _logged(stream)
        if handler:
            await handler(ctx, events)
        async for _ in events:  # A handler may stop reading early.
            pass

    return handle


async def _logged(stream: AsyncIterable[AgentStreamEvent]) -> AsyncIterator[AgentStreamEvent]:
    async for event in stream:
        match event:
            case PartStartEvent(part=TextPart() as part):
                show_token(part.content)
            case PartDeltaEvent(delta=TextPartDelta() as delta):
                show_token(delta.content_delta)
        yield event
