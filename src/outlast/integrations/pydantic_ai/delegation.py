"""An agent that a tool runs has a scope of its own, so that several can work side by side."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any

from pydantic_ai import RunContext

import outlast
from outlast.integrations.pydantic_ai.refusals import reply_and_position
from outlast.runtime.integration import in_run

_tool_call: ContextVar[RunContext[Any] | None] = ContextVar("outlast_tool_call", default=None)


@contextmanager
def in_tool_call(ctx: RunContext[Any]) -> Iterator[None]:
    """Notes the present tool call, in case the tool runs an agent."""
    token = _tool_call.set(ctx)
    try:
        yield
    finally:
        _tool_call.reset(token)


def delegate_scope(agent_name: str) -> AbstractContextManager[None]:
    """The scope for an agent that a tool runs, named for the position of that tool call.

    The position is part of a recorded reply, so every replay has the same.
    """
    if (ctx := _tool_call.get()) is None or not in_run():
        return nullcontext()
    _, position = reply_and_position(ctx)
    return outlast.scope(f"{agent_name} {position}")
