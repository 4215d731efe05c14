"""The `task` decorator, the `Task` that it returns, and the `Job` that calling a task makes."""

from __future__ import annotations

import functools
import inspect
import os
import shlex
import sys
from collections.abc import Callable, Coroutine, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, Protocol, TypeVar, overload

from outlast.runtime.declaring.function import Function
from outlast.runtime.declaring.limit import Limited, limits_for

if TYPE_CHECKING:
    from outlast.state.history import History

P = ParamSpec("P")
R = TypeVar("R")


@dataclass(frozen=True)
class Job(Generic[R]):
    """A task with its input. Nothing runs until the job is given to `run`, `start` or `spawn`."""

    _task: Task[..., R]
    _input: Mapping[str, Any]


class Task(Generic[P, R]):
    """A function that may take hours or weeks. Calling it makes a `Job`; `fn` is the function."""

    def __init__(
        self, fn: Callable[..., Any], name: str | None = None, limit: Limited = None
    ) -> None:
        functools.update_wrapper(self, fn, updated=())
        self.fn = fn
        self._function = Function(fn, name)
        self.name = self._function.name
        self._limits = limits_for(self._function, limit)
        self._command = _command_for(fn)
        """The command line that resumes this task's runs, without `--id`."""
        self._settings: dict[str, Any] = {}
        """What a worker needs to make this task again. Unlike input, a resume may change it."""
        self._check_settings: Callable[[History], None] | None = None
        """Raises `UsageError` if a run cannot go on with these settings."""
        self.reopens_on: str | None = None
        """A signal that queues a finished run again. The task's last call must be a poll for it."""
        self._module_name = self._function.namespace.get("__name__", "")
        self._module = sys.modules.get(self._module_name)
        file = self._function.namespace.get("__file__")
        self._origin = os.path.realpath(file) if file else self._module_name
        """The file that defines the function, or its module's name if there is no file."""
        others = [task for task in _defined.get(self.name, ()) if not self._redefines(task)]
        _defined[self.name] = [*others, self]

    def _redefines(self, earlier: Task[..., Any]) -> bool:
        """Whether this task is a new version of an earlier one of its name, and not a rival."""
        unloaded = sys.modules.get(earlier._module_name) is not earlier._module
        return self._origin == earlier._origin or unloaded

    def _describe(self) -> dict[str, Any]:
        """The fields that describe this task in a `Created`, `Continued` or `Began` entry."""
        settings = self._settings or None
        return {"command": self._command, "settings": settings, "reopens_on": self.reopens_on}

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> Job[R]:
        return Job(self, self._function.named(args, kwargs))

    def __repr__(self) -> str:
        return f"<task {self.name}>"


_defined: dict[str, list[Task[..., Any]]] = {}


def defined_tasks() -> list[Task[..., Any]]:
    """Return the tasks that this process has defined: for each name, the latest in each module.

    A task with settings is left out, since it suits only the run that it was made for.
    """
    return [task for tasks in _defined.values() for task in tasks if not task._settings]


def undefine(task: Task[..., Any]) -> None:
    """Leave a task out of `defined_tasks`."""
    _defined[task.name].remove(task)


def _command_for(fn: Callable[..., Any]) -> str:
    code = getattr(inspect.unwrap(fn), "__code__", None)
    path = os.path.abspath(code.co_filename) if code else "app.py"
    target = f"{path.removeprefix(os.getcwd() + os.sep)}:{getattr(fn, '__name__', 'task')}"
    return f"outlast run {shlex.quote(target)}"


class _Decorator(Protocol):
    @overload
    def __call__(self, fn: Callable[P, Coroutine[Any, Any, R]], /) -> Task[P, R]: ...
    @overload
    def __call__(self, fn: Callable[P, R], /) -> Task[P, R]: ...


@overload
def task(
    fn: Callable[P, Coroutine[Any, Any, R]], *, name: str | None = None, limit: Limited = None
) -> Task[P, R]: ...
@overload
def task(fn: Callable[P, R], *, name: str | None = None, limit: Limited = None) -> Task[P, R]: ...
@overload
def task(*, name: str | None = None, limit: Limited = None) -> _Decorator: ...
def task(fn: Any = None, *, name: str | None = None, limit: Limited = None) -> Any:
    """Mark a function as a task. A run resumes by calling it again from the top.

    A `limit` counts the runs that have begun and not ended.
    """
    return functools.partial(Task, name=name, limit=limit) if fn is None else Task(fn, name, limit)
