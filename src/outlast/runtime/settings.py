"""Where a worker keeps things and how long it waits: arguments first, then the environment."""

from __future__ import annotations

import math
import os
import re
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, cast

from outlast.state.errors import UsageError

DEFAULT_STORE = ".outlast"
DEFAULT_MEMORY = "4G"

Place = str | os.PathLike[str]
Sandbox = Literal["bubblewrap", "none"]


@dataclass(frozen=True)
class Settings:
    store: Path
    workdir: Path
    sandbox: Sandbox
    lease: float
    grace: float
    memory: int
    """The bytes that one shell command may hold. 0 is no limit."""
    flags: str
    """What a command typed here would need to reach this store."""

    @classmethod
    def load(
        cls,
        store: Place | None = None,
        workdir: Place | None = None,
        sandbox: str | None = None,
        lease: float | None = None,
        grace: float | None = None,
    ) -> Settings:
        usual = os.environ.get("OUTLAST_STORE") or DEFAULT_STORE
        place = os.fspath(store or usual)
        if "://" in place:
            raise UsageError("A store is a directory. Name one with --store or OUTLAST_STORE.")
        directory = _absolute(place)
        sandbox = sandbox or os.environ.get("OUTLAST_SANDBOX") or "bubblewrap"
        if sandbox not in ("bubblewrap", "none"):
            raise UsageError(f"--sandbox is bubblewrap or none, not {sandbox!r}.")
        return cls(
            store=directory,
            workdir=_absolute(workdir or os.environ.get("OUTLAST_WORKDIR") or directory / "work"),
            sandbox=cast(Sandbox, sandbox),
            lease=_seconds("lease", lease, default=5, least=0.05),
            grace=_seconds("grace", grace, default=25, least=0),
            memory=_memory(),
            flags="" if directory == _absolute(usual) else f" --store {shlex.quote(place)}",
        )


def _absolute(place: Place) -> Path:
    return Path(place).expanduser().absolute()


def _memory() -> int:
    text = os.environ.get("OUTLAST_MEMORY") or DEFAULT_MEMORY
    if size := re.fullmatch(r"([1-9][0-9]{0,8})([MG])", text):
        return int(size[1]) << (20 if size[2] == "M" else 30)
    if text == "none":
        return 0
    raise UsageError(f"OUTLAST_MEMORY is a size such as 512M or 8G, or none, not {text!r}.")


def _seconds(name: str, given: float | None, default: float, least: float) -> float:
    variable = f"OUTLAST_{name.upper()}"
    text = os.environ.get(variable) or default if given is None else given
    try:
        if least <= float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise UsageError(f"--{name} ({variable}) is seconds, {least} or more, not {text!r}.")
