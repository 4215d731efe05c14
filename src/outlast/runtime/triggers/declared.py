"""The limits, schedules and handlers that this process has declared, for workers to register."""

from collections.abc import Iterable

from outlast.runtime.declaring.limit import declared_limits
from outlast.runtime.declaring.task import defined_tasks
from outlast.store.declarations import Declaration, DeclaredSet

_NO_TASKS = "outlast.no_tasks"

_declared: dict[tuple[str, str], Declaration] = {}


def declare(declaration: Declaration) -> None:
    """Add a declaration, in place of any earlier one of its kind and name."""
    _declared[declaration.kind, declaration.name] = declaration


def declared(kind: str, name: str) -> Declaration | None:
    return _declared.get((kind, name))


def declared_set(tasks: Iterable[str]) -> DeclaredSet:
    """All that this process declares, even if its worker executes only these tasks.

    Every app has outlast's own tasks, so those do not tell one app from another. An app with
    no others, such as one that only schedules the built-in agent, is still registered.
    """
    names = {*tasks, *(task.name for task in defined_tasks())}
    own = frozenset(name for name in names if not name.startswith("outlast."))
    if _declared and not own:
        own = frozenset([_NO_TASKS])
    limits = (Declaration("limit", limit.name, limit._data()) for limit in declared_limits())
    return DeclaredSet(own, (*_declared.values(), *limits))
