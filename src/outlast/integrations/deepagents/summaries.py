"""Deep Agents' summaries of a long conversation, made so that they replay.

Deep Agents' own middleware asks a model outside any step, writes the time to a file with a random
name, and decides by the size of the present model's window, which may change between workers.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Self, TypeVar

from deepagents.middleware.summarization import SummarizationMiddleware
from langchain.agents.middleware import ModelRequest, ModelResponse
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AnyMessage, HumanMessage

import outlast
from outlast.integrations._common.interruptions import retry_if_interrupted
from outlast.integrations._common.model_errors import MAYBE_TOO_LONG
from outlast.integrations._common.models import record_turn
from outlast.integrations._common.options import Options
from outlast.integrations._common.recorded_values import record_value
from outlast.integrations._common.sync_async import blocking_if, maybe_await, run_blocking
from outlast.integrations.deepagents._compat import Send, SummarizationHooks
from outlast.integrations.deepagents.overflows import (
    OverflowWatcher,
    as_overflow,
    original_errors,
)
from outlast.integrations.langgraph.metering import metered
from outlast.integrations.langgraph.models import current_step_name
from outlast.integrations.langgraph.replies import reply_in, whole_response
from outlast.integrations.langgraph.scopes import subgraph_scope
from outlast.runtime.integration import in_run, next_is_recorded
from outlast.state.conversation import Message, ModelTurn

T = TypeVar("T")


@dataclass
class _Turn:
    """The model request that the middleware is handling."""

    request: ModelRequest[Any]
    answered_without_summary: bool = False
    """An earlier worker's model took this request with no summary."""
    overflow: OverflowWatcher = field(default_factory=OverflowWatcher)


_turn: ContextVar[_Turn | None] = ContextVar("outlast_summary_turn", default=None)


class Summaries(SummarizationHooks):
    """The summarization middleware, with its decisions and its I/O as recorded calls."""

    options: Options

    @classmethod
    def replacing(cls, original: SummarizationMiddleware, options: Options) -> Self:
        durable = cls.like(original)
        durable.options = options
        return durable

    def wrap_model_call(self, request: ModelRequest[Any], handler: Any) -> Any:
        with _current_turn(request) as turn, original_errors():
            return super().wrap_model_call(request, turn.overflow.wrap(handler, blocks=True))

    async def awrap_model_call(self, request: ModelRequest[Any], handler: Any) -> Any:
        with _current_turn(request) as turn, original_errors():
            return await super().awrap_model_call(
                request, turn.overflow.wrap(handler, blocks=False)
            )

    def summary_is_due(self, due: bool, is_too_long: Callable[[ModelRequest[Any]], bool]) -> bool:
        if (turn := _turn.get()) is None:
            return due
        with _turn_scope():
            decided = next_is_recorded("outlast.summary_due")
        with subgraph_scope():
            turn.answered_without_summary = not decided and next_is_recorded(current_step_name())
        if turn.answered_without_summary:
            return False
        return (decided or due or is_too_long(turn.request)) and _recorded("summary_due", True)

    def checks_request_size(self) -> bool:
        turn = _turn.get()
        return not (turn and turn.answered_without_summary)

    def checks_summary_size(self) -> bool:
        with subgraph_scope():
            return not (in_run() and next_is_recorded(current_step_name()))

    def choose_cutoff(self, index: int, messages: list[AnyMessage]) -> int:
        if (turn := _turn.get()) and turn.overflow.seen:
            # The middleware keeps a share of the model's window, which says nothing of this limit.
            replies = (n for n, message in enumerate(messages) if isinstance(message, AIMessage))
            index = max([index, *replies])
        return _recorded("summary_cutoff", index)

    def choose_history_file(self, name: str) -> str:
        return _recorded("summary_file", name)

    async def keep_history(self, write: Callable[[], Any], *, blocks: bool) -> str | None:
        async def keep() -> str | None:
            path: str | None = await maybe_await(write())
            return path

        body = blocking_if(keep, blocks=blocks)
        with _turn_scope():
            step = outlast.step(body, name="keep_history", match=(), workspace=True)
            path: str | None = await retry_if_interrupted(lambda: maybe_await(step()))
        return path

    async def ask_for_summary(
        self, send: Send, model: BaseChatModel, prompt: str, *, blocks: bool
    ) -> AIMessage:
        async def handler(request: ModelRequest[Any]) -> ModelResponse[Any]:
            return ModelResponse([await maybe_await(send(request.model, request.messages))])

        request: ModelRequest[Any] = ModelRequest(model=model, messages=[HumanMessage(prompt)])
        with as_overflow(*MAYBE_TOO_LONG):
            return reply_in(await whole_response(request, handler, blocks=blocks))

    async def summarise(self, ask: Callable[[], Any], *, blocks: bool) -> str:
        async def take_turn() -> ModelTurn:
            with metered(shown=False), original_errors():
                text = await maybe_await(ask())
            return ModelTurn(added=[], reply=Message(role="user", text=text))

        with _turn_scope():
            turn = await record_turn("summary", self.options, take_turn, blocks=blocks)
        return turn.reply.text


def _recorded(name: str, value: T) -> T:
    """Records `value` as the call `outlast.NAME` of the current turn, and returns the first one."""
    with _turn_scope():
        return run_blocking(record_value(name, value, blocks=True))


@contextmanager
def _current_turn(request: ModelRequest[Any]) -> Iterator[_Turn]:
    """Makes a request the current turn, inside a run."""
    turn = _Turn(request)
    token = _turn.set(turn if in_run() else None)
    try:
        yield turn
    finally:
        _turn.reset(token)


@contextmanager
def _turn_scope() -> Iterator[None]:
    """A scope for the current turn.

    It is not named by a message's ID, which a replay may make afresh.
    """
    turn = _turn.get()
    messages = turn.request.messages if turn else []
    calls = next((m.tool_calls for m in reversed(messages) if isinstance(m, AIMessage)), [])
    with subgraph_scope(), outlast.scope(f"summary {len(messages)} {calls and calls[0]['id']}"):
        yield
