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
from pydantic_ai.exceptions import AgentRunError, ModelAPIError, ModelContextWindowExceededError
from pydantic_ai.models import Model

import outlast
from outlast.agent import prompts
from outlast.agent.boundaries import Boundaries
from outlast.agent.compaction import compact, context_limit, estimate_tokens
from outlast.agent.model import as_model_failure
from outlast.integrations._common.interruptions import retry_if_interrupted
from outlast.integrations._common.model_errors import MAYBE_TOO_LONG, Fault, classify
from outlast.integrations._common.models import model_step_name
from outlast.runtime.integration import next_is_recorded

NAME = "agent"


async def run_agent(
    agent: Agent[Boundaries, str],
    model: Model,
    instructions: str,
    opening: str,
    boundaries: Boundaries,
) -> str:
    """Runs the agent to its answer, and compacts the conversation whenever a context is full."""
    prompt, conversation = opening, _Conversation(boundaries)
    fill_context = partial(_fill_context, agent, instructions)
    try:
        while not isinstance(outcome := await fill_context(prompt, conversation), str):
            if not await _worth_a_fresh_context(outcome, conversation):
                # With no cause, the failed request stays on record, and a resume gets past it.
                raise as_model_failure(outcome)
            step = partial(compact, model, conversation.messages, context_limit(model))
            notes = await retry_if_interrupted(step)
            prompt = "\n\n".join(filter(None, [opening, boundaries.earlier_messages(), notes]))
            conversation = _Conversation(boundaries, classify(outcome) is Fault.REJECTED)
    except AgentRunError as error:
        raise as_model_failure(error) from error
    return outcome


async def _fill_context(
    agent: Agent[Boundaries, str], instructions: str, prompt: str, conversation: "_Conversation"
) -> str | AgentRunError:
    """Runs the agent in one context. Returns its answer, or an error that a fresh one may cure."""
    run = partial(
        agent.run,
        instructions=instructions,
        deps=conversation.boundaries,
        usage_limits=UsageLimits(request_limit=None),
        capabilities=[ProcessHistory[Boundaries](conversation.before_request)],
    )
    try:
        result = await run(prompt)
        while await conversation.boundaries.more_after_answer():
            result = await run(prompts.MORE, message_history=result.all_messages())
    except _ContextFull:
        return ModelContextWindowExceededError("", "The context is full.")
    except ModelAPIError as error:
        if classify(error) in MAYBE_TOO_LONG and conversation.has_reply:
            return error
        raise
    except AgentRunError as error:
        return error
    return result.output


async def _worth_a_fresh_context(error: AgentRunError, conversation: "_Conversation") -> bool:
    """Whether to compact the conversation and go on after this error, rather than fail."""
    # A rejection that comes back one turn after a compaction is not about the length.
    came_back = classify(error) is Fault.REJECTED and conversation.just_rejected
    if isinstance(error, ModelAPIError) and not came_back:
        return True
    # What made the framework give up is on record, so every replay comes here.
    # Only the execution that saw it happen fails; a resumed one goes on.
    execution = secrets.token_hex(8)
    return await retry_if_interrupted(lambda: _gave_up(execution)) != execution


@outlast.step(name="gave_up", match=())
async def _gave_up(execution: str) -> str:
    """Records which execution first saw the framework give up."""
    return execution


class _ContextFull(Exception):
    """The next request would be too near the context limit."""


@dataclass(repr=False)  # the framework takes the repr of `before_request` at every turn
class _Conversation:
    """The messages of one context.

    The framework goes over the whole history several times a turn, which would make a replay
    quadratic. A recorded turn reaches no model, so the framework is not shown the middle of the
    conversation until a turn does.
    """

    boundaries: Boundaries
    follows_rejection: bool = False
    """The context before this one ended in a request that was rejected for no known reason."""
    messages: list[ModelMessage] = field(default_factory=list)
    _hidden: int = 0
    """How many messages, from the second on, are kept from the framework."""

    @property
    def has_reply(self) -> bool:
        return len(self.messages) > 1

    @property
    def just_rejected(self) -> bool:
        return self.follows_rejection and len(self.messages) <= 3

    async def before_request(self, shown: list[ModelMessage]) -> list[ModelMessage]:
        """Takes the framework's messages, adds the news, and returns those that it should use."""
        self.messages[:1], self.messages[1 + self._hidden :] = shown[:1], shown[1:]
        boundary = await self.boundaries.before_turn()
        match self.messages[-2:]:
            case [ModelResponse() as reply, ModelRequest() as request]:
                if estimate_tokens(reply, request) > boundary.limit:
                    raise _ContextFull  # The news stays unread, for the next context to have whole.
        self._add_news(boundary.checkpoint)
        recorded = next_is_recorded(model_step_name(NAME))
        self._hidden = max(len(self.messages) - 3, 0) if recorded else 0
        return self.messages[:1] + self.messages[1 + self._hidden :]

    def _add_news(self, checkpoint: int) -> None:
        """Adds the news and the checkpoint's number to the last request."""
        request, news = self.messages[-1], self.boundaries.take_news()
        assert isinstance(request, ModelRequest)
        text = f"{news}\n\n{prompts.checkpoint(checkpoint)}".lstrip()
        parts = [*request.parts]
        # A bare number goes in a tool's result: at a user message, providers drop the reasoning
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
