"""What a run has done to the outside world."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from outlast.state.call import Call
from outlast.state.entries import CallEntry, EffectStatus, Inherited, Intent, Resolved, Result

NOT_IN_THE_WORLD = ("not_done", "undone")


@dataclass(slots=True, eq=False)
class LedgerEntry:
    """A change to the outside world. Its key stays the same, whichever call tries to make it."""

    key: str
    intent: Intent
    """The first intent, which has the arguments."""
    call: Call
    status: EffectStatus = "started"
    result: Result | Resolved | None = None
    within: "LedgerEntry | None" = None
    """The effect whose body made this one."""
    off_branch: bool = False
    """The effect last acted on a branch that the run has left."""

    @property
    def settled(self) -> bool:
        """Whether it is known if the effect stands."""
        return self.status in ("done", "not_done", "undone")

    @property
    def held(self) -> bool:
        """Whether the effect belongs to a call that succeeded, or still may."""
        call = self.call
        failed = call.failed or any(outer.failed for outer in call.ancestors())
        return self.covered or not (call.left_behind or failed)

    @property
    def covered(self) -> bool:
        """Whether the effect is part of another, whose result the run is using."""
        outer = self.within
        if outer is None or not self.status == outer.status == "done":
            return False
        return outer.covered or (outer.held and not outer.off_branch)

    def enclosing(self) -> Iterator["LedgerEntry"]:
        """The effects whose bodies made this one, innermost first."""
        outer = self.within
        while outer:
            yield outer
            outer = outer.within


class Ledger:
    """A run's effects by key, on every branch. An effect answers only calls of its generation."""

    def __init__(self) -> None:
        self.epoch = 0
        """The run's present generation."""
        self.every: dict[str, LedgerEntry] = {}
        """The effects of all the generations that were read."""
        self.entries: dict[str, LedgerEntry] = {}
        """Those of the present generation. From a rewind until the next `continue_with`, also
        those that are left behind in others."""
        self._later: dict[int, dict[str, LedgerEntry]] = defaultdict(dict)
        """By generation, the effects that `continue_with` has put aside until the run is there."""
        self._off_branch: dict[str, LedgerEntry] = {}
        self._started: set[LedgerEntry] = set()
        self._released: dict[tuple[str, bytes | None], set[LedgerEntry]] = defaultdict(set)

    def apply(self, key: str, entry: CallEntry, call: Call, *, present: bool) -> None:
        """Folds in an entry about an effect. Entries on a branch that was left count too."""
        effect = self.every.get(key)
        if effect is None:
            if not isinstance(entry, Intent) or entry.digest is None:
                return  # It is of a generation that was not read.
            effect = self.every[key] = self.entries[key] = LedgerEntry(key, entry, call)
            self._assign(effect, call)
        elif effect.call is not call and (present or (call.left_behind and not effect.held)):
            if effect.call.key in (key, None):  # Unless that call has taken over another since.
                effect.call.key, effect.call.superseded = None, present
            self._assign(effect, call)
        if entry.effect:
            self._set_status(effect, entry.effect, entry)
        # After a rewind, it may be back with an open call, though another has sent it since.
        is_news = effect.call is call or (entry.effect and not present)
        if is_news and not isinstance(entry, Resolved):
            effect.off_branch = not present
        if effect.off_branch:
            self._off_branch[key] = effect
            if entry.effect:  # It may have acted after the present branch left its generation.
                self.entries[key] = effect
            self.release(effect.call)

    def inherit(self, copy: Inherited, call: Call) -> None:
        """Folds in the copy of an effect, as if `call` had made it on a branch that was left."""
        # Whoever had started it is not this run's worker.
        status = "in_doubt" if copy.effect == "started" else copy.effect
        intent = Intent(seq=copy.seq, value=copy.arguments, digest=copy.digest, undo=copy.undo)
        self.apply(copy.key, intent, call, present=False)
        effect = self.every[copy.key]
        effect.status = status
        if effect.call is call:
            effect.within = self.every.get(copy.within or "")
        if copy.value and not (effect.result and effect.result.value == copy.value):
            effect.result = (
                Resolved(seq=copy.seq, value=copy.value, verdict="done")
                if copy.by_person
                else Result(seq=copy.seq, value=copy.value, type=copy.type)
            )

    def begin_generation(self, epoch: int) -> None:
        """Retires the effects of earlier generations, and puts those of later ones aside."""
        for key, effect in self.entries.items():
            if effect.call.epoch >= epoch:
                self._later[effect.call.epoch][key] = effect
        self.epoch, self.entries = epoch, self._later.pop(epoch, {})

    def note_rewind(self) -> None:
        """Brings back what was put aside, so that a person can see, settle and undo it."""
        while self._later:
            self.entries |= self._later.popitem()[1]

    def _assign(self, effect: LedgerEntry, call: Call) -> None:
        """Makes this call the one that the effect belongs to."""
        effect.call, call.key = call, effect.key
        effect.within = next(filter(None, map(self._of_any_generation, call.ancestors())), None)

    def _set_status(self, effect: LedgerEntry, status: EffectStatus, entry: CallEntry) -> None:
        effect.status = status
        if status == "started":
            self._started.add(effect)
        else:
            self._started.discard(effect)
        if status == "done" and isinstance(entry, (Result, Resolved)):
            effect.result = entry
        if original := self.every.get(effect.intent.undoes or ""):
            self._follow_undo(original, status)

    def _follow_undo(self, original: LedgerEntry, hook: EffectStatus) -> None:
        """Applies the status of an `undo` hook to the effect that it takes back.

        The effects inside that one go with it, and those around it are then in doubt.
        """
        status: EffectStatus = "undone" if hook == "done" else "undoing"
        original.status = "done" if hook == "not_done" else status
        for effect in self._off_branch.values():
            if original in effect.enclosing() and effect.status in ("done", "undoing"):
                effect.status = original.status
        for outer in original.enclosing() if hook != "not_done" else ():
            if outer.status == "done":
                outer.status = "in_doubt"

    def left_behind(self) -> list[LedgerEntry]:
        """Of `all_left_behind`, the effects that the present generation could repeat."""
        return [effect for effect in self.all_left_behind() if effect.call.epoch == self.epoch]

    def all_left_behind(self) -> list[LedgerEntry]:
        """The effects that happened, or may have, on branches that the run has left."""
        return [
            effect
            for key, effect in self._off_branch.items()
            if effect.off_branch
            and key in self.entries
            and not (effect.covered or effect.call.accepted or effect.call.role == "undo")
            and effect.status not in NOT_IN_THE_WORLD
        ]

    def to_undo(self) -> list[LedgerEntry]:
        """The outermost effects left behind that have an `undo` hook, newest first."""
        hooked = [
            effect
            for effect in self.all_left_behind()
            if effect.intent.undo is not None and effect.status in ("done", "undoing")
        ]
        is_hooked = set(hooked).__contains__
        outermost = [effect for effect in hooked if not any(map(is_hooked, effect.enclosing()))]
        return sorted(outermost, key=lambda effect: -(effect.result or effect.intent).seq)

    def relied_on_but_undone(self) -> Iterator[tuple[Call, Result]]:
        """The calls on the present branch that have the result of an effect that was undone."""
        for effect in self.every.values():
            call = effect.call
            if call.result and call.key == effect.key and effect.status in ("undoing", "undone"):
                yield call, call.result

    def of(self, call: Call | None) -> LedgerEntry | None:
        """The effect that a call has made or taken over, if it is among `entries`."""
        return self.entries.get(call.key) if call and call.key else None

    def _of_any_generation(self, call: Call) -> LedgerEntry | None:
        return self.every.get(call.key) if call.key else None

    def release(self, failed: Call) -> None:
        """Lets later equal calls take over the effects of a call that failed or was left behind."""
        for call in failed.family():
            if effect := self._of_any_generation(call):
                self._released[call.name, effect.intent.digest].add(effect)

    def free(self, name: str, digest: bytes) -> LedgerEntry | None:
        """The entry that a new effect with this name and these arguments takes over.

        It is the oldest that may have happened. Taking one that did not would send that one again.
        """
        equal = self._released.get((name, digest), ())
        # A hook is for one effect, whichever generation the run is in when it calls that hook.
        ours = (e for e in equal if e.call.epoch == self.epoch or e.call.role == "undo")
        free = [e for e in ours if e.key in self.entries and not e.held and e.status != "undone"]
        return min(free, key=lambda e: (e.status == "not_done", e.intent.seq), default=None)

    def sent_elsewhere(self, name: str, digest: bytes) -> LedgerEntry | None:
        """The oldest such effect that a rewind has left behind, and that no call has taken over."""
        equal = (e for e in self.left_behind() if (e.call.name, e.intent.digest) == (name, digest))
        return min((e for e in equal if not e.held), key=lambda e: e.intent.seq, default=None)

    def doubt_started(self) -> None:
        """Puts every started effect in doubt, since its execution has ended."""
        while self._started:
            self._started.pop().status = "in_doubt"
