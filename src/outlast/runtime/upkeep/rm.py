"""`rm`, and the working copies that no run will come back to."""

import re
import shlex
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial

from outlast._text import brief
from outlast.runtime.requests.descendants import uncopied_sources
from outlast.runtime.requests.reports import no_such_run
from outlast.runtime.settings import Settings
from outlast.runtime.upkeep.progress import ProgressMeter
from outlast.state.errors import StoreDamaged, UsageError
from outlast.state.history import History
from outlast.store.rows import RunRow
from outlast.store.store import Store
from outlast.store.upkeep import Upkeep
from outlast.workspace.disk import as_workspace_error
from outlast.workspace.slots import delete_free_slots

UID = re.compile(r"[0-9a-f]{32}")


def remove(store: Store, settings: Settings, id: str, meter: ProgressMeter) -> list[str]:
    """Deletes a run and its descendants, and gives their IDs."""
    with meter.upkeep(store, drops=True) as upkeep:
        family = upkeep.family(id)
        _refuse_if_a_fork_needs(upkeep, settings, family)
        uids = _uids(store, family)
        family = upkeep.drop_family(id, partial(_refuse_if_running, store, settings, id))
    _drop_copies(settings, uids)
    return [run.id for run in family]


def remove_thread(store: Store, name: str, meter: ProgressMeter) -> None:
    with meter.upkeep(store, drops=True):
        _require_among("thread", name, store.threads.names())
        store.threads.delete(name)


def remove_memory(store: Store, namespace: str, meter: ProgressMeter) -> None:
    with meter.upkeep(store, drops=True):
        _require_among("namespace", namespace, store.facts.namespaces())
        store.facts.delete_namespace(namespace)


def _require_among(what: str, name: str, names: list[str]) -> None:
    if name not in names:
        others = brief(", ".join(map(repr, names)), 1000) or "none"
        raise UsageError(f"There is no {what} {name!r}. The store has {others}.")


def drop_unused_copies(store: Store, settings: Settings) -> None:
    # Listed before the runs are, so that a new run's copy is not taken for an old one's.
    if uids := {path.name for path in settings.workdir.glob("*")}:
        unfinished = (run for run in store.runs() if run.status not in ("done", "cancelled"))
        _drop_copies(settings, uids - _uids(store, unfinished))


def _refuse_if_running(store: Store, settings: Settings, id: str, family: list[RunRow]) -> None:
    if not family:
        raise no_such_run(id, settings)
    for run in family:
        # A worker may keep a waiting run in memory, but has no call of it in flight.
        if run.status != "waiting" and not store.is_claimable(run):
            raise UsageError(
                f"A worker is running {run.id!r}, so nothing was removed. Stop it first, then "
                f"repeat the command: outlast pause {shlex.quote(run.id)}{settings.flags}"
            )


def _refuse_if_a_fork_needs(upkeep: Upkeep, settings: Settings, family: list[RunRow]) -> None:
    store = upkeep.store
    # A fork reads its source's descendants at every depth.
    sources = {run.parent for run in (*family, *_ancestors(store, family)) if run.parent}
    if not sources:
        return
    keys = upkeep.possible_forks(sources) - {run.key for run in family}
    for fork in store.runs() if keys else ():
        if fork.key in keys and (needed := _needed_by(store, fork) & sources):
            raise UsageError(
                f"Release 0.1.0 made the fork {fork.id!r}, which could repeat the effects of the "
                f"descendants of {min(needed)!r} without them, so nothing was removed. Remove the "
                f"fork first: outlast rm {shlex.quote(fork.id)}{settings.flags}"
            )


def _ancestors(store: Store, family: list[RunRow]) -> Iterator[RunRow]:
    run = family[0] if family else None
    while run and run.parent and (run := store.run(run.parent)):
        yield run


def _needed_by(store: Store, fork: RunRow) -> set[str]:
    try:
        return uncopied_sources(store, fork)
    except StoreDamaged:  # No worker can read this fork either, so it will send nothing.
        return set()


def _uids(store: Store, runs: Iterable[RunRow]) -> set[str]:
    uids = set()
    for run in runs:
        with suppress(StoreDamaged):  # Removing a damaged run is how to be rid of it.
            uids.add(History(store.history(run)).uid)
    return uids


def _drop_copies(settings: Settings, uids: Iterable[str]) -> None:
    with as_workspace_error(f"delete working copies in {settings.workdir}"):
        for uid in filter(UID.fullmatch, uids):
            if (path := settings.workdir / uid).is_dir() and not path.is_symlink():
                delete_free_slots(path)
