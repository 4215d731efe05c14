"""Repeats the calls that an agent still needs after a cancel has cut them off."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

from outlast.state.errors import Interrupted

T = TypeVar("T")


async def retry_if_interrupted(call: Callable[[], Awaitable[T]]) -> T:
    """Makes a call, and makes it again if a cancel of the run interrupted it.

    Each try is a call of its own, and only a cancel interrupts one, so this cannot spin.
    """
    while True:
        with suppress(Interrupted):
            return await call()
