"""Reads what a run's descendants have done to the outside world, for a rewind or a fork.

A fork has two kinds of children. It *shares* those that its source had spawned by that checkpoint,
and has its own from then on.
"""

import threading
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from outlast.state import inheritance
from outlast.state.branches import Branch
from outlast.state.call import SPAWN, Call
from outlast.state.data import thaw
from outlast.state.entries import Continued, Inherited, Intent, Result, Rewound, Started
from outlast.state.history import History
from outlast.state.inheritance import Path
from outlast.state.ledger import NOT_IN_THE_WORLD
from outlast.store.rows import RunRow
from outlast.store.store import Store


class Descendant(NamedTuple):
    path: Path
    id: str
    history: History
    """Of all its generations."""

    def copies(self) -> Iterator[Inherited]:
        """The descendant's effects, and those kept for its children, as the run would keep them."""
        kept = (copy for copy in self.history.inherited.values() if copy.path)
        own = inheritance.copies_of(self.history.ledger.every.values(), self.id)
        return (inheritance.moved(copy, self.path + copy.path) for copy in (*kept, *own))

    def network_commands(self) -> list[str]:
        begun = (e for e in self.history.entries if isinstance(e, (Started, Intent)) and e.network)
        return [self.history.every_call[entry.call].preview for entry in begun]


class Spawn(NamedTuple):
    """A record of `spawn` in a run's journal."""

    parent: str
    name: str
    present: bool
    """The record is on the run's present branch."""
    forked_at: float | None
    """If the parent is a run that this one was forked from, when that was."""
    call: int


def spawns(id: str, history: History) -> Iterator[Spawn]:
    branch, parent, forked_at = Branch(history.entries), id, None
    for entry in reversed(history.entries):
        if isinstance(entry, Rewound) and entry.fork_of:
            parent, forked_at = entry.fork_of, entry.time
        elif isinstance(entry, Result) and entry.name == SPAWN:
            child = thaw(entry.value)
            if isinstance(child, str) and child.startswith(f"{parent}/"):
                name = child[len(parent) + 1 :]
                yield Spawn(parent, name, branch.has(entry), forked_at, entry.call)


def names_left_behind(id: str, history: History) -> set[str]:
    """The names of the children that the run has spawned only on branches that it has left."""
    found = [*spawns(id, history)]
    inherited = {path[0] for path, _ in history.inherited if path}
    return {*inherited, *(s.name for s in found)} - {s.name for s in found if s.present}


def _spawns_left_behind(id: str, history: History) -> dict[Spawn, Call]:
    names = names_left_behind(id, history)
    return {
        spawn: call
        for spawn in reversed([*spawns(id, history)])
        if spawn.name in names
        and (call := history.every_call[spawn.call]).epoch == history.epoch
        and not call.accepted
    }


class ChildrenLeftBehind:
    """The children that this generation spawned only on other branches, unless that is accepted."""

    def __init__(self, store: Store, run: RunRow, history: History) -> None:
        self._store, self._run, self._history = store, run, history
        self._lock = threading.Lock()
        self._with_effects: dict[str, list[Spawn]] = {}
        first = history.entries[0]
        self._reaches_back = isinstance(first, Continued) and (
            0 < history.epoch <= first.carried.spawned_until
        )
        """Some may have been spawned before the entry that the history was read from."""
        self._entries = [*history.entries] if self._reaches_back else []
        self.calls = {} if self._reaches_back else _spawns_left_behind(run.id, history)

    def may_exist(self) -> bool:
        return self._reaches_back or bool(self.calls)

    def replaced_by(self, name: str, task: str) -> list[Spawn]:
        """The children of a new child's task whose families have effects that stand.

        There are none if the new child is one of them. This reads the store once for each task.
        """
        with self._lock:
            if self._reaches_back:
                older = self._store.history(self._run, until=self._history.base - 1, base=1)
                self.calls = _spawns_left_behind(self._run.id, History([*older, *self._entries]))
                self._reaches_back, self._entries = False, []
            if any(spawn.name == name for spawn in self.calls):
                return []
            if task not in self._with_effects:
                self._with_effects[task] = [s for s in self.calls if self._has_effects(s, task)]
            return self._with_effects[task]

    def _has_effects(self, spawn: Spawn, task: str) -> bool:
        child = self._store.run(f"{spawn.parent}/{spawn.name}")
        if child and child.task != task:
            return False
        copies = copies_for_child(self._store, self._run, self._history, spawn.name)
        if descendants := [*own(self._store, self._run.id, [spawn.name])]:
            copies = [copy for descendant in descendants for copy in descendant.copies()]
        return any(copy.effect not in NOT_IN_THE_WORLD for copy in copies)


def shared(store: Store, id: str, history: History) -> Iterator[Descendant]:
    """The children that a fork shares on its present branch, and their descendants."""
    for spawn in dict.fromkeys(spawns(id, history)):
        if spawn.present and spawn.forked_at is not None:
            child = store.run(f"{spawn.parent}/{spawn.name}")
            if child and _existed_at(store, child, spawn.forked_at):
                yield from _with_descendants(store, child, (spawn.name,))


def uncopied(
    store: Store, history: History, names: Collection[str] | None = None
) -> Iterator[Descendant]:
    """For a fork that 0.1.0 made, its sources' children, or some of them, and their descendants."""
    for source, forked_at in history.uncopied_forks:
        for name, child in _children(store, source, names):
            if _existed_at(store, child, forked_at):
                yield from _with_descendants(store, child, (name,))


def uncopied_sources(store: Store, run: RunRow) -> set[str]:
    """The runs whose children hold a fork's only record of effects, because 0.1.0 made the fork.

    A fork that has ended needs them too, since it can be rewound or forked.
    """
    forks = History(store.history(run)).uncopied_forks
    return {source for source, _ in forks if store.families.children(source)}


def copies_for_child(store: Store, run: RunRow, history: History, name: str) -> list[Inherited]:
    """The entries that the journal of a run's new child starts with."""
    copies = store.inherited(run, inheritance.heir((name,)))
    for descendant in uncopied(store, history, [name]):
        copies += descendant.copies()
    return inheritance.for_child(copies)


def own(store: Store, id: str, names: Iterable[str] | None = None) -> Iterator[Descendant]:
    """The run's own children, or only those with these names, and their descendants."""
    for name, child in _children(store, id, names):
        yield from _with_descendants(store, child, (name,))


def _children(store: Store, id: str, names: Iterable[str] | None) -> Iterator[tuple[str, RunRow]]:
    ids = store.families.children(id) if names is None else [f"{id}/{n}" for n in sorted(names)]
    for child in map(store.run, ids):
        if child and child.parent == id:
            yield child.id[len(id) + 1 :], child


def _existed_at(store: Store, run: RunRow, time: float) -> bool:
    """An ID may have been removed since, and given to a run that has nothing to do with a fork."""
    return store.entries(run, 0, 1)[0].time <= time


def _with_descendants(store: Store, run: RunRow, path: Path) -> Iterator[Descendant]:
    yield Descendant(path, run.id, History(store.history(run, base=1)))
    for descendant in own(store, run.id):
        yield descendant._replace(path=path + descendant.path)
