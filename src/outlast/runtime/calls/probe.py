"""The places where a drill, or a worker's metrics, reach into the runtime."""

from __future__ import annotations

import uuid
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal

from outlast.state.entries import Recovery

if TYPE_CHECKING:
    from outlast.runtime.calls.invocation import Invocation

Point = Literal["before", "after-intent", "after-body", "after-commit"]


class Probe:
    def recovered(self, recovery: Recovery) -> None:
        """It is on record that a run goes on here, after a worker left it unfinished."""

    def asked(self, invocation: Invocation) -> None:
        """The task has asked for a call, whether or not it is recorded."""

    def reach(self, invocation: Invocation, point: Point) -> None:
        """A call that is not recorded has come to a boundary."""

    def rests(self, invocation: Invocation) -> None:
        """A call is about to wait for a time or for something from outside."""

    def body(self, invocation: Invocation) -> Callable[..., Any]:
        """What to run for the attempt that is starting."""
        return invocation.definition.function.fn

    def new_key(self, invocation: Invocation) -> str:
        return str(uuid.uuid4())
