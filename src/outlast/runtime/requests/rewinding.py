"""Takes a run back to a checkpoint, in place or as a new run."""

import secrets
from dataclasses import replace
from typing import Any

from pydantic import BaseModel

from outlast.runtime.requests import controls
from outlast.runtime.requests.diff import FileChange, file_changes
from outlast.runtime.requests.reports import history_at, load_older_entries
from outlast.state.entries import Rewound, call_id
from outlast.state.errors import UsageError
from outlast.state.history import History
from outlast.state.report import Report
from outlast.state.request import Request
from outlast.state.stored_entries import freeze_events
from outlast.state.task_state import Effect
from outlast.store.rows import RunRow
from outlast.store.store import Store


class Rewind(BaseModel, defer_build=True):
    """What a rewind changes, and what it cannot."""

    to: int
    files: list[FileChange]
    effects: list[Effect]
    """The effects that happened, or may have, after that checkpoint."""
    undo: list[str]
    """The calls among them whose `undo` hooks the next worker will run, in this order."""
    commands: list[str]
    """The network commands that ran after that checkpoint."""


def rewind_request(store: Store, run: RunRow, to: int, note: str | None, undo: bool) -> Request:
    """The request that rewinds a run to the checkpoint `to`, with what was true there."""
    then = history_at(store, run, to)
    arguments: dict[str, Any] = {
        "to": to,
        "seq": then.latest.seq,
        "note": note and str(note),
        "undo": undo,
    }
    if snapshot := then.snapshot:
        if not store.has_snapshot(run, snapshot.digest):
            raise UsageError(
                f"The files of run {run.id!r} at checkpoint {to} have been pruned by gc --keep. "
                "Choose a later checkpoint."
            )
        arguments["snapshot"] = list(snapshot)
    # A history loads only the latest event of each name, so those of that time travel with it.
    return Request("rewind", arguments, freeze_events(then.events.values()))


def preview(store: Store, run: RunRow, now: Report, request: Request) -> Rewind:
    """What a rewind would change, worked out without writing anything."""
    before = now.history
    load_older_entries(store, run, before, request.arguments["seq"])
    after = History([*before.entries, _rewound_entry(now, request)])
    rewound = replace(now, history=after, abandoned=False)
    return Rewind(
        to=request.arguments["to"],
        files=file_changes(store.blobs, before.snapshot, after.snapshot),
        effects=[rewound.effect(effect) for effect in after.ledger.left_behind()],
        undo=[call_id(effect.call.number) for effect in after.to_undo()],
        commands=after.left_commands,
    )


def fork(store: Store, run: RunRow, now: Report, request: Request, id: str) -> None:
    """Adds the run `id`: a copy of this run's journal, rewound as the request says."""
    load_older_entries(store, run, now.history, request.arguments["seq"])
    for effect in now.history.ledger.entries.values():
        to_be_sent = effect.call in now.history.open and effect.status != "done"
        if effect.status in ("started", "in_doubt", "undoing") or to_be_sent:
            raise UsageError(
                f"Run {now.id!r} cannot be forked while its effect {effect.call.name} "
                f"({call_id(effect.call.number)}) is unsettled, since both runs might then send "
                f"it. Wait for it, or resolve it. See: {now.command('show')}"
            )
    entry = _rewound_entry(now, request)
    entry.uid, entry.fork_of = secrets.token_hex(16), now.id
    task = History([*now.history.entries, entry]).created.name
    store.fork(run, id, task, entry).result()


def _rewound_entry(now: Report, request: Request) -> Rewound:
    [entry] = controls.answer(now, request)
    assert isinstance(entry, Rewound)
    entry.seq, entry.checkpoint = now.history.latest.seq + 1, now.history.checkpoint + 1
    return entry
