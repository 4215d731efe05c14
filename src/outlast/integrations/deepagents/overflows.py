"""Tells Deep Agents which errors a summary may cure. It knows only a few wordings of them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from langchain.agents.middleware import ModelRequest
from langchain_core.exceptions import ContextOverflowError
from langchain_core.messages import AIMessage

from outlast.integrations._common.model_errors import MAYBE_TOO_LONG, Fault, marked_fault
from outlast.integrations._common.sync_async import blocking_if, maybe_await


class _Overflow(ContextOverflowError):
    """Stands for its cause while the summarization middleware tries to recover."""


class OverflowWatcher:
    """Watches the handler of one model request."""

    seen = False
    """The handler raised an error that only outlast takes for an overflow."""

    def wrap(self, handler: Callable[..., Any], *, blocks: bool) -> Callable[..., Any]:
        """The handler, made to raise `ContextOverflowError` if the request may be too long."""

        async def handle(request: ModelRequest[Any]) -> Any:
            took_it_before = any(isinstance(message, AIMessage) for message in request.messages)
            try:
                with as_overflow(*MAYBE_TOO_LONG if took_it_before else [Fault.TOO_LONG]):
                    return await maybe_await(handler(request))
            except _Overflow:
                self.seen = True
                raise

        return blocking_if(handle, blocks=blocks)


@contextmanager
def as_overflow(*faults: Fault) -> Iterator[None]:
    """Raises `ContextOverflowError` in place of an error that is marked with one of `faults`."""
    try:
        yield
    except Exception as error:
        # By its mark alone: a run that got past an error recorded with none made no summary there.
        if marked_fault(error) not in faults or isinstance(error, ContextOverflowError):
            raise
        raise _Overflow(str(error)) from error


@contextmanager
def original_errors() -> Iterator[None]:
    """Raises the provider's own error if the recovery from it has failed."""
    try:
        yield
    except ContextOverflowError as error:
        overflow = error if isinstance(error, _Overflow) else error.__cause__
        if isinstance(overflow, _Overflow) and overflow.__cause__:
            raise overflow.__cause__ from None
        raise
