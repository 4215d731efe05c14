"""Finds faults in the tables that have no checksums.

Each row there must be readable, and must agree with whatever it was copied from.
"""

import json
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from pydantic import TypeAdapter

from outlast.state.data import unpack
from outlast.state.entries import FirstEntry
from outlast.state.labels import as_pairs
from outlast.state.run_events import RunEvent
from outlast.store.database import Database
from outlast.store.declarations import DeclaredSet, digest_of_text
from outlast.store.rows import RunRow
from outlast.store.schedules import Progress
from outlast.store.vectors import space_id

_RESTORE = "Restore the store from a backup."


class Fault(NamedTuple):
    message: str
    run: str | None = None


def faults_of_run(database: Database, run: RunRow, first: FirstEntry) -> Iterator[Fault]:
    """Compares what a run is listed and claimed by with the first entry of its history."""
    labels = first.labels or {}
    indexed = {label for (label,) in database.read("labels_of_run", run=run.key)}
    agrees = {
        "labels": _read(json.loads, run.labels or "{}") == labels
        and indexed == {*as_pairs(labels)},
        "priority": run.priority == first.priority,
        "isolation": run.isolation == first.sandbox.isolation,
    }
    for what in (what for what, is_same in agrees.items() if not is_same):
        advice = "Export the run, `rm` it and import it again."
        yield Fault(f"Its row and its journal differ in its {what}. {advice}", run.id)


def faults_of_store(database: Database) -> Iterator[Fault]:
    for (table,) in database.read("tables_with_rows_of_no_run"):
        yield Fault(f"The table {table} has rows of a run that is missing. Run: outlast gc")
    for find in _limits, _declarations, _schedules, _events, _images, _vector_spaces:
        yield from find(database)


def _limits(database: Database) -> Iterator[Fault]:
    for run, limit in database.read("stray_places"):
        yield Fault(f"It has a stray place under the limit {limit!r}. `rm` frees that.", run)
    for (run,) in database.read("runs_in_no_line"):
        yield Fault("It is queued, but no worker would find it. Pause it, then resume it.", run)


def _declarations(database: Database) -> Iterator[Fault]:
    rows = database.read("sets_and_declarations")
    sets = [(digest, text, governs) for kind, digest, text, governs in rows if kind is None]
    if any(digest_of_text(text) != digest for digest, text, _ in sets):
        yield Fault(f"A set of declarations is damaged. {_RESTORE}")
        return
    governing = (DeclaredSet.parse(text) for _, text, governs in sets if governs)
    declared = {(one.kind, one.name, one.text) for each in governing for one in each.declarations}
    in_force = {(kind, name, data) for kind, name, data, _ in rows if kind is not None}
    # Where two apps declare one name, either may be in force.
    missing = {row[:2] for row in declared} - {row[:2] for row in in_force}
    for kind, name in sorted(missing | {row[:2] for row in in_force - declared}):
        yield Fault(f"The declaration {name!r} ({kind}) is not as it was made. Restart a worker.")


def _schedules(database: Database) -> Iterator[Fault]:
    validate = TypeAdapter(Progress).validate_python
    for id, text in database.read("progress_of_schedules"):
        if _read(lambda text: validate(Progress(**json.loads(text))), text) is None:
            yield Fault(f"The progress of the schedule {id!r} is damaged. {_RESTORE}")


def _events(database: Database) -> Iterator[Fault]:
    after = 0
    while rows := database.read("page_of_events", after=after):
        after = rows[-1][0]
        for _, handler, text in rows:
            if _read(lambda text: RunEvent(**json.loads(text)), text) is None:
                yield Fault(f"An event for the handler {handler!r} is damaged. {_RESTORE}")


def _images(database: Database) -> Iterator[Fault]:
    if not all(isinstance(_read(unpack, env), Mapping) for (env,) in database.read("images")):
        yield Fault(f"The variables of an unpacked image are damaged. {_RESTORE}")


def _vector_spaces(database: Database) -> Iterator[Fault]:
    for id, namespace, model, sample in database.read("all_vector_spaces"):
        if id != space_id(namespace, model, sample):
            yield Fault(f"The record of a model in memory({namespace!r}) is damaged. {_RESTORE}")


def _read(decode: Callable[[Any], Any], stored: str | bytes) -> Any:
    """The decoded value, or None if it is malformed."""
    try:
        return decode(stored)
    except (ValueError, TypeError):
        return None
