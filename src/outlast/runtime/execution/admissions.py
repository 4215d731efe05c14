"""Asks the store for places under limits, for one execution's run and its calls."""

import contextvars
import itertools
import math
from collections.abc import AsyncIterator, Sequence
from concurrent.futures import Future
from contextlib import asynccontextmanager, suppress
from typing import Any

from outlast.runtime.concurrency.waiting import Unwind, ready, result_of, wait_despite_cancel
from outlast.runtime.declaring.definition import Definition
from outlast.runtime.declaring.task import Task
from outlast.runtime.encoding.allowances import needs_of, needs_of_run
from outlast.runtime.journal import Journal
from outlast.runtime.scheduling.invocation import Frame, Invocation
from outlast.state.allowances import Admission, Need, sharing
from outlast.store.places import THE_RUN, Ask

POLL_S = 0.1
"""How often a call that has no record asks again."""

_unrecorded = contextvars.ContextVar[Sequence[Need]]("outlast_unrecorded_places", default=())


class Admissions:
    """The driver's half of limits. Its methods need the journal's lock, unless they are `async`.

    A rate counts a start from its admission until it is *dated*: told when the body really began.
    """

    def __init__(self, journal: Journal, *, governed: bool) -> None:
        """Unless it is `governed` by the store's declarations, it obeys its own code's numbers."""
        self._journal, self._places, self._governed = journal, journal.store.places, governed
        self._numbers = itertools.count()
        self._asks: dict[Invocation, Ask] = {}
        self.run_needs: Sequence[Need] = ()
        self.in_line: dict[str, Invocation] = {}
        """The calls that have asked and have not been admitted, by ticket."""
        self._undated: dict[str, Ask] = {}
        """By ticket, the starts that a rate has counted, and has yet to be told of."""
        self._begun: list[str] = []

    async def admit_run(self, task: Task[..., object]) -> bool:
        """Whether the task's limits let the run go on. If not, the run is now in line."""
        journal, history = self._journal, self._journal.history
        self.run_needs = needs_of_run(task, history.created)
        if not (self.run_needs or journal.lease.run.limited):
            return True
        if history.latest.seq > journal.lease.run.seq:  # Those entries may end its earlier place.
            await result_of(journal.append())
        since = journal.lease.run.wake_at or history.status_entry.time
        ask = self._new_ask(THE_RUN, self.run_needs, since)
        admission = await wait_despite_cancel(self._places.ask(ask))
        self._note_admission(ask, admission)
        return admission.held_by is None

    def run_began(self) -> None:
        self._begun += self._undated

    def close(self) -> None:
        """Frees the calls' places with the last commit. Only those `in_line` keep their turns."""
        self._begun += self._undated
        self.date_starts()
        if self._journal.lease.run.limited:
            self._journal.attach((), ()).still_in_line = [*self.in_line]

    def ask(self, call: Invocation, needs: Sequence[Need]) -> Future[Admission]:
        if (ask := self._asks.get(call)) is None:
            held = call.stored and call.stored.held
            since = held.time if held else self._journal.store.now()
            ask = self._new_ask(call.address.hex(), needs, since, urgent=call.inside_effect)
        self._asks[call], self.in_line[ask.ticket] = ask, call
        return self._places.ask(ask)

    def answered(self, call: Invocation, admission: Admission) -> None:
        if (ask := self._asks.get(call)) and admission.held_by is None:
            del self.in_line[ask.ticket]
            self._note_admission(ask, admission)

    def body_began(self, call: Invocation) -> None:
        if ask := self._asks.get(call):
            self._begun.append(ask.ticket)

    def leave(self, call: Invocation, admission: Admission | None) -> None:
        """Gives up the call's place, or its turn in a line, with the run's next commit."""
        if ask := self._asks.pop(call, None):
            self.in_line.pop(ask.ticket, None)
            self._leave(ask, admission)

    def date_starts(self) -> None:
        """Tells the rates of the bodies that have begun.

        That waits for the worker's next tick or the body's end, since a rate must never take a
        start to be earlier than the body's first statement.
        """
        begun, self._begun = self._begun, []
        for ticket in begun:
            self._date(ticket)

    @property
    def has_starts_to_date(self) -> bool:
        return bool(self._begun)

    @asynccontextmanager
    async def unrecorded(
        self, definition: Definition, named: dict[str, Any], frame: Frame, unwinding: Future[None]
    ) -> AsyncIterator[None]:
        """Holds places for a call that is only part of another, and so waits on the worker."""
        journal, outer = self._journal, _unrecorded.get()
        needs = needs_of(definition.limits, definition.function, named)
        if not (left := sharing(needs, [*self.run_needs, *frame.places_around(), *outer])):
            yield
            return
        with journal.lock:
            name = f"unrecorded {next(self._numbers)}"
            ask = self._new_ask(name, left, journal.store.now(), urgent=True)
        admission, token = None, _unrecorded.set([*outer, *needs])
        try:
            admission = await self._poll(ask, unwinding)
            with journal.lock:
                self._note_admission(ask, admission)
                self._begun.append(ask.ticket)
            yield
        finally:
            _unrecorded.reset(token)
            with journal.lock:
                self._leave(ask, admission)
                journal.flush()

    async def _poll(self, ask: Ask, unwinding: Future[None]) -> Admission:
        while not unwinding.done():
            answer = self._places.ask(ask)
            with suppress(Exception):
                await wait_despite_cancel(answer)
            if error := answer.exception():
                self._journal.on_error(error)  # No fault of the call's, for the task to catch.
                break
            admission = await result_of(answer)
            if admission.held_by is None:
                return admission
            wait = admission.due_at - self._journal.store.now()
            await ready(unwinding, max(0.001, min(wait, POLL_S if wait == math.inf else 1.0)))
        raise Unwind

    def _new_ask(
        self, call: str, needs: Sequence[Need], since: float, *, urgent: bool = False
    ) -> Ask:
        lease = self._journal.note_limited()
        ticket = f"{lease.token}.{next(self._numbers)}"
        return Ask(lease, call, ticket, needs, since, self._governed, urgent)

    def _note_admission(self, ask: Ask, admission: Admission) -> None:
        if admission.counts_start:
            self._undated[ask.ticket] = ask

    def _leave(self, ask: Ask, admission: Admission | None) -> None:
        self._date(ask.ticket)
        if admission is None or admission.held_by or admission.has_place:
            commit = self._journal.attach((), ())
            commit.left_places = [*commit.left_places, (ask.call, ask.ticket)]

    def _date(self, ticket: str) -> None:
        if ask := self._undated.pop(ticket, None):
            self._places.note_started(ask)
