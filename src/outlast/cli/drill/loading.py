"""Loads the code that a drill is given: once to warm its libraries, and afresh in each worker."""

import os
import site
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from types import ModuleType
from typing import Any

from outlast.cli.loading import load_module, load_task, task_in
from outlast.cli.tracebacks import describe
from outlast.drill.plan import Loader, World
from outlast.runtime.service import Task
from outlast.state.errors import UsageError

_BEFORE_THE_WORLD = (
    "The drill imports it once to find the world, before that has set any variable. If it needs "
    "one, read it with os.environ.get, or move the world to a file that does not import the app. "
    "Each worker imports the app again, inside the world."
)


@dataclass(frozen=True)
class DrillCode:
    """The drilled task, and the functions that load it, its upgrade and its world afresh."""

    task: Task[..., Any]
    load: Loader
    upgrade: Loader | None
    world: World | None


def load_drill_code(target: str, upgrade: str | None, world: str | None) -> DrillCode:
    loader = _FreshLoader([name for name in (target, upgrade, world) if name])
    shares_a_file = world is not None and _same_path(_place(world), _place(target))
    found = loader.world(world) if world else None
    if shares_a_file and not upgrade:
        task = task_in(loader.world_module, target)
    else:
        task = _first_load(loader, target, upgrade, found)
    return DrillCode(
        task=task,
        load=partial(loader.task, target),
        upgrade=partial(loader.task, upgrade) if upgrade else None,
        # Unless its module is the one still loaded, the world needs its own imports back.
        world=partial(loader.enter, world) if world and (upgrade or not shares_a_file) else found,
    )


def _first_load(
    loader: "_FreshLoader", target: str, upgrade: str | None, world: World | None
) -> Task[..., Any]:
    """Loads the task in this process, inside the world if it cannot be loaded outside."""

    def load() -> Task[..., Any]:
        if upgrade:
            loader.task(upgrade)
        return loader.task(target)

    try:
        return load()
    except UsageError:
        if world is None:
            raise
    # Only as a last resort, since whatever the world leaves in this process is in every fork.
    with _in_world(world):
        return load()


@contextmanager
def _in_world(world: World) -> Iterator[None]:
    """Enters the world, and restores the environment variables afterwards."""
    before = dict(os.environ)
    try:
        with ExitStack() as stack:
            try:
                stack.enter_context(world())
            except Exception as error:
                raise UsageError(
                    f"{describe(error)}\nThe world raised that. Put it right first."
                ) from None
            yield
    finally:
        os.environ.clear()
        os.environ.update(before)


class _FreshLoader:
    """Loads code, running the user's own modules again each time. Libraries stay loaded."""

    world_module: ModuleType
    """The module that `world` loaded last."""

    def __init__(self, targets: list[str]) -> None:
        self._modules, self._path = set(sys.modules), [*sys.path]
        places = [_place(target) for target in targets]
        self._packages = {place.partition(".")[0] for place in places if not place.endswith(".py")}
        libraries = {sysconfig.get_path("stdlib"), site.getusersitepackages()}
        self._libraries = tuple(p + os.sep for p in libraries.union(site.getsitepackages()))

    def task(self, target: str) -> Task[..., Any]:
        self._unload_user_modules()
        return load_task(target)

    def world(self, target: str) -> World:
        place, name = _place(target), target.rpartition(":")[2]
        if place == target:
            raise UsageError(f"--world names a file and a function, as in: --world {place}:world")
        self._unload_user_modules()
        try:
            self.world_module = load_module(place)
        except UsageError as error:
            if isinstance(error.__context__, KeyError):
                raise UsageError(f"{error}\n{_BEFORE_THE_WORLD}") from None
            raise
        if not callable(found := getattr(self.world_module, name, None)) or isinstance(found, Task):
            raise UsageError(
                f"{place} has no world {name!r}. Check the name. A world is a function with "
                "@contextlib.contextmanager."
            )
        return partial(_as_context, found, target)

    def enter(self, target: str) -> AbstractContextManager[Any]:
        return self.world(target)()

    def _unload_user_modules(self) -> None:
        new = sys.modules.keys() - self._modules
        own = [name for name in new if self._is_users(name)]
        self._modules |= new.difference(own)
        for name in own:
            del sys.modules[name]
        sys.path[:] = self._path

    def _is_users(self, name: str) -> bool:
        top = name.partition(".")[0]
        if top == "outlast":
            return False
        # Not getattr: some libraries' modules import more when they are asked for a name.
        names = getattr(sys.modules[name], "__dict__", {})
        file = names.get("__file__")
        if file and file.endswith((".so", ".pyd")):
            return False  # An extension can be loaded only once.
        places = [file] if file else [*names.get("__path__", ())]
        installed = all(str(place).startswith(self._libraries) for place in places)
        return top in self._packages or not installed


def _as_context(world: Any, target: str) -> AbstractContextManager[Any]:
    if not isinstance(made := world(), AbstractContextManager):
        raise UsageError(
            f"{target} is not a context manager. Mark it, as a plain def, with "
            "@contextlib.contextmanager, then repeat the command."
        )
    return made


def _place(target: str) -> str:
    """The file or module in `app.py:name`."""
    return target.rsplit(":", 1)[0]


def _same_path(one: str, other: str) -> bool:
    return os.path.abspath(one) == os.path.abspath(other)
