"""Hands effects on to the generation or the child that may ask for them again.

A history is read from its latest `continue_with`, and a fork must outlive the runs that it came
from. So an effect that is left behind in a later generation, or in another run's child, is copied
once into an `Inherited` entry. The entry's `name` lets its heir find it through an index.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from outlast.state.entries import Inherited, Resolved
from outlast.state.ledger import NOT_IN_THE_WORLD, LedgerEntry

Path = tuple[str, ...]
"""The names that lead from a run to a descendant. A child's name is its ID after `parent/`."""

Copies = Mapping[tuple[Path, str], Inherited]
"""The latest copy of each effect, by its path and its key."""


def heir(path: Path = (), epoch: int = 0) -> str:
    """The `name` of the entries for a child and its descendants, or for one of the run's own
    generations.
    """
    return f"/{path[0]}" if path else str(epoch)


def latest(entries: Iterable[Inherited]) -> dict[tuple[Path, str], Inherited]:
    return {(entry.path, entry.key): entry for entry in entries}


def copies_of(effects: Iterable[LedgerEntry], made_by: str | None = None) -> Iterator[Inherited]:
    """Copies effects, oldest first, but each after the effect whose body made it."""
    oldest_first = sorted(effects, key=lambda effect: effect.intent.seq)
    chains = ([*reversed([*effect.enclosing()]), effect] for effect in oldest_first)
    for effect in dict.fromkeys(link for chain in chains for link in chain):
        if effect.call.role != "undo":
            yield _copy(effect, made_by)


def _copy(effect: LedgerEntry, made_by: str | None) -> Inherited:
    call, intent, result = effect.call, effect.intent, effect.result
    assert intent.digest
    return Inherited(
        name=heir(epoch=call.epoch),
        value=result.value if result else None,
        epoch=call.epoch,
        key=effect.key,
        effect=effect.status,
        effect_name=call.name,
        preview=call.preview,
        arguments=intent.value,
        digest=intent.digest,
        undo=intent.undo,
        within=effect.within.key if effect.within else None,
        type=None if result is None or isinstance(result, Resolved) else result.type,
        by_person=isinstance(result, Resolved),
        made_by=made_by,
        of=call.number,
    )


def moved(copy: Inherited, path: Path) -> Inherited:
    """The same copy, for the journal of an ancestor or a descendant."""
    return replace(copy, path=path, name=heir(path, copy.epoch))


def is_news(copy: Inherited, known: Copies) -> bool:
    """Whether a journal that has the copies `known` needs this one too."""
    if old := known.get((copy.path, copy.key)):
        return (old.effect, old.value, old.within) != (copy.effect, copy.value, copy.within)
    return copy.effect not in NOT_IN_THE_WORLD


def for_later_generations(
    effects: Iterable[LedgerEntry], epoch: int, known: Copies
) -> list[Inherited]:
    """The copies that a run must write before it leaves the generation `epoch`."""

    def is_needed(copy: Inherited) -> bool:
        # Later entries name a call, which must be the same one wherever a history is read from.
        old = known.get(((), copy.key))
        return is_news(copy, known) or (old is not None and old.seq != copy.of)

    later = (effect for effect in effects if effect.call.epoch > epoch)
    return [copy for copy in copies_of(later) if copy.epoch > epoch and is_needed(copy)]


def for_child(entries: Iterable[Inherited]) -> list[Inherited]:
    """The entries that a child's journal starts with, from those that its parent has for it."""
    return [moved(copy, copy.path[1:]) for copy in latest(entries).values()]
