"""Sits inside a drilled worker: traces its calls, gives canned answers, and stops at a boundary."""

import threading
import uuid
from collections import Counter
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any
from weakref import WeakKeyDictionary

from outlast.drill.canned import CLOCK, Answers, Position
from outlast.drill.files import FileWatch
from outlast.drill.plan import RUN, Plan
from outlast.drill.trace import Trace
from outlast.runtime.calls.context import spend
from outlast.runtime.calls.invocation import Invocation
from outlast.runtime.calls.probe import Point, Probe
from outlast.runtime.concurrency.waiting import Unwind
from outlast.runtime.declaring.definition import Definition, digest
from outlast.runtime.execution.execution import Execution
from outlast.state import failure
from outlast.state.conversation import MODEL_TURN
from outlast.state.data import thaw
from outlast.state.entries import Failure, Result, call_id, snapshot_of
from outlast.state.errors import StoreError, UsageError
from outlast.state.request import Request


class Instrument(Probe):
    def __init__(
        self,
        plan: Plan,
        answers: Answers,
        trace: Trace,
        stops_at: Callable[[str], bool],
        stop: Callable[[Invocation], None],
    ) -> None:
        self._plan, self._answers, self._trace = plan, answers, trace
        self._stops_at, self._stop = stops_at, stop
        self._lock = threading.Lock()
        self._stopping = threading.RLock()
        self._stopped = False
        self._labels: dict[str, str] = {}
        self._counts: Counter[str] = Counter()
        self._orders: WeakKeyDictionary[Execution, Counter[Any]] = WeakKeyDictionary()
        self._positions: WeakKeyDictionary[Invocation, Position] = WeakKeyDictionary()
        self._ended: dict[str, threading.Event] = {}
        self._approved: set[str] = set()
        self._files: FileWatch | None = None

    def watch_files(
        self, not_state: Collection[str], worlds: Collection[str], lost: Collection[str]
    ) -> None:
        self._files = FileWatch(self._trace, _identity, not_state, worlds, lost)

    def asked(self, invocation: Invocation) -> None:
        execution, name = invocation.execution, invocation.definition.name
        orders = self._orders.setdefault(execution, Counter())
        line, run = (invocation.scope, name), execution.journal.lease.run.id
        self._positions[invocation] = Position(run, execution.history.epoch, *line, orders[line])
        orders[line] += 1

    def reach(self, invocation: Invocation, point: Point) -> None:
        if point == "before" and invocation.definition.effect and not self._plan.world:
            self._refuse(
                invocation,
                f"The task has the effect {invocation.definition.name}, and a drill would repeat "
                "it many times. Point it at a stand-in, and name that with --world app.py:fn.",
            )
        if point == "after-body" and (ended := self._ended.pop(_identity(invocation), None)):
            ended.set()
            self._pass(invocation, "first-change")  # If it was too quick to be caught before.
        self._pass(invocation, point)

    def _pass(self, invocation: Invocation, point: str) -> None:
        boundary = f"{point} {self._label(invocation)}"
        if point != "first-change":
            self._mark(invocation, point, boundary)
        if point == "after-commit" and _is_final(invocation):
            self._mark(invocation, "kept", self._change_in(invocation))
        # Other threads wait here too, so that the stop finds the worker where it was asked to be.
        with self._stopping:
            if not self._stopped and self._stops_at(boundary):
                self._stopped = True
                self._mark(invocation, "stopped", point)
                self._stop(invocation)

    def _change_in(self, invocation: Invocation) -> str:
        """The boundary that a call has only if it changed the files."""
        history, record = invocation.execution.history, invocation.record
        if not (isinstance(record, Result) and record.snapshot):
            return ""
        earlier = (
            snapshot_of(e)
            for e in reversed(history.entries)
            if e.checkpoint is not None and e.seq < record.seq
        )
        changed = next(filter(None, earlier), None) != record.snapshot
        return f"first-change {self._label(invocation)}" if changed else ""

    def _label(self, invocation: Invocation) -> str:
        run = invocation.execution.journal.lease.run.id
        name = invocation.definition.name.rpartition("<locals>.")[2]
        name = name if run == RUN else f"{run.removeprefix(f'{RUN}/')}:{name}"
        with self._lock:
            if (identity := _identity(invocation)) not in self._labels:
                self._counts[name] += 1
                self._labels[identity] = f"{name}#{self._counts[name]}"
            return self._labels[identity]

    def _mark(self, invocation: Invocation, kind: str, detail: str = "") -> None:
        definition = invocation.definition
        self._trace.add(kind, _identity(invocation), definition.name, _role(definition), detail)

    def body(self, invocation: Invocation) -> Callable[..., Any]:
        self._mark(invocation, "began")
        definition, boundary = invocation.definition, f"first-change {self._label(invocation)}"
        if (
            definition.role == "workspace"
            and self._files
            and not self._stopped
            and self._stops_at(boundary)
        ):
            ended = self._ended[_identity(invocation)] = threading.Event()
            workspace = invocation.execution.files.copy.path
            self._files.on_first_change(
                workspace, lambda: self._pass(invocation, "first-change"), ended
            )
        answer = self._answer(invocation)
        if answer is None:
            return definition.function.fn

        async def awaited(*_args: Any, **_kwargs: Any) -> Any:
            return answer()

        return awaited if definition.function.is_async else lambda *_args, **_kwargs: answer()

    def _answer(self, invocation: Invocation) -> Callable[[], Any] | None:
        definition = invocation.definition
        if definition.name == "outlast.uuid":
            return lambda: self._uuid(invocation, 0)
        is_model = definition.function.returns.type_name == MODEL_TURN
        if not (is_model or definition.name in (CLOCK, *self._plan.canned)):
            return None
        if definition.role not in ("step", "query"):
            self._refuse(
                invocation, f"--canned takes plain steps, and {definition.name} is not one."
            )
        if entry := self._answers.find(self._positions[invocation], invocation.address):
            return lambda: _replay(invocation, entry)
        if self._answers.closed and definition.name != CLOCK:
            self._refuse(invocation, f"{definition.name} is asked more often than it has answers.")
        return None

    def _refuse(self, invocation: Invocation, why: str) -> None:
        self._trace.add("refused", detail=why)
        invocation.execution.abort(UsageError(why))
        invocation.execution.force()
        raise Unwind

    def new_key(self, invocation: Invocation) -> str:
        # A second entry for one call would be a fault, and equal keys would hide it.
        entries = invocation.execution.history.ledger.entries
        keys = (str(self._uuid(invocation, number)) for number in range(len(entries) + 1))
        return next(key for key in keys if key not in entries)

    def _uuid(self, invocation: Invocation, number: int) -> uuid.UUID:
        return uuid.UUID(bytes=digest([self._plan.seed, _identity(invocation), number]), version=4)

    def rests(self, invocation: Invocation) -> None:
        call, execution = invocation.call, invocation.execution
        if (
            call
            and call.wait
            and call.wait.question is not None
            and _identity(invocation) not in self._approved
        ):
            self._approved.add(_identity(invocation))
            request = Request("approve", {"call": call_id(call.number), "granted": True})
            with suppress(StoreError):  # It may share the commit whose reply the drill drops.
                execution.store.inbox.post(execution.journal.lease.run, request).result()


def _role(definition: Definition) -> str:
    if not definition.effect:
        return definition.role
    if definition.reconcile:
        return "reconciled"
    return "idempotent" if definition.idempotent else "effect"


def _is_final(invocation: Invocation) -> bool:
    """A call that failed inside another runs again with that one's next attempt."""
    record, outermost = invocation.record, invocation.frame.invocation is None
    return isinstance(record, Result) or (isinstance(record, Failure) and outermost)


def _identity(invocation: Invocation) -> str:
    history, run = invocation.execution.history, invocation.execution.journal.lease.run.id
    return f"{run} {history.epoch} {len(history.rewinds)} {invocation.address.hex()}"


def _replay(invocation: Invocation, entry: Result | Failure) -> Any:
    spend(**entry.spent or {})
    if isinstance(entry, Failure):
        raise failure.rebuild(thaw(entry.value))
    if entry.expects:
        invocation.notes["expects"] = entry.expects
    return invocation.definition.function.load_result(entry)
