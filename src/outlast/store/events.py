"""Events on their way to handlers.

The commit that causes an event adds a row for each handler that is in force just then. A worker
that has the handler later turns the row into a run, in one transaction.
"""

import json
from collections.abc import Collection, Mapping
from concurrent.futures import Future
from typing import NamedTuple

from outlast.state.json_text import as_json_text
from outlast.state.run_events import RunEvent
from outlast.store.database import Database, Transaction
from outlast.store.declarations import Declaration, DeclaredSet
from outlast.store.new_runs import NewRun
from outlast.store.writer import Writer

PAGE = 100
_KIND_PREFIX = "on "


def handler_declaration(event: str, handler: str, task: str | None) -> Declaration:
    """Says that a handler wants one kind of event, of one task's runs or of any."""
    return Declaration(_KIND_PREFIX + event, handler, {"task": task})


def handlers_in(declared: DeclaredSet) -> set[str]:
    """The names of the tasks that are declared as handlers."""
    return {one.name for one in declared.declarations if one.kind.startswith(_KIND_PREFIX)}


class RaisedEvent(NamedTuple):
    """A write that commits together with the event's cause."""

    event: RunEvent

    def commit(self, transaction: Transaction, now: float) -> None:
        event = self.event
        of_any, of_this = (handler_declaration(event.name, "", task) for task in (None, event.task))
        wanted = {"kind": of_any.kind, "of_any": of_any.text, "of_this": of_this.text}
        transaction.write("raise_event", **wanted, data=as_json_text(event, ascii=True))


class WaitingEvent(NamedTuple):
    key: int
    handler: str
    event: RunEvent


class Events:
    """Reads the events that have no run yet, and gives them one."""

    def __init__(self, database: Database, writer: Writer) -> None:
        self._database, self._writer = database, writer

    def waiting_for(self, handlers: Collection[str]) -> list[WaitingEvent]:
        """The oldest events for these handlers."""
        rows = self._database.read("waiting_events", tasks=[*handlers], limit=PAGE)
        return [WaitingEvent(key, name, RunEvent(**json.loads(data))) for key, name, data in rows]

    def hand_over(self, runs: Mapping[int, NewRun], now: float) -> Future[None]:
        """Replaces each event, by key, with its run, unless another worker has done so."""

        def apply(transaction: Transaction) -> None:
            for key, run in sorted(runs.items()):
                if transaction.execute("take_event", key=key):
                    run.commit(transaction, now)

        return self._writer.submit(apply)
