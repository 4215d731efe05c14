"""The agent's loop: one context after another, until the model has its answer."""

import secrets
from dataclasses import dataclass, field

from pydantic_ai import Agent, ModelMessage, ModelRequest, ModelResponse, UsageLimits
from pydantic_ai.capabilities import ProcessHistory
from pydantic_ai.exceptions import AgentRunError, ModelAPIError
from pydantic_ai.models import Model

import outlast
from outlast.agent.compaction import compact, context_limit, overflowed, size
from outlast.agent.model import explain
from outlast.integrations.pydantic_ai.models import model_step_name
from outlast.runtime.context import next_is_recorded

NAME = "agent"


async def work(agent: Agent[None, str], model: Model, opening: str) -> str:
    prompt = opening
    try:
        while True:
            limit = await context_limit(model)
            outcome = await _fill_context(agent, prompt, limit)
            if isinstance(outcome, str):
                return outcome
            prompt = f"{opening}\n\n{await compact(model, outcome, limit)}"
    except AgentRunError as error:
        raise explain(error) from error


async def _fill_context(
    agent: Agent[None, str], prompt: str, limit: int
) -> str | list[ModelMessage]:
    """Returns the model's answer, or the conversation if it needs a fresh context."""
    history = _History(limit)
    try:
        result = await agent.run(
            prompt,
            usage_limits=UsageLimits(request_limit=None),
            capabilities=[ProcessHistory(history.before_request)],
        )
    except _Full:
        pass
    except AgentRunError as error:
        if not await _worth_a_fresh_context(error, history):
            raise
    else:
        return result.output
    return history.messages


async def _worth_a_fresh_context(error: AgentRunError, history: "_History") -> bool:
    if isinstance(error, ModelAPIError):
        return overflowed(error) and history.has_reply
    # The replies that made the framework give up are on record, so every replay comes here.
    # Only the execution that saw them arrive fails; a resumed one goes on.
    execution = secrets.token_hex(8)
    return await _gave_up(execution) != execution


@outlast.step(name="gave_up", match=())
async def _gave_up(execution: str) -> str:
    return execution


class _Full(Exception):
    """The next request would be too near the context limit."""


@dataclass(repr=False)  # the framework takes the repr of `before_request` at every turn
class _History:
    """One context's conversation.

    The framework goes over the whole history several times a turn, which would make a replay
    quadratic. A recorded turn reaches no model, so the middle is set aside until one does.
    """

    limit: int
    messages: list[ModelMessage] = field(default_factory=list)
    _aside: int = 0

    @property
    def has_reply(self) -> bool:
        return len(self.messages) > 1

    async def before_request(self, shown: list[ModelMessage]) -> list[ModelMessage]:
        self.messages[:1], self.messages[1 + self._aside :] = shown[:1], shown[1:]
        match self.messages[-2:]:
            case [ModelResponse() as reply, ModelRequest() as request]:
                if size(reply, request) > self.limit:
                    raise _Full
        recorded = next_is_recorded(model_step_name(NAME))
        self._aside = max(len(self.messages) - 3, 0) if recorded else 0
        return self.messages[:1] + self.messages[1 + self._aside :]
