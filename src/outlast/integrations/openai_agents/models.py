"""Model calls as steps."""

from collections.abc import AsyncIterator
from typing import Any

from agents import Model, ModelProvider, ModelRefusalError, ModelResponse
from agents.items import TResponseStreamEvent

import outlast
from outlast.integrations._common.models import model_step_name, record_turn
from outlast.integrations._common.surrogates import without_surrogates
from outlast.integrations.openai_agents._compat import model_hooks
from outlast.integrations.openai_agents.progress import Progress
from outlast.integrations.openai_agents.replies import Request, refusing, whole_response
from outlast.integrations.openai_agents.streams import events_of
from outlast.integrations.openai_agents.turns import added_since_reply, as_items, from_turn, to_turn
from outlast.runtime.integration import expect, next_address
from outlast.state.conversation import Message, ModelTurn


class DurableProvider(ModelProvider):
    """A model provider whose models record their calls."""

    def __init__(self, inner: ModelProvider, progress: Progress) -> None:
        # An agent that is used as a tool inherits its caller's.
        self.inner: ModelProvider = inner.inner if isinstance(inner, DurableProvider) else inner
        self._progress = progress

    def get_model(self, model_name: str | None) -> Model:
        return durable_model(self.inner.get_model(model_name), self._progress)


def durable_model(model: Model, progress: Progress) -> Model:
    """Wraps a model, once, so that each of its calls is a step."""
    return _DurableModel(model.inner if isinstance(model, _DurableModel) else model, progress)


class _DurableModel(Model):
    def __init__(self, inner: Model, progress: Progress) -> None:
        self.inner, self._progress = inner, progress
        vars(self).update(model_hooks(inner))

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "inner"), name)

    async def get_response(
        self, system_instructions: str | None, input: Any, *args: Any, **kwargs: Any
    ) -> ModelResponse:
        return await self._ask(Request(system_instructions, input, args, kwargs, streamed=False))

    async def stream_response(
        self, system_instructions: str | None, input: Any, *args: Any, **kwargs: Any
    ) -> AsyncIterator[TResponseStreamEvent]:
        request = Request(system_instructions, input, args, kwargs, streamed=True)
        for event in events_of(await self._ask(request)):
            yield event

    async def _ask(self, request: Request) -> ModelResponse:
        progress, instructions = self._progress, request.instructions
        name = model_step_name(progress.agent)
        try:
            with outlast.scope(progress.agent):
                address = next_address(name)
                turn = await record_turn(name, progress.options, lambda: self._take_turn(request))
        except ModelRefusalError as error:
            if not progress.handles_refusals:
                raise
            return refusing(error.refusal)  # The runner calls its handler only for a reply.
        progress.instructions, progress.turn = instructions, address.hex()
        progress.positions |= {call.id: n for n, call in enumerate(turn.reply.tool_calls)}
        return from_turn(turn)

    async def _take_turn(self, request: Request) -> ModelTurn:
        progress, instructions = self._progress, request.instructions
        items = as_items(request.input)
        response = await whole_response(self.inner, request)
        added = added_since_reply(items)
        if instructions and instructions != progress.instructions:
            added.insert(0, Message(role="system", text=instructions))
        used = {*progress.positions, *(item["call_id"] for item in items if "call_id" in item)}
        turn = to_turn(response, without_surrogates(added), used)
        names = progress.recorded_as
        expect([names[call.name] for call in turn.reply.tool_calls if call.name in names])
        return turn
