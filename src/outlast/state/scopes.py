"""An index of a body's recorded calls by their scopes."""

from collections import defaultdict
from collections.abc import Reversible
from itertools import takewhile

from outlast.state.call import Call


class CallsByScope:
    """The calls directly inside one call, or the task's own. It is brought up to date when read."""

    def __init__(self) -> None:
        self._inside: dict[tuple[str, ...], list[Call]] = defaultdict(list)
        self._latest = 0

    def inside(
        self, scope: tuple[str, ...], parent: Call | None, calls: Reversible[Call]
    ) -> list[Call]:
        """Those of `calls` that `parent` made in this scope or in any inside it, oldest first."""
        for call in reversed([*takewhile(lambda c: c.number > self._latest, reversed(calls))]):
            self._latest = call.number
            for depth in range(len(call.scope) + 1) if call.parent is parent else ():
                self._inside[call.scope[:depth]].append(call)
        return [*self._inside.get(scope, ())]
