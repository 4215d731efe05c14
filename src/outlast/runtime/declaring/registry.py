"""The tasks that a worker knows. The store only ever names a task; it never says what to load."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self

from outlast.runtime.declaring.task import Task, defined_tasks
from outlast.state.errors import UsageError
from outlast.state.history import History

Maker = Callable[[Mapping[str, Any]], Task[..., Any]]
"""Makes a task from the settings that its run was given."""


class TaskRegistry:
    """Finds a run's task by name. Refuses to hold two modules' tasks under one name."""

    def __init__(
        self, tasks: Iterable[Task[..., Any]], makers: Mapping[str, Maker] | None = None
    ) -> None:
        self._tasks: dict[str, Task[..., Any]] = {}
        self._makers = makers or {}
        self._fallbacks: list[Task[..., Any]] = []
        self.has_learned = False
        self.is_for_one_run = False
        """Nothing registers such a process's declarations, so it obeys its own limits."""
        for task in tasks:
            self._refuse_clash(task)
            self._tasks[task.name] = task

    @classmethod
    def for_one_run(cls, task: Task[..., Any]) -> Self:
        """Make the registry for a run of `task`, whose descendants may be of any defined task.

        A clash between other tasks is refused only if a descendant needs one of them.
        """
        registry = cls([task])
        registry.is_for_one_run = True
        registry.fall_back_on_defined()
        return registry

    def fall_back_on_defined(self) -> None:
        """Look among the tasks defined so far for any that this registry was not given."""
        self._fallbacks = defined_tasks()

    @property
    def names(self) -> frozenset[str]:
        return frozenset([*self._tasks, *self._makers, *(task.name for task in self._fallbacks)])

    def learn(self, task: Task[..., Any]) -> None:
        """Add a task that a run has spawned, or continued with."""
        made_for_each_run = task._settings and task.name in self._makers
        if not made_for_each_run:
            self._refuse_clash(task)
            self._tasks = {**self._tasks, task.name: task}  # Another thread reads the old dict.
        self.has_learned = True

    def task_for(self, history: History) -> Task[..., Any] | None:
        """Return the loaded task that this run names, if there is one."""
        created = history.created
        if task := self._tasks.get(created.name):
            return task
        named = [task for task in self._fallbacks if task.name == created.name]
        if len(named) <= 1:
            return next(iter(named), None)
        # The command that a run recorded names its task's file.
        if meant := [task for task in named if task._command == created.command]:
            return meant[0]
        raise _clash(named[0], named[1])

    def make(self, history: History) -> Task[..., Any] | None:
        """Make the task from its run's settings. This may be slow, as it imports what it needs."""
        maker = self._makers.get(history.created.name)
        return maker(history.settings) if maker else None

    def _refuse_clash(self, task: Task[..., Any]) -> None:
        if (known := self._tasks.get(task.name)) and not task._redefines(known):
            raise _clash(known, task)


def _clash(first: Task[..., Any], second: Task[..., Any]) -> UsageError:
    return UsageError(
        f"Two modules define a task named {first.name!r}: {first._origin} and {second._origin}. "
        "A run records only the name. Give one of them another, with @outlast.task(name=...), "
        "then repeat the command."
    )
