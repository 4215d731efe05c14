"""What a run has done to the outside world."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Literal

from outlast.state.call import Call
from outlast.state.entry import Entry

EffectStatus = Literal["started", "done", "not_done", "failed", "in_doubt", "unstored", "undone"]
"""`failed`: its body raised, so it may have happened. `unstored`: done, but its result is lost."""


@dataclass(slots=True, eq=False)
class LedgerEntry:
    key: str
    intent: Entry
    """The first intent, which has the arguments."""
    call: Call
    status: EffectStatus = "started"
    result: Entry | None = None

    @property
    def settled(self) -> bool:
        return self.status in ("done", "not_done", "undone")

    @property
    def held(self) -> bool:
        """Whether it belongs to a call that succeeded, or still may."""
        call = self.call
        return not (call.left_behind or call.failed or any(c.failed for c in call.ancestors()))


class Ledger:
    def __init__(self) -> None:
        self.entries: dict[str, LedgerEntry] = {}
        self._left: dict[str, LedgerEntry] = {}
        self._started: set[LedgerEntry] = set()
        self._let_go: dict[tuple[str, bytes], set[LedgerEntry]] = defaultdict(set)

    def note(self, entry: Entry, call: Call, *, present: bool) -> None:
        """The ledger follows the world, so entries on a branch that was left count too."""
        key = entry.meta["key"]
        if key not in self.entries:
            self.entries[key], call.key = LedgerEntry(key, entry, call), key
        effect = self.entries[key]
        if effect.call is not call and (present or (call.left_behind and not effect.held)):
            effect.call.key, effect.call.superseded = None, present
            effect.call, call.key = call, key
        if effect.call.left_behind:
            self._left[key] = effect
            self.let_go(effect.call)
        if status := entry.meta.get("effect"):
            self._set(effect, status, entry)

    def _set(self, effect: LedgerEntry, status: EffectStatus, entry: Entry) -> None:
        effect.status = status
        if status == "started":
            self._started.add(effect)
        else:
            self._started.discard(effect)
        if status == "done":
            effect.result = entry
            if undone := effect.intent.meta.get("undoes"):
                self.entries[undone].status = "undone"

    def left_behind(self) -> list[LedgerEntry]:
        """The effects that happened, or may have, on branches that the run has left."""
        return [
            effect
            for effect in self._left.values()
            if effect.call.left_behind
            and effect.call.role != "undo"
            and effect.status not in ("not_done", "undone")
        ]

    def of(self, call: Call | None) -> LedgerEntry | None:
        return self.entries[call.key] if call and call.key else None

    def let_go(self, failed: Call) -> None:
        for call in failed.family():
            if effect := self.of(call):
                self._let_go[call.name, effect.intent.meta["digest"]].add(effect)

    def free(self, name: str, digest: bytes) -> LedgerEntry | None:
        """The entry that a new effect with this name and these arguments takes over."""
        equal = self._let_go.get((name, digest), ())
        free = [effect for effect in equal if not effect.held and effect.status != "undone"]
        return min(free, key=lambda effect: effect.intent.seq, default=None)

    def cut_off(self) -> None:
        """The worker has gone, so whatever it had started is in doubt."""
        while self._started:
            self._started.pop().status = "in_doubt"
