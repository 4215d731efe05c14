"""Reads how a run ended, in a form that can be compared with another run's."""

import json
import stat
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from pydantic_core import to_jsonable_python

from outlast.drill.plan import RUN
from outlast.drill.service_files import written_by_services
from outlast.drill.trace import Mark
from outlast.runtime.requests.reports import history_at, report_on
from outlast.state.data import as_json, thaw
from outlast.state.entries import ErrorSummary, Failure, Result, ServiceChanged
from outlast.state.history import History
from outlast.state.questions import WARNING
from outlast.store.rows import RunRow
from outlast.store.store import Store
from outlast.workspace.changes import differences
from outlast.workspace.disk import display_path

Facts = dict[str, str]
"""A value flattened to paths and JSON, so that a field which always varies hides no other."""


@dataclass
class Outcome:
    """How one run of the task ended, and what its workers and its world saw."""

    status: str = "lost"
    reason: str | None = None
    why: str = "The store no longer has it."
    asked: bool = False
    """The run parked in doubt, or its task was told that a call may or may not have happened."""
    facts: Facts = field(default_factory=dict)
    """The result, the `values` and the files, of the run and of each descendant."""
    service_files: set[str] = field(default_factory=set)
    """The names of the facts about files that services write of their own accord."""
    restarted_a_service: bool = False
    world: list[Facts] = field(default_factory=list)
    rewordings: list[str] = field(default_factory=list)
    """Each run's latest warning that an answer went to other words than a person was asked."""
    marks: list[Mark] = field(default_factory=list)
    worker_problem: str | None = None
    """Why the last worker did not finish, if it hung or died."""
    seconds: float = 0.0

    def read(self, store: Store) -> None:
        """Fill in the status and the facts from the run's store."""
        for run in store.runs():
            report = report_on(store, run)
            history = report.history
            if run.id == RUN:
                self.status, self.reason = run.status, run.reason
                self.why = _with_type(history, report.why(history.status_entry))
            self.asked |= run.reason == "in_doubt" or _was_told_of_doubt(history)
            if warning := history.events.get(WARNING):
                self.rewordings.append(thaw(warning.value))
            prefix = "" if run.id == RUN else f"child {run.id.removeprefix(f'{RUN}/')}: "
            self.facts |= {prefix + name: fact for name, fact in _facts(store, run, history)}
            self.service_files |= {prefix + _file(path) for path in written_by_services(store, run)}
            self.restarted_a_service |= any(
                isinstance(entry, ServiceChanged) and entry.change == "restarted"
                for entry in history.entries
            )


def world_facts(items: Iterable[Any]) -> list[Facts]:
    return [
        dict(flatten("", to_jsonable_python(item, fallback=repr, bytes_mode="base64")))
        for item in items
    ]


def flatten(name: str, data: Any) -> Iterator[tuple[str, str]]:
    """Yield the path and the JSON of each leaf of the data."""
    if data and isinstance(data, dict):
        for key, item in data.items():
            yield from flatten(f"{name}.{key}" if name else key, item)
    elif data and isinstance(data, list):
        for index, item in enumerate(data):
            yield from flatten(f"{name}[{index}]", item)
    else:
        yield name, json.dumps(data, ensure_ascii=False)


def _facts(store: Store, run: RunRow, history: History) -> Iterator[tuple[str, str]]:
    if run.status == "done":
        yield from flatten("result", as_json(thaw(history.status_entry.value)))
    elif run.id != RUN:
        yield "status", run.status
    for name, event in history.events.items():
        if name != WARNING:
            yield from flatten(f"values.{name}", as_json(thaw(event.value)))
    first = history_at(store, run, 0).snapshot
    for path, _, entry in differences(store.blobs, first, history.snapshot):
        kind = "executable" if entry and entry.mode & stat.S_IXUSR else "file"
        content = (
            f"{kind} of {entry.size} bytes, {entry.content.hex()[:12]}" if entry else "deleted"
        )
        yield _file(path), content


def _file(path: bytes) -> str:
    return f"file {display_path(path)}"


def _with_type(history: History, why: str) -> str:
    return f"{history.error.type}: {why}" if history.error else why


def _was_told_of_doubt(history: History) -> bool:
    for entry in history.entries:
        match entry:
            case Failure(error=ErrorSummary(type="InDoubt")):
                return True
            case Result(type="ShellResult") if thaw(entry.value)["interrupted"]:
                return True
    return False
