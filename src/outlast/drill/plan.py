"""The options of a drill."""

import random
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from outlast.runtime.declaring.task import Task
from outlast.runtime.settings import Place
from outlast.state.sandbox import Ram

RUN = "drill"
"""The run's ID, in every scratch store."""

DEFAULT_SCENARIOS = ("crash", "deploy", "oom", "reload", "drain")
SCENARIOS = (*DEFAULT_SCENARIOS, "zombie", "lost-commit", "double", "power")
CUSTOM = "stop"
"""The scenario that `--stop` adds."""

World = Callable[[], AbstractContextManager[Callable[[], Iterable[Any]]]]
"""A context manager that sets up the outside world, and yields a function to list its entries."""

Loader = Callable[[], Task[..., Any]]
"""A function that loads the task. Each worker calls it once the world's variables are set."""


@dataclass(frozen=True)
class Plan:
    """The task to drill, and the options of `outlast drill`."""

    load: Loader
    input: Mapping[str, Any]
    source: Path | None = None
    world: World | None = None
    scenarios: Sequence[str] = DEFAULT_SCENARIOS
    upgrade: Loader | None = None
    stop: str | None = None
    canned: Sequence[str] = ()
    recording: Path | None = None
    signals: Sequence[tuple[str, Any]] = ()
    sample: int | None = None
    boundary: str | None = None
    seed: int = 0
    strict: bool = False
    sandbox: str | None = None
    image: Place | None = None
    ram: Ram | None = None
    repeat: Callable[[str, str], str] = field(default=lambda scenario, boundary: "")
    """Given a scenario and a boundary, says how to run just that trial again."""


def seed_or_new(seed: int | None) -> int:
    """Return the seed, or else a random one that is short enough to type again."""
    return random.randrange(1_000_000) if seed is None else seed
