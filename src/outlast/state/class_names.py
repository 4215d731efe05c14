"""Names classes for the store, and finds them again among those that are already loaded.

Nothing here imports a module, or runs a module's or a class's own code.
"""

import inspect
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")


def full_name(cls: type) -> str:
    return f"{module_name(cls.__module__)}:{cls.__qualname__}"


def module_name(module: str) -> str:
    """A module's stable name: a file is `__main__` under `python`, but not under `outlast run`."""
    if module == "__main__":
        return Path(getattr(sys.modules[module], "__file__", module)).stem
    return module


def loaded_subclasses(base: type[T]) -> list[type[T]]:
    """The class and all that derive from it."""
    classes = [base]
    for cls in classes:
        classes.extend(cls.__subclasses__())
    return list(dict.fromkeys(classes))


def module_is_loaded(name: str) -> bool:
    """Whether this process has loaded the module of the class with this full name."""
    return bool(_modules_of(name))


def classes_at(name: str) -> Iterable[type]:
    """The classes that a loaded module has under this full name, also by an alias or an import."""
    for found in _modules_of(name):
        for attribute in name.partition(":")[2].split("."):
            found = inspect.getattr_static(found, attribute, None)
        if issubclass(type(found), type):
            yield found


def _modules_of(name: str) -> list[Any]:
    module = name.partition(":")[0]
    keys = ["__main__", module] if module == module_name("__main__") else [module]
    return [sys.modules[key] for key in keys if key in sys.modules]
