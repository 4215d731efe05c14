"""Turns a run's history into its task state, and into the advice that a person is given."""

import shlex
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from outlast.state import task_state as public
from outlast.state.call import Call
from outlast.state.data import as_json, thaw
from outlast.state.entries import (
    Cancelled,
    Done,
    Entry,
    ErrorSummary,
    Failed,
    Failure,
    Parked,
    Status,
    StatusEntry,
    WaitFor,
    call_id,
)
from outlast.state.error_reports import error_in, failures_behind
from outlast.state.errors import InDoubt
from outlast.state.history import MAX_CRASHES, History
from outlast.state.ledger import LedgerEntry
from outlast.state.questions import Question, questions
from outlast.state.sandbox import OUTPUT

_IN_DOUBT = (
    "may or may not have happened. Find out which, then resolve it with --done JSON if it did, "
    "and --retry or --fail if it did not"
)
_UNSTORED = "happened, but it has no result that fits its annotation. Give it one with --done JSON"

_UNORDERED = (
    "Its calls cannot be matched with their records, because asyncio.as_completed starts its "
    "coroutines in another order on each replay. Use outlast.as_completed instead, which mends "
    "new runs, and this one too if data tells its coroutines apart. If you accept the change, "
    "equal calls may get each other's results."
)

_IN_PAST = (
    "The task asks for {asked.name}({asked.arguments}) at a point that this run has gone past: "
    "its record goes on to {recorded.name}({recorded.arguments}). To make the new call only from "
    'now on, put it under `if outlast.patched("a-name"):` and resume. Accept the change to make '
    "it here, and at every other such point that the run has passed."
)


