"""An agent that a tool runs has a scope of its own, so that several can work side by side."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any

from pydantic_ai import RunContext

import outlast
from outlast.integrations.pydantic_ai.refusals import request_of
from outlast.runtime.integration import in_run

_tool_call: ContextVar[RunContext[Any] | None] = ContextVar("outlast_tool_call", default=None)


@contextmanager
def delegating(ctx: RunContext[Any]) -> Iterator[None]:
    """Around a tool call, which may run an agent."""
    token = _tool_call.set(ctx)
    try:
        yield
    finally:
        _tool_call.reset(token)


def delegate_scope(agent_name: str) -> AbstractContextManager[None]:
    """Around an agent's run. The position of a call is part of a recorded reply, so it is fixed."""
    if (ctx := _tool_call.get()) is None or not in_run():
        return nullcontext()
    _, position = request_of(ctx)
    return outlast.scope(f"{agent_name} {position}")
