"""`interrupt()` during a tool call, as an approval.

LangGraph would stop the graph, and run the node again with the answer in its scratchpad. Here only
the one call is run again, so it needs no checkpointer, and the calls beside it go on.
"""

import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config
from langgraph.errors import GraphBubbleUp

import outlast
from outlast.integrations._common.either import outcome_of
from outlast.integrations.langgraph._compat import with_interrupt_answers


class Paused(GraphBubbleUp, outlast.NotDone):
    """It is `NotDone` by LangGraph's own rule: what comes before `interrupt()` may run again."""


class ToolPaused(Paused):
    pass


class MiddlewarePaused(Paused):
    pass


@dataclass
class Grants:
    """How many of one tool call's pauses a person has approved."""

    middleware: int = 0
    tool: int = 0
    _outcomes: dict[int, Any] = field(default_factory=dict)
    _tries: int = 0

    async def once(self, use: Callable[..., Any], *args: Any) -> Any:
        """Middleware may pause after the tool has run. The next pass must not run it again."""
        self._tries = number = self._tries + 1
        if number not in self._outcomes:
            self._outcomes[number] = await outcome_of(use(*args))
        return self._outcomes[number]

    def add(self, pause: Paused) -> None:
        if isinstance(pause, ToolPaused):
            self.tool += 1
        else:
            self.middleware += 1

    @contextmanager
    def for_middleware(self) -> Iterator[None]:
        self._tries = 0
        answers = [{"type": "approve"}] * self.middleware
        token = var_child_runnable_config.set(_answering(None, answers, MiddlewarePaused))
        try:
            yield
        finally:
            var_child_runnable_config.reset(token)

    def for_tool(self, config: RunnableConfig | None) -> RunnableConfig:
        return _answering(config, [True] * self.tool, ToolPaused)


def _answering(
    config: RunnableConfig | None, answers: list[Any], pause: type[Paused]
) -> RunnableConfig:
    numbers = itertools.count()

    def count() -> int:
        if (number := next(numbers)) >= len(answers):
            raise pause("It waits for an approval.")
        return number

    return with_interrupt_answers(config, answers, count)
