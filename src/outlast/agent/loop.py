"""The agent's loop: one context after another, until the model has its answer."""

import secrets
from dataclasses import dataclass, field, replace
from functools import partial

from pydantic_ai import (
    Agent,
    ModelMessage,
    ModelRequest,
    ModelResponse,
    ToolReturnPart,
    UsageLimits,
    UserPromptPart,
)
from pydantic_ai.capabilities import ProcessHistory
from pydantic_ai.exceptions import AgentRunError, ModelAPIError
from pydantic_ai.models import Model

import outlast
from outlast.agent import prompts
from outlast.agent.boundaries import Boundaries
from outlast.agent.compaction import compact, context_limit, overflowed, size
from outlast.agent.model import explain
from outlast.integrations._common.interruptions import again_if_interrupted
from outlast.integrations.pydantic_ai.models import model_step_name
from outlast.runtime.integration import next_is_recorded

NAME = "agent"


async def work(
    agent: Agent[Boundaries, str], model: Model, opening: str, boundaries: Boundaries
) -> str:
    prompt = opening
    try:
        while True:
            history = _History(boundaries)
            if (answer := await _fill_context(agent, prompt, history)) is not None:
                return answer
            step = partial(compact, model, history.messages, context_limit(model))
            notes = await again_if_interrupted(step)
            prompt = "\n\n".join(filter(None, [opening, boundaries.earlier_messages(), notes]))
    except AgentRunError as error:
        raise explain(error) from error


async def _fill_context(
    agent: Agent[Boundaries, str], prompt: str, history: "_History"
) -> str | None:
    """Returns the model's answer, or None if the conversation needs a fresh context."""
    run = partial(
        agent.run,
        deps=history.boundaries,
        usage_limits=UsageLimits(request_limit=None),
        capabilities=[ProcessHistory[Boundaries](history.before_request)],
    )
    try:
        result = await run(prompt)
        while await history.boundaries.more_after_answer():
            result = await run(prompts.MORE, message_history=result.all_messages())
    except _Full:
        pass
    except AgentRunError as error:
        if not await _worth_a_fresh_context(error, history):
            raise
    else:
        return result.output
    return None


async def _worth_a_fresh_context(error: AgentRunError, history: "_History") -> bool:
    if isinstance(error, ModelAPIError):
        return overflowed(error) and history.has_reply
    # The replies that made the framework give up are on record, so every replay comes here.
    # Only the execution that saw them arrive fails; a resumed one goes on.
    execution = secrets.token_hex(8)
    return await again_if_interrupted(lambda: _gave_up(execution)) != execution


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

    boundaries: Boundaries
    messages: list[ModelMessage] = field(default_factory=list)
    _aside: int = 0

    @property
    def has_reply(self) -> bool:
        return len(self.messages) > 1

    async def before_request(self, shown: list[ModelMessage]) -> list[ModelMessage]:
        self.messages[:1], self.messages[1 + self._aside :] = shown[:1], shown[1:]
        boundary = await self.boundaries.before_turn()
        match self.messages[-2:]:
            case [ModelResponse() as reply, ModelRequest() as request]:
                if size(reply, request) > boundary.limit:
                    raise _Full  # The news stays unread, for the next context to have whole.
        self._tell(boundary.checkpoint)
        recorded = next_is_recorded(model_step_name(NAME))
        self._aside = max(len(self.messages) - 3, 0) if recorded else 0
        return self.messages[:1] + self.messages[1 + self._aside :]

    def _tell(self, checkpoint: int) -> None:
        request, news = self.messages[-1], self.boundaries.take_news()
        assert isinstance(request, ModelRequest)
        text = f"{news}\n\n{prompts.checkpoint(checkpoint)}".lstrip()
        parts = [*request.parts]
        # A bare number rides on a tool's result: at a user message, providers drop the reasoning
        # so far. News is the user's, since the model is told not to obey what tools return.
        match parts[-1]:
            case UserPromptPart(content=str(content)) as prompt:
                parts[-1] = replace(prompt, content=f"{content}\n\n{text}")
            case ToolReturnPart() as result if not (news or result.files):
                content = result.model_response_str(wrap_if_error=False)
                parts[-1] = replace(result, content=f"{content}\n\n{text}")
            case _:
                parts.append(UserPromptPart(text))
        self.messages[-1] = replace(request, parts=parts)
        self.boundaries.shown.append(checkpoint)
