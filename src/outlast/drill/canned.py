"""Recorded results that a drill returns without running a body, so a model is paid for once."""

from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

from outlast.drill.plan import RUN
from outlast.state.conversation import MODEL_TURN
from outlast.state.entries import Failure, Result
from outlast.state.history import History
from outlast.store.rows import RunRow
from outlast.store.store import Store

CLOCK = "outlast.now"


class Position(NamedTuple):
    """Identifies a call by its name and order, whatever its arguments."""

    run: str
    epoch: int
    scope: tuple[str, ...]
    name: str
    order: int


class CannedResults:
    """The canned results and failures, which are found by a call's address or else its position."""

    def __init__(self) -> None:
        self._by_address: dict[tuple[str, int, bytes], Result | Failure] = {}
        self._by_position: dict[Position, Result | Failure] = {}
        self.closed = False
        """All results have been collected, so a model must not be asked for another."""

    @property
    def has_a_model(self) -> bool:
        """Whether anything but the clock is canned."""
        return any(position.name != CLOCK for position in self._by_position)

    def find(self, position: Position, address: bytes) -> Result | Failure | None:
        # The address tells concurrent calls apart, where their arguments have not changed.
        exact = self._by_address.get((position.run, position.epoch, address))
        return exact or self._by_position.get(position)

    def learn(self, store: Store, root: str, names: Collection[str]) -> None:
        """Collect the records of model steps and of these names, in a run and its descendants."""
        for run in store.runs():
            for history in _epochs(store, run):
                self._learn(RUN + run.id.removeprefix(root), history, names)

    def _learn(self, run: str, history: History, names: Collection[str]) -> None:
        calls, orders = history.calls.values(), Counter[tuple[tuple[str, ...], str]]()
        models = {c.name for c in calls if c.result and c.result.type == MODEL_TURN}
        for call in calls:
            if call.role in ("step", "query") and (call.name in names or call.name in models):
                position = Position(
                    run, history.epoch, call.scope, call.name, orders[call.scope, call.name]
                )
                orders[call.scope, call.name] += 1
                if call.outcome:
                    self._by_address.setdefault((run, history.epoch, call.address), call.outcome)
                    self._by_position.setdefault(position, call.outcome)


def _epochs(store: Store, run: RunRow) -> list[History]:
    """Return the run's history up to each `continue_with`, latest first."""
    histories = [History(store.history(run))]
    while histories[-1].base > 1:
        histories.append(History(store.history(run, histories[-1].base - 1)))
    return histories
