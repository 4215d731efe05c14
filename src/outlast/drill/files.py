"""Watches a drilled worker's use of files: inside the workspace, and outside it."""

import os
import sys
import tempfile
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from outlast.drill.trace import Trace
from outlast.runtime.calls.current import current_frame
from outlast.runtime.execution.execution import Caller

WATCHER = "outlast-drill-watcher"

_TARGET = {"os.rename": 1, "os.link": 1, "os.symlink": 1} | dict.fromkeys(
    ("open", "os.remove", "os.mkdir", "os.rmdir", "os.truncate", "os.chmod"), 0
)
"""The audit events that touch a file, and which of their arguments names it."""


class FileWatch:
    """Traces the files that steps write outside the workspace, and catches a first change in it.

    An audit hook cannot be removed, so use this only in a process that the drill has forked.
    """

    def __init__(
        self,
        trace: Trace,
        identify: Callable[[Caller], str],
        not_state: Collection[str],
        worlds: Collection[str],
        lost: Collection[str],
    ) -> None:
        """`not_state`, `worlds` and `lost` are as in a worker's `Orders`."""
        self._trace, self._identify, self._lost = trace, identify, set(lost)
        self._not_state = ("/dev/", "/proc/", *not_state)
        self._worlds = tuple(worlds)
        self._touched: dict[str, object] = {}
        self._ended = threading.Event()
        self._on_change: Callable[[], None] | None = None
        self._workspace = ""
        sys.addaudithook(self._audit)

    def on_first_change(
        self, workspace: Path, act: Callable[[], None], ended: threading.Event
    ) -> None:
        """Call `act` as soon as the workspace has changed, unless `ended` is set first."""
        self._workspace, self._on_change, self._ended = f"{workspace}/", act, ended
        before = _fingerprint(workspace)

        def poll() -> None:  # For what a command does, which no audit hook sees.
            while not ended.wait(0.002):
                if _fingerprint(workspace) != before and not ended.is_set():
                    act()
                    return

        threading.Thread(target=poll, name=WATCHER, daemon=True).start()

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event not in _TARGET or not (frame := current_frame()):
            return
        target = arguments[_TARGET[event]]
        if not isinstance(target, str | bytes | os.PathLike):
            return
        path = os.path.abspath(os.fsdecode(target))
        flags = arguments[2] if event == "open" else os.O_WRONLY | os.O_TRUNC
        writes = flags & os.O_ACCMODE != os.O_RDONLY
        if writes and self._on_change and path.startswith(self._workspace) and frame.has_files():
            self._once_changed(path, self._on_change)
        elif path in self._lost:
            self._use_lost(path, flags)
        if writes and event in ("open", "os.rename") and self._may_be_state(path):
            calls = list(frame.outwards())
            if calls and not any(call.definition.effect for call in calls):
                self._trace.add(
                    "wrote", self._identify(calls[0]), calls[0].definition.name, "", path
                )

    def _may_be_state(self, path: str) -> bool:
        if path.startswith(self._worlds) and os.path.lexists(path):
            return False  # The world made it, or the call that did has been noted.
        return "__pycache__" not in path and not path.startswith(self._not_state)

    def _use_lost(self, path: str, flags: int) -> None:
        if flags & os.O_TRUNC:
            self._lost.discard(path)
        elif flags & os.O_ACCMODE != os.O_WRONLY:
            self._lost.discard(path)
            self._trace.add("read lost", detail=path)

    def _once_changed(self, path: str, act: Callable[[], None]) -> None:
        """Call `act` at the first function call or return after the file has changed.

        An audit event comes before its change, and long before if it only opens the file.
        """
        self._touched.setdefault(path, _status(path))

        def profile(frame: Any, _event: str, _function: Any) -> None:
            touched = list(self._touched.items())
            if self._ended.is_set() or any(_status(name) != was for name, was in touched):
                self._on_change = None
                sys.setprofile(None)
                # Outlast's own code may hold a lock, so there it is left to the watcher.
                ours = frame.f_globals.get("__name__", "").startswith("outlast.runtime")
                if not (ours or self._ended.is_set()):
                    act()

        sys.setprofile(profile)


def _status(path: str) -> tuple[int, int] | None:
    try:
        status = os.lstat(path)
    except OSError:
        return None
    return status.st_ctime_ns, status.st_size


def _fingerprint(top: Path) -> dict[str, object]:
    paths = (os.path.join(at, name) for at, dirs, files in os.walk(top) for name in (*dirs, *files))
    return {path: _status(path) for path in paths}


@contextmanager
def files_opened() -> Iterator[set[str]]:
    """Collects the files and directories that this process reads inside the block."""
    paths: set[str] = set()
    listening = True

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        reads = listening and event in ("open", "os.listdir", "os.scandir")
        if reads and isinstance(arguments[0], str | bytes | os.PathLike):
            paths.add(os.path.abspath(os.fsdecode(arguments[0])))

    sys.addaudithook(audit)
    try:
        yield paths
    finally:
        listening = False


def places_named_in(values: Collection[str]) -> list[str]:
    """Return the files and directories that a world's environment variables name."""
    paths = [Path(value) for value in values if value.startswith("/")]
    directories = [path if path.is_dir() else path.parent for path in paths]
    shared = (Path(tempfile.gettempdir()), Path("/"))
    return [f"{d}/" for d in directories if d not in shared] + [
        str(p) for p in paths if p not in shared
    ]
