"""Takes a run back to a checkpoint, in place or as a new run."""

import secrets
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain
from typing import Any

from pydantic import BaseModel

from outlast.runtime.requests import controls, descendants
from outlast.runtime.requests.descendants import Descendant
from outlast.runtime.requests.diff import FileChange, file_changes
from outlast.runtime.requests.reports import history_at, load_older_entries
from outlast.state import inheritance
from outlast.state.data import as_json, thaw
from outlast.state.entries import Inherited, Rewound, call_id
from outlast.state.errors import UsageError
from outlast.state.history import History
from outlast.state.inheritance import Path
from outlast.state.ledger import NOT_IN_THE_WORLD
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
    """The effects that happened, or may have, after that checkpoint: the run's own, in every
    generation, and then all those of the descendants that it spawned after it."""
    undo: list[str]
    """The run's own calls among them whose `undo` hooks the next worker will run, in this order."""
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
    """What a rewind or a fork would change, worked out without writing anything."""
    before = now.history
    load_older_entries(store, run, before, request.arguments["seq"])
    after = History([*before.entries, _rewound_entry(now, request)])
    rewound = replace(now, history=after, abandoned=False)
    effects = [rewound.effect(effect) for effect in after.ledger.all_left_behind()]
    effects_below, commands_below = _left_behind_by_descendants(store, now, after)
    return Rewind(
        to=request.arguments["to"],
        files=file_changes(store.blobs, before.snapshot, after.snapshot),
        effects=effects + effects_below,
        undo=[call_id(effect.call.number) for effect in after.to_undo()],
        commands=after.left_commands + commands_below,
    )


def _left_behind_by_descendants(
    store: Store, now: Report, after: History
) -> tuple[list[Effect], list[str]]:
    """The effects and the network commands of the children whose spawns a rewind leaves behind."""
    names = descendants.names_left_behind(now.id, after)
    copies, commands = dict(after.inherited), []
    shared = (one for one in descendants.shared(store, now.id, now.history) if one.path[0] in names)
    uncopied = descendants.uncopied(store, now.history, names)
    for descendant in _once_each(uncopied, shared, descendants.own(store, now.id, names)):
        copies |= inheritance.latest(descendant.copies())
        commands += descendant.network_commands()
    left = (copy for copy in copies.values() if copy.path and copy.path[0] in names)
    return [_effect(copy) for copy in left if copy.effect not in NOT_IN_THE_WORLD], commands


def _effect(copy: Inherited) -> Effect:
    return Effect(
        call=call_id(copy.of),
        name=copy.effect_name,
        key=copy.key,
        arguments=as_json(thaw(copy.arguments)),
        status=copy.effect,
        child=copy.made_by,
    )


def copies_from_shared_children(store: Store, now: Report, rewound: Rewound) -> list[Inherited]:
    """The entries that go before a fork's own rewind, after which it may spawn those again."""
    copies: dict[tuple[Path, str], Inherited] = {}
    left: set[str] | None = None
    for descendant in descendants.shared(store, now.id, now.history):
        if left is None:
            left = descendants.names_left_behind(now.id, History([*now.history.entries, rewound]))
        if descendant.path[0] in left:
            _refuse_if_unsettled(now, "rewound that far", descendant.id, descendant.history)
        copies |= inheritance.latest(descendant.copies())
    return [copy for copy in copies.values() if inheritance.is_news(copy, now.history.inherited)]


def fork(store: Store, run: RunRow, now: Report, request: Request, id: str) -> None:
    """Adds the run `id`: a rewound copy of this run's journal and its descendants' ledgers."""
    history = now.history
    load_older_entries(store, run, history, request.arguments["seq"])
    _refuse_if_unsettled(now, "forked", now.id, history)
    copies: dict[tuple[Path, str], Inherited] = {}
    for descendant in _once_each(
        descendants.uncopied(store, history),
        descendants.shared(store, now.id, history),
        descendants.own(store, now.id),
    ):
        _refuse_if_unsettled(now, "forked", descendant.id, descendant.history)
        copies |= inheritance.latest(descendant.copies())
    news = [copy for copy in copies.values() if inheritance.is_news(copy, history.inherited)]
    entry = _rewound_entry(now, request)
    entry.uid, entry.fork_of, entry.has_copies = secrets.token_hex(16), now.id, True
    task = History([*history.entries, entry]).created.name
    store.fork(run, id, task, news, entry).result()


def _once_each(*groups: Iterable[Descendant]) -> Iterator[Descendant]:
    seen: set[str] = set()
    for descendant in chain(*groups):
        if descendant.id not in seen:
            seen.add(descendant.id)
            yield descendant


def _refuse_if_unsettled(now: Report, action: str, id: str, history: History) -> None:
    """Refuses to copy the ledger of the run `id` while that run may still send an effect in it."""
    has_ended = history.status in ("done", "cancelled")
    for effect in history.ledger.entries.values():
        to_be_sent = effect.call in history.open and effect.status != "done" and not has_ended
        if effect.status in ("started", "in_doubt", "undoing") or to_be_sent:
            named = f"effect {effect.call.name} ({call_id(effect.call.number)})"
            named = f"its {named}" if id == now.id else f"the {named} of its descendant {id!r}"
            raise UsageError(
                f"Run {now.id!r} cannot be {action} while {named} is unsettled, since two runs "
                "might then send it. Wait for it, or resolve it. "
                f"See: {replace(now, id=id).command('show')}"
            )


def _rewound_entry(now: Report, request: Request) -> Rewound:
    [entry] = controls.answer(now, request)
    assert isinstance(entry, Rewound)
    entry.seq, entry.checkpoint = now.history.latest.seq + 1, now.history.checkpoint + 1
    return entry
