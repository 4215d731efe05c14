"""Model calls as steps: what is retried, what is charged, and what is recorded."""

import contextlib
from collections.abc import Awaitable, Callable
from typing import Any

from pydantic_ai import ModelResponse, exceptions
from pydantic_ai.durable_exec import JSON_CODEC, ModelRequestParams, model_error_retry_after

import outlast
from outlast.integrations.pydantic_ai.tools import marked_tools
from outlast.integrations.pydantic_ai.turns import from_turn, response_in, to_turn
from outlast.runtime.context import expect
from outlast.state.conversation import ModelTurn

_LONGEST_WAIT = 3600.0
_PASSING = (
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
    if not isinstance(error, _PASSING):
        return False
    return model_error_retry_after(error, maximum=_LONGEST_WAIT) or True


# About a quarter of an hour in all, which outlasts most outages.
MODEL_RETRY = outlast.Retry(attempts=20, delay=1, backoff=2, max_delay=60, on=_retry_on)


def model_step_name(agent_name: str) -> str:
    return f"{agent_name}.model"


async def ask_model(
    name: str, retry: outlast.Retry, body: Callable[[], Awaitable[Any]], params: ModelRequestParams
) -> Any:
    # By order alone: a new prompt, model or tool must not strand a run.
    step = outlast.step(_take_turn, name=name, match=(), retry=retry)
    return from_turn(await step(body, params))


async def _take_turn(body: Callable[[], Awaitable[Any]], params: ModelRequestParams) -> ModelTurn:
    payload = await body()
    response: ModelResponse = JSON_CODEC.load(ModelResponse, response_in(payload))
    charge(response)
    names = {tool: call.name for tool, call in marked_tools(params.run_context.agent).items()}
    expect([names.get(call.tool_name, call.tool_name) for call in response.tool_calls])
    return to_turn(params.messages, payload)


def charge(response: ModelResponse) -> None:
    """Charges a reply's tokens to the run's budget, and its cost if the price is known."""
    amounts: dict[str, float] = {"tokens": response.usage.total_tokens}
    with contextlib.suppress(LookupError, ValueError):
        reported = response.usage.cost
        amounts["usd"] = float(response.cost().total_price if reported is None else reported)
    outlast.spend(**amounts)
