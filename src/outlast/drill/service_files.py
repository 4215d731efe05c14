"""Finds the files that a run's services write of their own accord.

What those hold depends on when each checkpoint came, and on how often the services were started.
"""

from collections.abc import Iterator

from outlast.state.entries import CallEntry, FilesSaved, Result, snapshot_of
from outlast.store.rows import RunRow
from outlast.store.store import Store
from outlast.workspace.changes import differences

START, OUTPUT, STOP = "service", "service.output", "service.stop"
"""The calls in which only services run."""


def written_by_services(store: Store, run: RunRow) -> Iterator[bytes]:
    """Yield each path that changed while no command or step of the task's had the files."""
    service_calls, before = set(), None
    for entry in store.entries(run, 0):
        if isinstance(entry, CallEntry) and entry.name in (START, OUTPUT, STOP):
            service_calls.add(entry.call)
        if entry.checkpoint is None or not (after := snapshot_of(entry)):
            continue
        is_service_call = isinstance(entry, Result) and entry.call in service_calls
        if is_service_call or isinstance(entry, FilesSaved):
            yield from (change.path for change in differences(store.blobs, before, after))
        before = after
