"""A future that costs little, since every commit has one."""

import logging
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar, cast

T = TypeVar("T")


class Receipt(Future[T]):
    """It has no lock, so it is set once, is never cancelled, and cannot go to `futures.wait`."""

    _settled = False
    _value: Any = None
    _error: BaseException | None = None

    def __init__(self) -> None:
        self._callbacks: deque[Callable[[Future[T]], object]] = deque()

    def __repr__(self) -> str:
        return f"<receipt, {'settled' if self._settled else 'pending'}>"

    def done(self) -> bool:
        return self._settled

    def add_done_callback(self, fn: Callable[[Future[T]], object]) -> None:
        self._callbacks.append(fn)
        if self._settled:
            self._call_back()

    def set_result(self, result: T) -> None:
        self._value, self._settled = result, True
        self._call_back()

    def set_exception(self, exception: BaseException | None) -> None:
        self._error, self._settled = exception, True
        self._call_back()

    def _call_back(self) -> None:
        """Two threads may come here at once. Each callback goes to one of them."""
        while self._callbacks:
            try:
                callback = self._callbacks.popleft()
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
