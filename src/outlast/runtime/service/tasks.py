"""The parts of a `Task` and a `Job` that the outer layers need, and that users do not see."""

from collections.abc import Callable, Mapping
from typing import Any

from outlast.runtime.declaring.task import Job, Task, undefine
from outlast.runtime.requests.creation import input_of


def command_of(task: Task[..., Any]) -> str:
    """The command line that resumes the task's runs, without `--id`."""
    return task._command


def set_command(task: Task[..., Any], command: str) -> None:
    """Sets the command line that the task's runs record, and that reports then advise."""
    task._command = command


def task_and_input(job: Job[Any]) -> tuple[Task[..., Any], Mapping[str, Any]]:
    """A job's task and keyword arguments. Raises `UsageError` if no worker could start the job."""
    input_of(job)
    return job._task, job._input


def built_in_task(fn: Callable[..., Any], name: str, command: str) -> Task[..., Any]:
    """A task that only the workers which are given it execute. `command` starts such a worker."""
    task: Task[..., Any] = Task(fn, name)
    task._command = command
    undefine(task)
    return task
