"""Model calls as steps: what is retried, what is charged, what is shown and what is recorded."""

import contextlib
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Iterator
from typing import Any

from pydantic_ai import (
    AgentStreamEvent,
    ModelResponse,
    PartDeltaEvent,
    PartStartEvent,
    RunContext,
    TextPart,
    TextPartDelta,
    exceptions,
)
from pydantic_ai.agent import EventStreamHandler
from pydantic_ai.durable_exec import JSON_CODEC, ModelRequestParams, model_error_retry_after

import outlast
from outlast.integrations._common import models
from outlast.integrations._common.interruptions import retry_if_interrupted
from outlast.integrations._common.models import show_token
from outlast.integrations.pydantic_ai.refusals import refusal_metadata
from outlast.integrations.pydantic_ai.toolsets import marked_tools
from outlast.integrations.pydantic_ai.turns import from_turn, response_in, to_turn
from outlast.runtime.integration import expect
from outlast.state.conversation import ModelTurn

_TRANSIENT = (
    exceptions.ModelRateLimitError,
    exceptions.ModelUnavailableError,
    exceptions.ModelServerError,
    exceptions.ModelConnectionError,
    exceptions.ModelRequestTimeout,
    exceptions.ModelEmptyResponseError,
    exceptions.ModelInvalidResponseError,
)


def _retry_on(error: BaseException) -> bool | float:
    if isinstance(error, exceptions.FallbackExceptionGroup):
        return any(_retry_on(member) for member in error.exceptions)
    if not isinstance(error, _TRANSIENT):
        return False
    return model_error_retry_after(error, maximum=models.LONGEST_WAIT) or True


MODEL_RETRY = models.model_retry(_retry_on)


def model_step_name(agent_name: str) -> str:
    return f"{agent_name}.model"


async def ask_model(
    name: str, retry: outlast.Retry, body: Callable[[], Awaitable[Any]], params: ModelRequestParams
) -> Any:
    """Runs a model request as a step, and returns its payload as a replay would."""
    # By order alone: a new prompt, model or tool must not strand a run.
    step = outlast.step(_take_turn, name=name, match=(), retry=retry)
    return from_turn(await retry_if_interrupted(lambda: step(body, params)))


async def _take_turn(body: Callable[[], Awaitable[Any]], params: ModelRequestParams) -> ModelTurn:
    """Asks the model, charges for the reply, and notes which tools it calls."""
    with with_connection_cause():
        payload = await body()
    response: ModelResponse = JSON_CODEC.load(ModelResponse, response_in(payload))
    charge(response)
    offered = params.model_request_parameters.tool_defs
    asked = [call.tool_name for call in response.tool_calls]
    unknown = {
        position: f"Unknown tool name: {name!r}. Use only the tools that you are offered."
        for position, name in enumerate(asked)
        if name not in offered
    }
    if unknown:
        response_in(payload)["metadata"] = refusal_metadata(response, unknown)
    labels = marked_tools(params.run_context.agent, offered.values())
    names = {tool: label["name"] for tool, label in labels.items()}
    expect([names.get(name, name) for name in asked if name in offered])
    return to_turn(params.messages, payload)


@contextlib.contextmanager
def with_connection_cause() -> Iterator[None]:
    """Adds what went wrong to a client's bare "Connection error"."""
    try:
        yield
    except exceptions.ModelConnectionError as error:
        if causes := list(_causes(error)):
            # Only the system's own words are safe: an HTTP library may quote the key's header.
            system = [f"{type(c).__name__}: {c}" for c in causes if isinstance(c, OSError)]
            cause = system[-1] if system else type(causes[-1]).__name__
            error.message = f"{error.message.rstrip('.')} ({cause})"
            error.args = (error.message,)
        raise


def _causes(error: BaseException) -> Iterator[BaseException]:
    inner = error.exceptions[0] if isinstance(error, BaseExceptionGroup) else None
    if cause := inner or error.__cause__ or error.__context__:
        yield cause
        yield from _causes(cause)


def charge(response: ModelResponse) -> None:
    """Charges a reply's tokens to the run's budget, and its cost if the price is known."""
    models.charge(response.model_name, response.usage.total_tokens, _price(response))


def _price(response: ModelResponse) -> float | None:
    reported = response.usage.cost
    with contextlib.suppress(LookupError, ValueError):
        return float(response.cost().total_price if reported is None else reported)
    return None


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
