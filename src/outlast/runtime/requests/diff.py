"""What changed in a run between two checkpoints."""

from typing import Any, Literal

from pydantic import BaseModel

from outlast.state.report import Report
from outlast.state.snapshot import Snapshot
from outlast.state.task_state import Effect, Output
from outlast.store.blobs import Blobs
from outlast.workspace import changes

_COMPARED = {"status", "notes", "values", "budget", "deadline", "result", "error"}


class FileChange(BaseModel, defer_build=True):
    path: str
    change: Literal["added", "modified", "deleted"]


class FieldChange(BaseModel, defer_build=True):
    before: Any
    after: Any


class Diff(BaseModel, defer_build=True):
    a: int
    b: int
    state: dict[str, FieldChange]
    outputs: list[Output]
    """The outputs at `b` that were not at `a`."""
    effects: list[Effect]
    """The effects that are new, or have a new status."""
    files: list[FileChange]


def compare(blobs: Blobs, a: Report, b: Report) -> Diff:
    before, after = a.task_state(outputs=False), b.task_state(outputs=False)
    old, new = before.model_dump(include=_COMPARED), after.model_dump(include=_COMPARED)
    calls = {call.number for call in a.history.calls.values() if call.result}
    effects = {(effect.key, effect.status) for effect in before.effects}
    return Diff(
        a=before.checkpoint,
        b=after.checkpoint,
        state={
            field: FieldChange(before=old[field], after=new[field])
            for field in new
            if old[field] != new[field]
        },
        outputs=list(b.outputs(besides=calls)),
        effects=[effect for effect in after.effects if (effect.key, effect.status) not in effects],
        files=file_changes(blobs, a.history.snapshot, b.history.snapshot),
    )


def file_changes(blobs: Blobs, a: Snapshot | None, b: Snapshot | None) -> list[FileChange]:
    return [FileChange(path=path, change=change) for path, change in changes(blobs, a, b)]
