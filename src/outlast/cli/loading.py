"""Finds the task that `app.py:task` or `package.module:task` names."""

import importlib
import os
import shlex
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.util import decode_source
from pathlib import Path
from types import ModuleType
from typing import Any

# Replay and `check` must know of `shell` and the other built-in calls before an app names them.
import outlast._api  # noqa: F401
from outlast.cli.tracebacks import describe
from outlast.runtime.service import Task, TaskRegistry, defined_tasks, set_command
from outlast.state.errors import UsageError

AGENT = "outlast.agent"
_NAME_THE_APP = "Name your app's file, such as app.py, or app.py:task for one of its tasks."


def load_registry(app: str | None, **overrides: Any) -> TaskRegistry:
    """Imports the app, and returns its tasks together with the built-in agent.

    `overrides` replace the settings that each run of the agent has stored.
    """
    if app is not None:
        place, colon, name = app.rpartition(":")
        if colon and name.isidentifier():
            raise UsageError(f"This takes all the tasks of {place}. Leave out ':{name}'.")
        load_module(app)
    return TaskRegistry(
        defined_tasks(), {AGENT: lambda settings: _agent({**settings, **overrides})}
    )


def _agent(settings: Mapping[str, Any]) -> Task[..., Any]:
    from outlast.agent import coding_agent

    return coding_agent(**settings)


def load_task(target: str) -> Task[..., Any]:
    return task_in(load_module(target.rsplit(":", 1)[0]), target)


def task_in(module: ModuleType, target: str) -> Task[..., Any]:
    """The task that `target` names in a module that is already loaded."""
    place, name = target.rsplit(":", 1) if ":" in target else (target, "")
    found = getattr(module, name, None)
    if isinstance(found, Task):
        # The function's own file and name are not enough: a factory may have made the task.
        set_command(found, f"outlast run {shlex.quote(target)}")
        return found
    if callable(found):
        raise UsageError(
            f"{target} is not a task. Mark it with @outlast.task, then repeat the command."
        )
    problem = f"{place} has no task {name!r}" if name else f"Say which task of {place} to run"
    tasks = [f"{place}:{name}" for name, value in vars(module).items() if isinstance(value, Task)]
    advice = f"It has: {', '.join(tasks)}" if tasks else "Mark a function there with @outlast.task."
    raise UsageError(f"{problem}. {advice}")


def load_module(place: str) -> ModuleType:
    """Imports a file by its path, or a module by its dotted name."""
    if place.endswith(".py") or not all(part.isidentifier() for part in place.split(".")):
        return _run_file(place)
    sys.path.insert(0, os.getcwd())
    with _importing(place):
        return importlib.import_module(place)


def _run_file(place: str) -> ModuleType:
    """Runs a file as `python app.py` would, but not as `__main__`. No bytecode is cached."""
    path = Path(os.path.abspath(place))
    try:
        source = decode_source(path.read_bytes())
    except OSError as error:
        raise UsageError(f"Cannot read {place}: {error.strerror}. {_NAME_THE_APP}") from None
    except (SyntaxError, UnicodeDecodeError, LookupError):
        raise UsageError(
            f"{place} is not in UTF-8, or not in the encoding that it declares. "
            "Save it as UTF-8, then repeat the command."
        ) from None
    if path.stem in sys.modules:
        raise UsageError(
            f"{place} would hide the module {path.stem!r}, which is in use. "
            "Rename the file, then repeat the command."
        )
    module = sys.modules[path.stem] = ModuleType(path.stem)
    module.__file__ = str(path)
    sys.path.insert(0, str(path.resolve().parent))
    with _importing(place):
        exec(compile(source, path, "exec", dont_inherit=True), vars(module))
    return module


@contextmanager
def _importing(place: str) -> Iterator[None]:
    """Turns an error in importing the user's code into a `UsageError` with their traceback."""
    try:
        yield
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and error.name == place:
            raise UsageError(f"No module named {place!r}. {_NAME_THE_APP}") from None
        raise UsageError(
            f"{describe(error)}\n"
            f"{place} cannot be imported. Put that right, then repeat the command."
        ) from None
