"""Watches a drilled worker's use of files: inside the workspace, and outside it."""

import os
import sys
import tempfile
import threading
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

from outlast.drill.trace import Trace
from outlast.runtime.context import current_frame
from outlast.runtime.invocation import Invocation

WATCHER = "outlast-drill-watcher"

_TARGET = {"os.rename": 1, "os.link": 1, "os.symlink": 1} | dict.fromkeys(
    ("open", "os.remove", "os.mkdir", "os.rmdir", "os.truncate", "os.chmod"), 0
)
"""The audit events that touch a file, and which of their arguments names it."""


class FileWatch:
    """An audit hook cannot be removed, so this is only for a process that the drill has made."""

    def __init__(
        self,
        trace: Trace,
        identify: Callable[[Invocation], str],
        not_state: Collection[str],
        lost: Collection[str],
    ) -> None:
        """`lost` are the files that an earlier worker's steps wrote, on another machine."""
        self._trace, self._identify, self._lost = trace, identify, set(lost)
        self._not_state = ("/dev/", "/proc/", *not_state)
        self._on_change: Callable[[], None] | None = None
        self._workspace = ""
        sys.addaudithook(self._audit)

    def on_first_change(
        self, workspace: Path, act: Callable[[], None], ended: threading.Event
    ) -> None:
        self._workspace, self._on_change = f"{workspace}/", act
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
            self._after_this_system_call(self._on_change)
        elif path in self._lost:
            self._use_lost(path, flags)
        if writes and event in ("open", "os.rename") and self._may_be_state(path):
            calls = list(frame.outwards())
            if calls and not any(call.definition.effect for call in calls):
                self._trace.add(
                    "wrote", self._identify(calls[0]), calls[0].definition.name, "", path
                )

    def _may_be_state(self, path: str) -> bool:
        return "__pycache__" not in path and not path.startswith(self._not_state)

    def _use_lost(self, path: str, flags: int) -> None:
        if flags & os.O_TRUNC:
            self._lost.discard(path)
        elif flags & os.O_ACCMODE != os.O_WRONLY:
            self._lost.discard(path)
            self._trace.add("read lost", detail=path)

    def _after_this_system_call(self, act: Callable[[], None]) -> None:
        """An audit event comes before its change, and the next return from C just after."""
        self._on_change = None

        def profile(frame: Any, event: str, _function: Any) -> None:
            if event == "c_return" and frame.f_globals is not globals():
                sys.setprofile(None)
                act()

        sys.setprofile(profile)


def _fingerprint(top: Path) -> list[tuple[str, int, int]]:
    found = []
    for directory, directories, files in os.walk(top):
        for name in (*directories, *files):
            try:
                status = os.lstat(path := os.path.join(directory, name))
            except OSError:
                continue
            found.append((path, status.st_ctime_ns, status.st_size))
    return found


def places_named_in(values: Collection[str]) -> list[str]:
    """The directories that a world's variables point to. What is there is the outside world."""
    paths = [Path(value) for value in values if value.startswith("/")]
    directories = [path if path.is_dir() else path.parent for path in paths]
    shared = (Path(tempfile.gettempdir()), Path("/"))
    return [f"{d}/" for d in directories if d not in shared] + [
        str(p) for p in paths if p not in shared
    ]
