"""Runs functions in forked processes, a few at a time, so that each starts warm and alone."""

import signal
import traceback
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any, TypeVar

from outlast.drill.process import FORK
from outlast.drill.signals import follow_parent, leave, put_off
from outlast.runtime.client import signal_handlers
from outlast.state.errors import OutlastError, UsageError

T = TypeVar("T")


def in_a_process(work: Callable[[], T]) -> T:
    [(_, result)] = in_processes([work], 1)
    return result


def in_processes(works: Sequence[Callable[[], T]], at_once: int) -> Iterator[tuple[int, T]]:
    """Each result with the place of its function, as they finish."""
    waiting = list(enumerate(works))[::-1]
    running: dict[Any, tuple[int, BaseProcess]] = {}
    try:
        while waiting or running:
            while waiting and len(running) < at_once:
                place, work = waiting.pop()
                ours, theirs = FORK.Pipe(duplex=False)
                process = FORK.Process(target=_main, args=(work, theirs))
                with put_off(signal.SIGINT), theirs:
                    process.start()
                    running[ours] = place, process
            for line in wait(running):
                place, child = running[line]
                result = _result(line, child)
                del running[line]
                yield place, result
    finally:
        for _, child in running.values():
            child.terminate()
        for _, child in running.values():
            child.join()


def _result(line: Any, process: BaseProcess) -> Any:
    try:
        with line:
            result = line.recv()
    except EOFError:
        result = OutlastError("A process of the drill's died. Repeat the command.")
    process.join()
    if isinstance(result, OutlastError):
        raise result
    return result


def _main(work: Callable[[], Any], line: Connection) -> None:
    # The drill passes Ctrl-C on, as one signal that lets this end its workers and its world.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal_handlers.install(signal.SIGTERM, leave)
    follow_parent(signal.SIGTERM)
    try:
        result = work()
    except OutlastError as error:
        result = error
    except Exception as error:
        words = "".join(traceback.format_exception(error)[-2:])
        result = UsageError(
            f"{words}The world, or the drill around it, raised that. Put it right first."
        )
    line.send(result)
