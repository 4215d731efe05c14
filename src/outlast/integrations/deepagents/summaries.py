"""Deep Agents' summaries of a long conversation, made so that they replay.

As it comes, that middleware asks a model outside any step, writes the time to a file with a random
name, and decides by the size of the present model's window, which may change between workers.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Self, TypeVar

from deepagents.middleware.summarization import SummarizationMiddleware
from langchain.agents.middleware import ModelRequest
from langchain_core.messages import AIMessage

import outlast
from outlast.integrations._common.either import at_once, of_kind, outcome_of
from outlast.integrations.langgraph.models import metered, model_step_name
from outlast.integrations.langgraph.places import subgraph_scope
from outlast.runtime.integration import in_run, next_is_recorded, query
from outlast.state.conversation import Message, ModelTurn

T = TypeVar("T")


@dataclass
class _Turn:
    request: ModelRequest[Any]
    answered_as_it_was: bool = False
    """An earlier worker's model took this request with no summary."""


_turn: ContextVar[_Turn | None] = ContextVar("outlast_summary_turn", default=None)


class Summaries(SummarizationMiddleware):
    _retry: outlast.Retry

    @classmethod
    def like(cls, original: SummarizationMiddleware, retry: outlast.Retry) -> Self:
        durable = cls.__new__(cls)
        vars(durable).update(vars(original), _retry=retry)
        return durable

    @property
    def name(self) -> str:
        return "SummarizationMiddleware"  # It replaces the one of this name.

    def wrap_model_call(self, request: ModelRequest[Any], handler: Any) -> Any:
        with _taking(request):
            return super().wrap_model_call(request, handler)

    async def awrap_model_call(self, request: ModelRequest[Any], handler: Any) -> Any:
        with _taking(request):
            return await super().awrap_model_call(request, handler)

    def _should_summarize(self, messages: Any, total_tokens: int) -> bool:
        due = super()._should_summarize(messages, total_tokens)
        if (turn := _turn.get()) is None:
            return due
        with _place():
            decided = next_is_recorded("outlast.summary_due")
        with subgraph_scope():
            turn.answered_as_it_was = not decided and next_is_recorded(model_step_name())
        if turn.answered_as_it_was:
            return False
        due = decided or due or self._over_budget(turn.request, total_tokens)
        return due and _fixed("summary_due", True)

    def _over_budget(self, *args: Any, **kwargs: Any) -> bool:
        turn = _turn.get()
        return not (turn and turn.answered_as_it_was) and super()._over_budget(*args, **kwargs)

    def _check_reduction(self, *args: Any, **kwargs: Any) -> None:
        with subgraph_scope():
            if not (in_run() and next_is_recorded(model_step_name())):
                super()._check_reduction(*args, **kwargs)

    def _determine_cutoff_index(self, messages: Any) -> int:
        return _fixed("summary_cutoff", super()._determine_cutoff_index(messages))

    def _get_session_id(self, state: Any) -> str:
        return _fixed("summary_file", super()._get_session_id(state))

    def _offload_to_backend(self, *args: Any, **kwargs: Any) -> str | None:
        offload = super()._offload_to_backend
        return at_once(_offloaded(lambda: offload(*args, **kwargs), blocks=True))

    async def _aoffload_to_backend(self, *args: Any, **kwargs: Any) -> str | None:
        offload = super()._aoffload_to_backend
        return await _offloaded(lambda: offload(*args, **kwargs), blocks=False)

    def _create_summary(self, messages_to_summarize: Any) -> str:
        create = super()._create_summary
        return at_once(self._summary(lambda: create(messages_to_summarize), blocks=True))

    async def _acreate_summary(self, messages_to_summarize: Any) -> str:
        create = super()._acreate_summary
        return await self._summary(lambda: create(messages_to_summarize), blocks=False)

    async def _summary(self, create: Callable[[], Any], *, blocks: bool) -> str:
        async def summarise() -> ModelTurn:
            with metered(shown=False):
                text = await outcome_of(create())
            return ModelTurn(added=[], reply=Message(role="user", text=text))

        body = of_kind(summarise, blocks=blocks)
        with _place():
            step = outlast.step(body, name="summary", match=(), retry=self._retry)
            turn: ModelTurn = await outcome_of(step())
        return turn.reply.text


async def _offloaded(offload: Callable[[], Any], *, blocks: bool) -> str | None:
    async def keep() -> str | None:
        path: str | None = await outcome_of(offload())
        return path

    body = of_kind(keep, blocks=blocks)
    with _place():
        step = outlast.step(body, name="keep_history", match=(), workspace=True)
        path: str | None = await outcome_of(step())
    return path


def _fixed(name: str, value: T) -> T:
    """`value`, or what it was when this turn was first taken."""

    def get() -> Any:
        return value

    get.__name__ = name
    with _place():
        first: T = query(get)()
    return first


@contextmanager
def _taking(request: ModelRequest[Any]) -> Iterator[None]:
    token = _turn.set(_Turn(request) if in_run() else None)
    try:
        yield
    finally:
        _turn.reset(token)


@contextmanager
def _place() -> Iterator[None]:
    """A scope for one turn. It is not named by a message's ID, which a replay may make afresh."""
    turn = _turn.get()
    messages = turn.request.messages if turn else []
    calls = next((m.tool_calls for m in reversed(messages) if isinstance(m, AIMessage)), [])
    with subgraph_scope(), outlast.scope(f"summary {len(messages)} {calls and calls[0]['id']}"):
        yield
