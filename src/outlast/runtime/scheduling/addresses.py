"""Gives each call the address that it had before, at which the history has its record.

Equal calls of one frame form a *line*, and an address is a place in that line. Order gives the
place, except in the tasks of `asyncio.as_completed`, which start in another order on each replay.
There a call is recorded with its branch, and the same branch finds it again.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any

from outlast.runtime.encoding.identity import short_hash
from outlast.runtime.scheduling.invocation import Branch, Frame, Invocation
from outlast.state.call import Call
from outlast.state.data import ordered, pack
from outlast.state.errors import UsageError
from outlast.state.history import History

Path = tuple[bytes, ...]


def line_of(frame: Frame, scope: tuple[str, ...], name: str, matched: dict[str, Any]) -> bytes:
    outer = frame.owner
    return short_hash(pack((outer and outer.address, scope, name, ordered(matched))))


def addresses_of(frame: Frame, history: History) -> "Addresses":
    if frame.addresses is None:
        if frame.owner:
            stored: Iterable[Call] = frame.owner.stored.children if frame.owner.stored else ()
        else:
            stored = (call for call in history.calls.values() if not call.parent)
        frame.addresses = Addresses(stored)
    addresses: Addresses = frame.addresses
    return addresses


class Addresses:
    """The places that the calls of one frame have taken."""

    def __init__(self, stored: Iterable[Call]) -> None:
        self._counts: dict[bytes, int] = {}
        self._by_order: set[bytes] = set()
        """The lines of the `match=()` steps that are open."""
        self.paths: set[Path] = set()
        """The paths of the branches that have started."""
        self._branch_counts: Counter[tuple[bytes, Path]] = Counter()
        self._tagged: dict[bytes, dict[Path, Call]] = {}
        """By line and tag, the calls that an earlier pass recorded with a branch."""
        self._owned: dict[bytes, Call] = {}
        """The same calls, by address."""
        self._claimed: set[bytes] = set()
        self._askers: dict[bytes, set[Branch | None]] = defaultdict(set)
        self._guesses: dict[bytes, Call] = {}
        """For a line, a record that went to a branch which may not be its own."""
        for call in stored:
            if call.branch:
                self._owned[call.address] = call
                self._tagged.setdefault(call.branch[0], {})[call.branch] = call

    def peek(self, frame: Frame, line: bytes, branch: Branch | None) -> bytes:
        """The address that the next call in this line would get."""
        new, _ = self._find(line, self._tag(line, branch) if branch else ())
        return frame.readdress(line, new, False) if frame.readdress else new

    def assign(self, call: Invocation) -> None:
        frame, definition = call.frame, call.definition
        line = call.line = line_of(frame, call.scope, definition.name, call.matched)
        if call.branch:
            call.branch_tag = self._tag(line, call.branch)
        new, count = self._find(line, call.branch_tag)
        call.address = frame.readdress(line, new, True) if frame.readdress else new
        if definition.by_order:
            if line in self._by_order:
                raise UsageError(
                    f"Two calls to {definition.name} overlap, and with match=() only their order "
                    "tells them apart. Put each branch in its own `with outlast.scope(name)`."
                )
            self._by_order.add(line)
        if call.address is new:
            self._counts[line] = count
            if call.branch:
                self._branch_counts[line, call.branch.path] += 1
            if line in self._tagged:
                self._claim(call)

    def release(self, call: Invocation) -> None:
        self._by_order.discard(call.line)

    def contested(self, call: Invocation) -> list[Call]:
        """The records of this call's line, if one of them may have gone to the wrong branch."""
        guess = self._guesses.get(call.line)
        if guess is None or guess.accepted:
            return []
        tagged = self._tagged[call.line]
        owners = {tag[2:] for tag in tagged}
        return [] if len(owners) == len(self._askers[call.line]) == 1 else [*tagged.values()]

    def _tag(self, line: bytes, branch: Branch) -> Path:
        return line, b"%d" % self._branch_counts[line, branch.path], *branch.path

    def _find(self, line: bytes, tag: Path) -> tuple[bytes, int]:
        """The address for a call, and the count of its line afterwards."""
        count, tagged = self._counts.get(line, 0), self._tagged.get(line)
        if tagged and tag in tagged and tagged[tag].address not in self._claimed:
            return tagged[tag].address, count
        while True:
            address = short_hash(b"%b%d" % (line, count)) if count else line
            count += 1
            if not (tagged and self._is_taken(address, tag[2:])):
                return address, count

    def _is_taken(self, address: bytes, mine: Path) -> bool:
        """Whether a call has this address, or a branch that has started is due to ask for it."""
        if (stored := self._owned.get(address)) is None or address in self._claimed:
            return stored is not None
        path = stored.branch[2:]
        shared = next((n for n, part in enumerate(path) if mine[n : n + 1] != (part,)), len(path))
        return path == mine or (shared < len(path) and path[: shared + 1] in self.paths)

    def _claim(self, call: Invocation) -> None:
        branch = call.branch
        self._askers[call.line].add(branch)
        if stored := self._owned.get(call.address):
            self._claimed.add(call.address)
            is_own = branch and not branch.ambiguous and stored.branch == call.branch_tag
            if branch and not (is_own or branch.anchored):
                self._guesses[call.line] = stored
