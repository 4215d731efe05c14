"""A cheap future, for the result of a write."""

import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar, cast

T = TypeVar("T")


class Receipt(Future[T]):
    """A future with no lock. It is set once, never cancelled, and not for `futures.wait`."""

    __slots__ = ("_callbacks", "_error", "_settled", "_value")

    def __init__(self) -> None:
        self._callbacks: list[Callable[[Future[T]], object]] = []
        self._settled = False

    def __repr__(self) -> str:
        return f"<receipt, {'settled' if self._settled else 'pending'}>"

    def done(self) -> bool:
        return self._settled

    def add_done_callback(self, fn: Callable[[Future[T]], object]) -> None:
        self._callbacks.append(fn)
        if self._settled:
            self.settle(self._value, self._error)

    def set_result(self, result: T) -> None:
        self.settle(result, None)

    def set_exception(self, exception: BaseException | None) -> None:
        self.settle(None, exception)

    def settle(self, value: Any, error: BaseException | None) -> None:
        """Sets the outcome. Each callback runs once, even if two threads come here together."""
        self._value: Any = value
        self._error: BaseException | None = error
        self._settled = True
        while self._callbacks:
            try:
                callback = self._callbacks.pop(0)
            except IndexError:
                return
            try:
                callback(self)
            except Exception:
                logging.getLogger("outlast").exception("A commit's callback failed.")

    def exception(self, timeout: float | None = None) -> BaseException | None:
        if not self._settled:
            settled = threading.Event()
            self.add_done_callback(lambda _: settled.set())
            if not settled.wait(timeout):
                raise TimeoutError
        return self._error

    def result(self, timeout: float | None = None) -> T:
        if error := self.exception(timeout):
            raise error
        return cast(T, self._value)
