"""Runs each function in a forked process of its own, a few at a time."""

import signal
import traceback
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any, TypeVar

from outlast.drill.process import FORK
from outlast.drill.signals import deferred, exit_on_signal, signal_on_parent_death
from outlast.runtime.client import signal_handlers
from outlast.state.errors import OutlastError, UsageError

T = TypeVar("T")


def in_a_process(work: Callable[[], T]) -> T:
    [(_, result)] = in_processes([work], 1)
    return result


def in_processes(works: Sequence[Callable[[], T]], at_once: int) -> Iterator[tuple[int, T]]:
    """Yield each function's index and result, in the order that they finish."""
    waiting = list(enumerate(works))[::-1]
    running: dict[Any, tuple[int, BaseProcess]] = {}
    try:
        while waiting or running:
            while waiting and len(running) < at_once:
                index, work = waiting.pop()
                ours, theirs = FORK.Pipe(duplex=False)
                process = FORK.Process(target=_main, args=(work, theirs))
                with deferred(signal.SIGINT), theirs:
                    process.start()
                    running[ours] = index, process
            for pipe in wait(running):
                index, child = running[pipe]
                result = _result(pipe, child)
                del running[pipe]
                yield index, result
    finally:
        for _, child in running.values():
            child.terminate()
        for _, child in running.values():
            child.join()


def _result(pipe: Any, process: BaseProcess) -> Any:
    try:
        with pipe:
            result = pipe.recv()
    except EOFError:
        result = OutlastError("A process of the drill's died. Repeat the command.")
    process.join()
    if isinstance(result, OutlastError):
        raise result
    return result


def _main(work: Callable[[], Any], pipe: Connection) -> None:
    # The drill passes Ctrl-C on, as one signal that lets this end its workers and its world.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal_handlers.install(signal.SIGTERM, exit_on_signal)
    signal_on_parent_death(signal.SIGTERM)
    try:
        result = work()
    except OutlastError as error:
        result = error
    except Exception as error:
        words = "".join(traceback.format_exception(error)[-2:])
        result = UsageError(
            f"{words}The world, or the drill around it, raised that. Put it right first."
        )
    pipe.send(result)
