"""Where a worker keeps things and how long it waits: arguments first, then the environment."""

from __future__ import annotations

import math
import os
import re
import shlex
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, cast, get_args

from outlast.state.errors import UsageError
from outlast.state.sandbox import ResourceLimits
from outlast.state.url import DatabaseURL

DEFAULT_STORE = ".outlast"

Place = str | os.PathLike[str]
Sandbox = Literal["bubblewrap", "gvisor", "none"]


@dataclass(frozen=True)
class Settings:
    store: Path | DatabaseURL
    blobs: str | None
    """An `s3://` URL or an absolute path. None is wherever the store has them."""
    workdir: Path
    sandbox: Sandbox
    lease: float
    grace: float
    resources: ResourceLimits
    workdir_limit: int
    """The bytes that idle working copies may take. 0 is no limit."""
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
        blobs: Place | None = None,
    ) -> Settings:
        usual = os.environ.get("OUTLAST_STORE") or DEFAULT_STORE
        place = os.fspath(store or usual)
        location = _location(place)
        sandbox = sandbox or os.environ.get("OUTLAST_SANDBOX") or "bubblewrap"
        if sandbox not in get_args(Sandbox):
            raise UsageError(f"--sandbox is bubblewrap, gvisor or none, not {sandbox!r}.")
        return cls(
            store=location,
            blobs=_blobs(
                os.environ.get("OUTLAST_BLOBS", "") if blobs is None else os.fspath(blobs)
            ),
            workdir=_absolute(workdir or os.environ.get("OUTLAST_WORKDIR") or _workdir(location)),
            sandbox=cast(Sandbox, sandbox),
            lease=_seconds("lease", lease, default=5, least=0.05),
            grace=_seconds("grace", grace, default=25, least=0),
            resources=ResourceLimits(
                memory=_size("OUTLAST_MEMORY", default="4G"),
                cpus=_count("OUTLAST_CPUS", default="2"),
                processes=_count("OUTLAST_PROCESSES", default="1024"),
            ),
            workdir_limit=_size("OUTLAST_WORKDIR_LIMIT", default="10G"),
            flags=_flags(location, place, usual),
        )


def _location(place: str) -> Path | DatabaseURL:
    # A connection string that was taken for a directory would show its password in errors.
    keyword = r"password|(^|\s)(host|hostaddr|port|dbname|user|service)"
    is_url = re.search(rf"://|^postgres(ql)?:|({keyword})\s*=", place, re.IGNORECASE)
    return DatabaseURL(place) if is_url else _absolute(place)


def _flags(location: Path | DatabaseURL, place: str, usual: str) -> str:
    if place == usual or location == _absolute(usual):
        return ""
    return f" --store {shlex.quote(place if isinstance(location, Path) else str(location))}"


def _workdir(location: Path | DatabaseURL) -> Path:
    if isinstance(location, Path):
        return location / "work"
    caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(caches, "outlast", f"{zlib.crc32(str(location).encode()):08x}")


def _blobs(place: str) -> str | None:
    if "://" not in place:
        return os.path.normpath(_absolute(place)) if place else None
    if not re.fullmatch(r"s3://[\w.-]+(/[\w.=+-]+)*/?", place):
        raise UsageError(
            "--blobs (OUTLAST_BLOBS) is a directory, or a URL such as s3://bucket/prefix. "
            "Put keys in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
        )
    return place.rstrip("/")


def _absolute(place: Place) -> Path:
    return Path(place).expanduser().absolute()


def _count(variable: str, default: str) -> int:
    text = os.environ.get(variable) or default
    if re.fullmatch(r"[1-9][0-9]{0,8}|none", text):
        return 0 if text == "none" else int(text)
    raise UsageError(f"{variable} is a whole number such as {default}, or none, not {text!r}.")


def _size(variable: str, default: str) -> int:
    text = os.environ.get(variable) or default
    if size := re.fullmatch(r"([1-9][0-9]{0,8})([MG])", text):
        return int(size[1]) << (20 if size[2] == "M" else 30)
    if text == "none":
        return 0
    raise UsageError(f"{variable} is a size such as 512M or 8G, or none, not {text!r}.")


def _seconds(name: str, given: float | None, default: float, least: float) -> float:
    variable = f"OUTLAST_{name.upper()}"
    text = os.environ.get(variable) or default if given is None else given
    try:
        if least <= float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise UsageError(f"--{name} ({variable}) is seconds, {least} or more, not {text!r}.")
