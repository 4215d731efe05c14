"""What a run has done to the outside world."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Literal

from outlast.state.call import Call
from outlast.state.entry import Entry

EffectStatus = Literal["started", "done", "not_done", "failed", "in_doubt", "unstored"]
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
        return self.status in ("done", "not_done")

    @property
    def held(self) -> bool:
        """Whether it belongs to a call that succeeded, or still may."""
        return not self.call.failed and not any(call.failed for call in self.call.ancestors())


class Ledger:
    def __init__(self) -> None:
        self.entries: dict[str, LedgerEntry] = {}
        self._let_go: dict[tuple[str, bytes], set[LedgerEntry]] = defaultdict(set)

    def note(self, entry: Entry, call: Call) -> None:
        key = entry.meta["key"]
        if key not in self.entries:
            self.entries[key] = LedgerEntry(key, entry, call)
        effect = self.entries[key]
        if effect.call is not call:
            effect.call.key, effect.call.superseded = None, True
        effect.call, call.key = call, key
        effect.status = entry.meta.get("effect", effect.status)
        if entry.meta.get("effect") == "done":
            effect.result = entry

    def of(self, call: Call | None) -> LedgerEntry | None:
        return self.entries[call.key] if call and call.key else None

    def let_go(self, failed: Call) -> None:
        for call in failed.family():
            if effect := self.of(call):
                self._let_go[call.name, effect.intent.meta["digest"]].add(effect)

    def free(self, name: str, digest: bytes) -> LedgerEntry | None:
        """The entry that a new effect with this name and these arguments takes over."""
        free = [effect for effect in self._let_go.get((name, digest), ()) if not effect.held]
        return min(free, key=lambda effect: effect.intent.seq, default=None)

    def cut_off(self) -> None:
        """The worker has gone, so whatever it had started is in doubt."""
        for effect in self.entries.values():
            if effect.status == "started":
                effect.status = "in_doubt"
