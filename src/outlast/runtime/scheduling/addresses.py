"""Gives each call the address that it had before, at which the history has its record.

Equal calls of one frame form a *line*, and an address is a place in that line. Order gives the
place, except in the tasks of `asyncio.as_completed`, which start in another order on each replay.
There a call is recorded with its branch, and the same branch finds it again.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from outlast.runtime.declaring.definition import short_hash
from outlast.runtime.scheduling.invocation import Branch, Frame, Invocation
from outlast.state.call import Call
from outlast.state.data import ordered, pack
from outlast.state.errors import UsageError
from outlast.state.history import History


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
        self._branches: dict[tuple[bytes, ...], Branch] = {}
        self._owned: dict[bytes, Call] = {}
        """By address, the calls that an earlier pass recorded with a branch."""
        self._unclaimed: dict[bytes, dict[tuple[bytes, ...], list[Call]]] = {}
        """Those of them that no call has taken, by line and branch."""
        self._claimed: set[bytes] = set()
        self._askers: dict[bytes, set[Branch | None]] = defaultdict(set)
        self._guesses: dict[bytes, Call] = {}
        for call in stored:
            if call.branch:
                line, path = call.branch[0], call.branch[1:]
                self._owned[call.address] = call
                self._unclaimed.setdefault(line, {}).setdefault(path, []).append(call)

    def add_branch(self, branch: Branch) -> Branch:
        """Notes a new branch. Branches that nothing could tell apart count as one."""
        first = self._branches.setdefault(branch.path, branch)
        if first.objects == branch.objects:
            return first
        first.ambiguous = branch.ambiguous = True
        return branch

    def peek(self, frame: Frame, line: bytes, branch: Branch | None) -> bytes:
        """The address that the next call in this line would get."""
        new, _ = self._find(line, branch)
        return frame.readdress(line, new, False) if frame.readdress else new

    def assign(self, call: Invocation) -> None:
        frame, definition = call.frame, call.definition
        line = call.line = line_of(frame, call.scope, definition.name, call.matched)
        new, count = self._find(line, call.branch)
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
            if line in self._unclaimed:
                self._claim(call)

    def release(self, call: Invocation) -> None:
        self._by_order.discard(call.line)

    def contested(self, call: Invocation) -> list[Call]:
        """The records of this call's line, if one of them may have gone to the wrong branch."""
        guess = self._guesses.get(call.line)
        if guess is None or guess.accepted:
            return []
        owners = self._unclaimed[call.line]
        if len(owners) == len(self._askers[call.line]) == 1:
            return []
        return [stored for stored in self._owned.values() if stored.branch[0] == call.line]

    def _find(self, line: bytes, branch: Branch | None) -> tuple[bytes, int]:
        """The address for a call, and the count of its line afterwards."""
        count = self._counts.get(line, 0)
        owners = self._unclaimed.get(line)
        if owners and branch and (own := owners.get(branch.path)):
            return own[0].address, count
        while True:
            address = short_hash(b"%b%d" % (line, count)) if count else line
            count += 1
            if not (owners and self._is_taken(address, branch)):
                return address, count

    def _is_taken(self, address: bytes, branch: Branch | None) -> bool:
        """Whether a call has this address, or another branch that has started is due to."""
        if (stored := self._owned.get(address)) is None or address in self._claimed:
            return stored is not None
        path, mine = stored.branch[1:], branch.path if branch else ()
        shared = next((n for n, part in enumerate(path) if mine[n : n + 1] != (part,)), len(path))
        return shared < len(path) and path[: shared + 1] in self._branches

    def _claim(self, call: Invocation) -> None:
        branch = call.branch
        self._askers[call.line].add(branch)
        if stored := self._owned.get(call.address):
            self._claimed.add(call.address)
            self._unclaimed[call.line][stored.branch[1:]].remove(stored)
            if not branch or branch.ambiguous or branch.path != stored.branch[1:]:
                self._guesses[call.line] = stored
