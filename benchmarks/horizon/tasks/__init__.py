"""The tasks. Each module here has one, as `TASK`."""

import importlib
import pkgutil

from benchmarks.horizon.task import Task

NAMES = [module.name for module in pkgutil.iter_modules(__path__)]


def load(name: str) -> Task:
    return importlib.import_module(f"{__name__}.{name}").TASK
