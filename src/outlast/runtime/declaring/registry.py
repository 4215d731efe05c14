"""The tasks that a worker knows. The store only ever names a task; it never says what to load."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from outlast.runtime.declaring.task import Task
from outlast.state.history import History

Maker = Callable[[Mapping[str, Any]], Task[..., Any]]
"""Makes a task from the settings that its run was given."""


class TaskRegistry:
    def __init__(
        self, tasks: Iterable[Task[..., Any]], makers: Mapping[str, Maker] | None = None
    ) -> None:
        self._tasks = {task.name: task for task in tasks}
        self._makers = makers or {}
        self.has_learned = False

    @property
    def names(self) -> frozenset[str]:
        return frozenset([*self._tasks, *self._makers])

    def learn(self, task: Task[..., Any]) -> None:
        """A task that one of its runs has spawned, or continued with."""
        made_for_each_run = task._settings and task.name in self._makers
        if not made_for_each_run:
            self._tasks = {**self._tasks, task.name: task}  # Another thread reads the old one.
        self.has_learned = True

    def task_for(self, history: History) -> Task[..., Any] | None:
        return self._tasks.get(history.created.name)

    def make(self, history: History) -> Task[..., Any] | None:
        """May be slow: a maker imports what it needs."""
        maker = self._makers.get(history.created.name)
        return maker(history.settings) if maker else None
