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
from outlast.integrations._common.sync_async import maybe_await
from outlast.integrations.langgraph._compat import with_interrupt_answers


class Paused(GraphBubbleUp, outlast.NotDone):
    """A tool call has reached an `interrupt()` that nobody has approved yet.

    It is `NotDone` by LangGraph's own rule: what comes before `interrupt()` may run again. The
    names and the module of this class and its subclasses are stored.
    """


class ToolPaused(Paused):
    """The tool itself paused."""


class MiddlewarePaused(Paused):
    """Middleware around the tool paused."""


@dataclass
class ApprovedPauses:
    """How many of one tool call's pauses a person has approved."""

    middleware: int = 0
    tool: int = 0
    _outcomes: dict[int, Any] = field(default_factory=dict)
    _tries: int = 0

    async def once(self, use: Callable[..., Any], *args: Any) -> Any:
        """Calls `use`, or returns what the same try returned on an earlier pass.

        Middleware may pause after the tool has run, and the next pass must not run it again.
        """
        self._tries = number = self._tries + 1
        if number not in self._outcomes:
            self._outcomes[number] = await maybe_await(use(*args))
        return self._outcomes[number]

    def add(self, pause: Paused) -> None:
        if isinstance(pause, ToolPaused):
            self.tool += 1
        else:
            self.middleware += 1

    @contextmanager
    def for_middleware(self) -> Iterator[None]:
        """Begins a pass, in which middleware's `interrupt()` gets the approvals so far."""
        self._tries = 0
        answers = [{"type": "approve"}] * self.middleware
        token = var_child_runnable_config.set(_answering(None, answers, MiddlewarePaused))
        try:
            yield
        finally:
            var_child_runnable_config.reset(token)

    def for_tool(self, config: RunnableConfig | None) -> RunnableConfig:
        """A config under which the tool's `interrupt()` gets the approvals so far."""
        return _answering(config, [True] * self.tool, ToolPaused)


def _answering(
    config: RunnableConfig | None, answers: list[Any], pause: type[Paused]
) -> RunnableConfig:
    """A config under which `interrupt()` returns each answer in turn, and then raises `pause`."""
    numbers = itertools.count()

    def count() -> int:
        if (number := next(numbers)) >= len(answers):
            raise pause("It waits for an approval.")
        return number

    return with_interrupt_answers(config, answers, count)
