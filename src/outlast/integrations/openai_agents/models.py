"""Model calls as steps."""

from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

from agents import Model, ModelProvider, ModelResponse
from agents.items import TResponseStreamEvent

import outlast
from outlast.integrations._common.interruptions import retry_if_interrupted
from outlast.integrations._common.models import charge, price_of
from outlast.integrations._common.surrogates import without_surrogates
from outlast.integrations.openai_agents._compat import model_hooks
from outlast.integrations.openai_agents.progress import Progress
from outlast.integrations.openai_agents.streams import events_of, read_stream
from outlast.integrations.openai_agents.turns import added_since_reply, as_items, from_turn, to_turn
from outlast.runtime.integration import expect, next_address
from outlast.state.conversation import Message, ModelTurn

Request = Callable[[], Awaitable[ModelResponse]]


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
        def request() -> Awaitable[ModelResponse]:
            return self.inner.get_response(system_instructions, input, *args, **kwargs)

        return await self._ask(request, system_instructions, input)

    async def stream_response(
        self, system_instructions: str | None, input: Any, *args: Any, **kwargs: Any
    ) -> AsyncIterator[TResponseStreamEvent]:
        def request() -> Awaitable[ModelResponse]:
            return read_stream(
                self.inner.stream_response(system_instructions, input, *args, **kwargs)
            )

        for event in events_of(await self._ask(request, system_instructions, input)):
            yield event

    async def _ask(self, request: Request, instructions: str | None, input: Any) -> ModelResponse:
        progress = self._progress
        # By order alone: a new prompt, model or tool must not strand a run.
        name, retry = f"{progress.agent}.model", progress.options.retry
        step = outlast.step(self._take_turn, name=name, match=(), retry=retry)
        with outlast.scope(progress.agent):
            address = next_address(name)
            turn = await retry_if_interrupted(lambda: step(request, instructions, input))
        progress.instructions, progress.turn = instructions, address.hex()
        progress.positions |= {call.id: n for n, call in enumerate(turn.reply.tool_calls)}
        return from_turn(turn)

    async def _take_turn(self, request: Request, instructions: str | None, input: Any) -> ModelTurn:
        progress, items = self._progress, as_items(input)
        response = await request()
        self._charge(response)
        added = added_since_reply(items)
        if instructions and instructions != progress.instructions:
            added.insert(0, Message(role="system", text=instructions))
        used = {*progress.positions, *(item["call_id"] for item in items if "call_id" in item)}
        turn = to_turn(response, without_surrogates(added), used)
        names = progress.recorded_as
        expect([names[call.name] for call in turn.reply.tool_calls if call.name in names])
        return turn

    def _charge(self, response: ModelResponse) -> None:
        usage, model = response.usage, str(getattr(self.inner, "model", type(self.inner).__name__))
        cached = usage.input_tokens_details.cached_tokens
        usd = price_of(model, usage.input_tokens, usage.output_tokens, cached)
        charge(model, usage.input_tokens + usage.output_tokens, usd)