@dataclass
class Report:
    """A run's history, with what only the store knows about the run, ready to be shown."""

    id: str
    history: History
    abandoned: bool = False
    """The journal says that the run is running, but its worker has gone."""
    flags: str = ""
    """The flags that a command needs to reach this store."""
    served: bool = False
    """A live worker would execute the run if it were queued."""
    spent: dict[str, float] | None = None
    """What the run and its descendants have spent, if that is known."""
    now: float = 0.0
    parent: str | None = None
    child_fix: list[str] | None = None
    """The `fix` of a child that the run is waiting for."""
    refusal: str | None = None
    """The lasting error that stopped the run, if the store would not even let it be parked."""
    held_by: str | None = None
    """The limit that keeps the run from beginning."""
    children: Mapping[Status, int] = field(default_factory=dict)
    """How many of the run's children have each status. Only a full report counts them."""

    def task_state(self, *, outputs: bool = True, effects: bool = True) -> public.TaskState:
        history, created, last = self.history, self.history.created, self.history.status_entry
        pending = list(self._pending())
        return public.TaskState(
            id=self.id,
            task=created.name,
            parent=self.parent,
            status=history.status,
            reason=history.reason,
            next=self.next_command(),
            wake_at=moment(history.wake_at) if history.wake_at else None,
            start_at=moment(created.start_at) if created.start_at else None,
            labels=created.labels or {},
            priority=created.priority,
            held_by=self.held_by or next(filter(None, (call.limit for call in pending)), None),
            goal=created.goal,
            input=json_value(created),
            constraints=list(created.constraints),
            notes=[entry.note for entry in history.rewinds if entry.note],
            values={
                name: json_value(event) for name, event in history.events.items() if name != OUTPUT
            },
            checkpoint=history.checkpoint,
            seq=history.latest.seq,
            generation=history.epoch,
            current_step=pending[0].name if pending else None,
            outputs=list(self.outputs()) if outputs else [],
            pending=pending,
            effects=[*map(self.effect, history.ledger.entries.values())] if effects else [],
            budget=public.Budget(limit=history.budget, spent=self.spent or history.spent),
            deadline=moment(history.deadline) if history.deadline else None,
            workspace=self._workspace(),
            sandbox="gvisor" if created.sandbox.gvisor else None,
            image=created.sandbox.image,
            ram=created.sandbox.ram,
            services=[public.RunningService(**spec._asdict()) for spec in history.services],
            recoveries=[public.Recovery(**recovery) for recovery in history.recoveries],
            divergence=_divergence(history.parked),
            result=json_value(last) if isinstance(last, Done) else None,
            error=self._stopping_error(),
        )

    def _stopping_error(self) -> public.Error | None:
        history = self.history
        if isinstance(history.status_entry, Failed):
            return error_in(history.status_entry, history)
        if error := history.error or (history.parked and history.parked.error):
            return _error(error)
        if self.refusal:
            return public.Error(type="StoreError", message=self.refusal, traceback=None)
        return None

    def command(self, verb: str, *words: str) -> str:
        """A command about this run, to be typed as it stands."""
        return shlex.join(["outlast", verb, self.id, *words]) + self.flags

    def next_command(self) -> str | None:
        """The command that moves the run on, or None if it needs none."""
        history = self.history
        if fix := self.fix():
            return shlex.join(["outlast", *fix]) + self.flags
        attended = self.served or (history.status == "running" and not self.abandoned)
        if history.status in ("done", "cancelled") or (attended and history.status != "failed"):
            return None
        if attended:
            return self.command("resume")
        if history.command.startswith("outlast serve"):  # That takes every run of its kind.
            return f"{history.command}{self.flags}"
        return f"{history.command} --id {shlex.quote(self.id)}{self.flags}"

    def fix(self) -> list[str] | None:
        """The words of the command that gives the run what it needs from a person."""
        status, parked, reason = self.history.status, self.history.parked, self.history.reason
        if status in ("done", "cancelled"):
            return None
        if parked and parked.fix:
            # 0.1.0 stored --retry as the fix for a child's effect in doubt.
            words = list(parked.fix)
            return words[:3] if words[3:] == ["--retry"] else words
        if reason == "diverged":
            return ["resume", self.id, "--accept"]
        if status == "paused" or reason in ("crash_loop", "store"):
            return ["resume", self.id]
        for doubted in self.doubts():
            # No verdict is offered for a doubt, since a pasted --retry might pay twice.
            verdict = ["--done", "JSON"] if doubted.status == "unstored" else []
            return ["resolve", self.id, call_id(doubted.call.number), *verdict]
        return (
            self._answer_to_wait() or self.child_fix if status in ("running", "waiting") else None
        )

    def doubts(self) -> list[LedgerEntry]:
        """The effects that a person must settle before the run can go on."""
        return self.history.doubts() or self._doubts_that_failed_it()

    def _doubts_that_failed_it(self) -> list[LedgerEntry]:
        """The effects whose `InDoubt` ended the run. Until resolved, they would end it again."""
        history, last = self.history, self.history.status_entry
        calls = [history.calls[n] for n in last.ended_by] if isinstance(last, Failed) else []
        effects = (
            history.ledger.of(inner)
            for call in calls
            if isinstance(call.outcome, Failure) and call.outcome.error.type == InDoubt.__name__
            for inner in call.family()
        )
        return [
            effect for effect in effects if effect and effect.status in ("in_doubt", "unstored")
        ]

    def _answer_to_wait(self) -> list[str] | None:
        """The words of the command that answers an approval, a question or a wait for a signal."""
        waits = [(call, call.wait) for call in self.waits() if call.wait]
        for call, wait in waits:
            if wait.is_approval:
                return ["approve", self.id, call_id(call.number)]
            if wait.question is not None and not wait.signal:
                return ["resolve", self.id, call_id(call.number), "--done", "JSON"]
        for _, wait in waits if self.history.status == "waiting" else ():
            if wait.signal and wait.until is None:
                return ["signal", self.id, wait.signal]
        return None

    def waits(self) -> list[Call]:
        """The open waits that nothing has answered yet, oldest first."""
        return sorted(self.history.open.waits(), key=lambda call: call.number)

    def failed_children(self) -> set[str]:
        """The IDs of the children whose failures ended the run."""
        last = self.history.status_entry
        if not isinstance(last, Failed):
            return set()
        outcomes = [call.outcome for n in last.ended_by for call in self.history.calls[n].family()]
        outcomes += failures_behind(last, self.history)
        return {end.child for end in outcomes if isinstance(end, Failure) and end.child}

    def explanation(self) -> str:
        """Why a run that has no result is not going on, and what to type."""
        why, command = self.why(self.history.status_entry), self.next_command()
        text = f"Run {self.id!r} is {self.history.status}." + (f" {why}" if why else "")
        return text + (f" Next: {command}" if command else "")

    def why(self, ending: StatusEntry) -> str:
        """Explains an entry that parked, failed or cancelled the run. Empty for any other."""
        if isinstance(ending, Parked):
            return self._why_parked(ending)
        return ending.error.message if isinstance(ending, (Failed, Cancelled)) else ""

    def _why_parked(self, parked: Parked) -> str:
        reason = parked.reason
        if parked.child:
            return f"It waits for its child {parked.child!r}, which is parked ({reason})."
        if parked.error:
            return parked.error.message
        if parked.message:
            return parked.message
        if parked.unordered:
            return _UNORDERED
        if parked.divergence:
            recorded, asked = parked.divergence
            if parked.in_past:
                return _IN_PAST.format(asked=asked, recorded=recorded)
            return (
                f"The task asks for {asked.name}({asked.arguments}), but no longer for "
                f"{recorded.name}({recorded.arguments}), which it might repeat. Put back "
                "the code that made that call, keep it for this run with outlast.patched, or "
                "accept the change."
            )
        for effect in self.history.doubts() if reason == "in_doubt" else ():
            doubt = _UNSTORED if effect.status == "unstored" else _IN_DOUBT
            return f"{effect.call.name}({effect.call.preview}) {doubt}."
        if reason == "crash_loop":
            return f"Its worker died {MAX_CRASHES} times with no new checkpoint. Find the cause."
        if reason in ("budget", "deadline") and parked.fix:
            owner = parked.fix[1]
            whose = f"its {reason}" if owner == self.id else f"the {reason} of run {owner!r}"
            return f"It has reached {whose}."
        return ""

    def outputs(self, besides: Container[int] = ()) -> Iterator[public.Output]:
        """The results of calls in commit order, leaving out the call numbers in `besides`."""
        calls = self.history.calls.values()
        results = [call.result for call in calls if call.result and call.number not in besides]
        for entry in sorted(results, key=lambda entry: entry.seq):
            yield public.Output(
                call=call_id(entry.call),
                name=entry.name,
                checkpoint=entry.checkpoint or 0,
                result=json_value(entry),
            )

    def _pending(self) -> Iterator[public.Pending]:
        over = self.history.status in ("done", "cancelled")
        asked = {question.call: question for question in questions(self.history)}
        for call in self.history.open_calls():
            pending = self._pending_call(call, asked.get(call))
            if pending.status == "in_doubt" or not (over or call.accepted or call.role == "query"):
                yield pending
        for reply, names in () if over else self.history.expected.values():
            for place, name in enumerate(names, 1):
                yield public.Pending(
                    call=f"{call_id(reply.call)}.{place}",
                    name=name,
                    status="requested",
                    attempts=0,
                    since=moment(reply.time),
                    age_s=self._age(reply.time),
                    schema=None,
                )

    def _pending_call(self, call: Call, asked: Question | None) -> public.Pending:
        effect, retry = self.history.ledger.of(call), None
        status: Any = "interrupted"
        wait = call.wait or WaitFor(None)
        if call.resolution:
            status = "resolved"
        elif call.held and self.history.status in ("running", "waiting"):
            status = "held"
        elif call.wait or (call.children and self.history.status == "waiting" and not call.retry):
            status = "waiting"
        elif call.in_flight and self.history.status == "running" and not self.abandoned:
            status = "running"
        elif call.retry and not call.in_flight:
            status, error = "retrying", error_in(call.retry, self.history)
            retry = public.NextAttempt(at=moment(call.retry.at), rule=call.retry.rule, error=error)
        elif effect and not effect.settled:
            status = "in_doubt"
        return public.Pending(
            call=call_id(call.number),
            name=call.name,
            status=status,
            attempts=call.attempts + (retry is None),
            retry=retry,
            since=moment(call.since),
            age_s=self._age(call.since),
            wake_at=moment(wait.until) if wait.until else None,
            question=asked.text if asked else wait.question,
            schema=asked.schema if asked else self.history.schema_for(call),
            misfit=call.misfit,
            signal=wait.signal,
            child=wait.child,
            limit=call.held.limit if call.held and status == "held" else None,
        )

    def _age(self, since: float) -> float:
        return round(max(0.0, self.now - since), 3)

    def effect(self, effect: LedgerEntry) -> public.Effect:
        cut_off = effect.status == "started" and self.abandoned
        return public.Effect(
            call=call_id(effect.call.number),
            name=effect.call.name,
            key=effect.key,
            arguments=json_value(effect.intent),
            status="in_doubt" if cut_off else effect.status,
            child=None,
        )

    def _workspace(self) -> public.Workspace:
        if not (snapshot := self.history.snapshot):
            return public.Workspace()
        return public.Workspace(
            snapshot=snapshot.digest.hex(), files=snapshot.files, bytes=snapshot.size
        )


def _error(error: ErrorSummary) -> public.Error:
    return public.Error(type=error.type, message=error.message, traceback=None)


def _divergence(parked: Parked | None) -> public.Divergence | None:
    if not (parked and parked.divergence):
        return None
    recorded, asked = (public.CallPreview(**call._asdict()) for call in parked.divergence)
    return public.Divergence(recorded=recorded, asked=asked)


def moment(timestamp: float) -> datetime:
    return datetime.fromtimestamp(timestamp, UTC)


def json_value(entry: Entry) -> Any:
    """An entry's value, as strict JSON can show it."""
    return as_json(thaw(entry.value))
