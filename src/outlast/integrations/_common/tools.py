"""Tool calls in any framework: how they are recorded, and what a model is told of their errors.

A tool is *marked* if it is a step or an effect, and it then records its own calls. An integration
records any other tool's calls under a mark of its choice, which is by default an effect.
"""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from pydantic import ValidationError

import outlast
from outlast.runtime.integration import is_async
from outlast.state.errors import Interrupted

T = TypeVar("T")

Mark = Callable[[Callable[..., Any]], Callable[..., Any]]
"""`outlast.step` or `outlast.effect`, bare or with arguments."""

UNMARKED: Mark = outlast.effect(in_doubt="raise")

DENIED = "A person has refused this call, so it did not happen."
_IN_DOUBT = (
    "This call was cut off, and it may or may not have happened. It was not repeated, and the "
    "same call will get this answer again. Find out what happened in another way, or tell the user."
)


def record_tool_call(
    name: str, mark: Mark, body: Callable[[], T], arguments: Mapping[str, Any]
) -> T:
    """Calls `body`, which may be async, as a call that is known by a tool's name and arguments.

    The model's call ID stays out of it: an ID may repeat between turns, and a request that
    is made again gets a new one.
    """

    async def awaited(**arguments: Any) -> Any:
        return await body()  # type: ignore[misc]

    def blocked(**arguments: Any) -> Any:
        return body()

    tool = awaited if is_async(body) else blocked
    tool.__qualname__ = name
    outcome: T = mark(tool)(**arguments)
    return outcome


def error_for_model(error: BaseException) -> str | None:
    """What a model is told instead of a result, or None if the error is not outlast's own."""
    if isinstance(error, outlast.InDoubt):
        return _IN_DOUBT
    if isinstance(error, Interrupted):
        return f"This call was interrupted. {error}"
    if isinstance(error, outlast.NotDone):
        return f"This call did not happen. {error}".strip()
    return None


def describe_invalid_arguments(error: ValidationError) -> str:
    """What a model is told of arguments that do not fit its tool."""
    lines = (f"{'.'.join(map(str, e['loc'])) or 'arguments'}: {e['msg']}" for e in error.errors())
    return "\n".join(["The arguments are not valid.", *lines])
