"""Traces a drilled worker's calls from inside, gives canned results, and stops at a boundary."""

import threading
import time
import uuid
from collections import Counter
from collections.abc import Callable, Collection
from typing import Any
from weakref import WeakKeyDictionary

from outlast.drill.answers import sample
from outlast.drill.canned import CLOCK, CannedResults, Position
from outlast.drill.files import FileWatch
from outlast.drill.plan import RUN, Plan
from outlast.drill.service_files import START
from outlast.drill.trace import Trace
from outlast.runtime.calls.context import spend
from outlast.runtime.concurrency.waiting import Unwind
from outlast.runtime.declaring.definition import Definition
from outlast.runtime.encoding.function_codecs import codecs_of
from outlast.runtime.encoding.identity import digest
from outlast.runtime.execution.execution import Caller, Execution, Point, Probe
from outlast.state import failure
from outlast.state.conversation import MODEL_TURN
from outlast.state.data import freeze, thaw
from outlast.state.entries import Failure, Result, call_id, snapshot_of
from outlast.state.errors import UsageError
from outlast.state.request import Request

STARTING_S = 0.25
"""How long a new service has the files to itself, so that its first writes show as its own."""


class Instrument(Probe):
    """The runtime's probe in a drill. Calls `stop` at the first boundary that `stops_at` picks."""

    def __init__(
        self,
        plan: Plan,
        canned: CannedResults,
        trace: Trace,
        stops_at: Callable[[str], bool],
        stop: Callable[[Caller], None],
    ) -> None:
        self._plan, self._canned, self._trace = plan, canned, trace
        self._stops_at, self._stop = stops_at, stop
        self._lock = threading.Lock()
        self._stopping = threading.RLock()
        self._stopped = False
        self._labels: dict[str, str] = {}
        self._counts: Counter[str] = Counter()
        self._orders: WeakKeyDictionary[Execution, Counter[Any]] = WeakKeyDictionary()
        self._positions: WeakKeyDictionary[Caller, Position] = WeakKeyDictionary()
        self._ended: dict[str, threading.Event] = {}
        self._answered: set[str] = set()
        self._files: FileWatch | None = None

    def watch_files(
        self, not_state: Collection[str], worlds: Collection[str], lost: Collection[str]
    ) -> None:
        self._files = FileWatch(self._trace, _identity, not_state, worlds, lost)

    def asked(self, call: Caller) -> None:
        execution, name = call.frame.execution, call.definition.name
        orders = self._orders.setdefault(execution, Counter())
        group, run = (call.scope, name), execution.journal.lease.run.id
        self._positions[call] = Position(run, execution.history.epoch, *group, orders[group])
        orders[group] += 1

    def reach(self, call: Caller, point: Point) -> None:
        if point == "before" and call.definition.effect and not self._plan.world:
            self._refuse(
                call,
                f"The task has the effect {call.definition.name}, and a drill would repeat "
                "it many times. Point it at a stand-in, and name that with --world world.py:fn.",
            )
        if point == "after-body" and (ended := self._ended.pop(_identity(call), None)):
            ended.set()
            self._pass_boundary(call, "first-change")  # If it was too quick to be caught before.
        if point == "after-body" and call.definition.name == START:
            time.sleep(STARTING_S)
        self._pass_boundary(call, point)

    def _pass_boundary(self, call: Caller, point: str) -> None:
        boundary = f"{point} {self._label(call)}"
        if point != "first-change":
            self._mark(call, point, boundary)
        if point == "after-commit" and _is_final(call):
            self._mark(call, "kept", self._change_boundary(call))
        # Other threads wait here too, so that the stop finds the worker where it was asked to be.
        with self._stopping:
            if not self._stopped and self._stops_at(boundary):
                self._stopped = True
                self._mark(call, "stopped", point)
                self._stop(call)

    def _change_boundary(self, call: Caller) -> str:
        """Return the call's `first-change` boundary if it changed the files, or else nothing."""
        history, record = call.frame.execution.history, call.record
        if not (isinstance(record, Result) and record.snapshot):
            return ""
        earlier = (
            snapshot_of(e)
            for e in reversed(history.entries)
            if e.checkpoint is not None and e.seq < record.seq
        )
        changed = next(filter(None, earlier), None) != record.snapshot
        return f"first-change {self._label(call)}" if changed else ""

    def _label(self, call: Caller) -> str:
        """Return the call's name in boundaries, such as `pay#2` for the second call of `pay`."""
        run = call.frame.execution.journal.lease.run.id
        name = call.definition.name.rpartition("<locals>.")[2]
        name = name if run == RUN else f"{run.removeprefix(f'{RUN}/')}:{name}"
        with self._lock:
            if (identity := _identity(call)) not in self._labels:
                self._counts[name] += 1
                self._labels[identity] = f"{name}#{self._counts[name]}"
            return self._labels[identity]

    def _mark(self, call: Caller, kind: str, detail: str = "") -> None:
        definition = call.definition
        self._trace.add(kind, _identity(call), definition.name, _role(definition), detail)

    def body(self, call: Caller) -> Callable[..., Any]:
        self._mark(call, "began")
        definition, boundary = call.definition, f"first-change {self._label(call)}"
        if (
            definition.role == "workspace"
            and self._files
            and not self._stopped
            and self._stops_at(boundary)
        ):
            ended = self._ended[_identity(call)] = threading.Event()
            workspace = call.frame.execution.files.copy.path
            self._files.on_first_change(
                workspace, lambda: self._pass_boundary(call, "first-change"), ended
            )
        answer = self._stand_in(call)
        if answer is None:
            return definition.function.fn

        async def awaited(*_args: Any, **_kwargs: Any) -> Any:
            return answer()

        return awaited if definition.function.is_async else lambda *_args, **_kwargs: answer()

    def _stand_in(self, call: Caller) -> Callable[[], Any] | None:
        """Return the function that replaces the call's body, or None if the body is to run."""
        definition = call.definition
        if definition.name == "outlast.uuid":
            return lambda: self._uuid(call, 0)
        is_model = codecs_of(definition.function).returns.type_name == MODEL_TURN
        if not (is_model or definition.name in (CLOCK, *self._plan.canned)):
            return None
        if definition.role not in ("step", "query"):
            self._refuse(call, f"--canned takes plain steps, and {definition.name} is not one.")
        if entry := self._canned.find(self._positions[call], call.address):
            return lambda: _replay(call, entry)
        if self._canned.closed and definition.name != CLOCK:
            self._refuse(call, f"{definition.name} is asked more often than it has answers.")
        return None

    def _refuse(self, call: Caller, why: str) -> None:
        self._trace.add("refused", detail=why)
        call.frame.execution.abort(UsageError(why))
        call.frame.execution.force()
        raise Unwind

    def new_key(self, call: Caller) -> str:
        # A second entry for one call would be a fault, and equal keys would hide it.
        entries = call.frame.execution.history.ledger.entries
        keys = (str(self._uuid(call, number)) for number in range(len(entries) + 1))
        return next(key for key in keys if key not in entries)

    def _uuid(self, call: Caller, number: int) -> uuid.UUID:
        return uuid.UUID(bytes=digest([self._plan.seed, _identity(call), number]), version=4)

    def waits(self, call: Caller) -> None:
        """Answer a question or an approval in a person's place."""
        stored, execution = call.stored, call.frame.execution
        if (
            stored
            and stored.wait
            and stored.wait.question is not None
            and stored.wait.signal is None
            and _identity(call) not in self._answered
        ):
            self._answered.add(_identity(call))
            answer = freeze(sample(stored.wait.schema or {}))
            request = Request(
                "resolve", {"call": call_id(stored.number), "verdict": "done"}, answer
            )
            execution.store.inbox.post(execution.journal.lease.run, request)


def _role(definition: Definition) -> str:
    if not definition.effect:
        return definition.role
    if definition.reconcile:
        return "reconciled"
    return "idempotent" if definition.idempotent else "effect"


def _is_final(call: Caller) -> bool:
    """Whether the call never runs again. A failed inner call does, when its owner is retried."""
    record, outermost = call.record, call.frame.owner is None
    return isinstance(record, Result) or (isinstance(record, Failure) and outermost)


def _identity(call: Caller) -> str:
    """Return a key for the call that is the same in every worker."""
    history, run = call.frame.execution.history, call.frame.execution.journal.lease.run.id
    return f"{run} {history.epoch} {len(history.rewinds)} {call.address.hex()}"


def _replay(call: Caller, entry: Result | Failure) -> Any:
    spend(**entry.spent or {})
    if isinstance(entry, Failure):
        raise failure.rebuild(thaw(entry.value))
    if call.body:
        call.body.expects = entry.expects
    return codecs_of(call.definition.function).load_result(entry)
