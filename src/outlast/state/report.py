"""Turns a run's history into its task state, and journal entries into log lines."""

import shlex
from collections.abc import Container, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from outlast.state import task_state as public
from outlast.state.call import Call
from outlast.state.data import as_json, thaw
from outlast.state.entry import CHECKPOINTS, STATUS_AFTER, Entry, call_id
from outlast.state.history import MAX_CRASHES, History
from outlast.state.ledger import LedgerEntry

_DOUBTS = (
    "may or may not have happened. Find out which, then resolve it with --done JSON if it did, "
    "and --retry or --fail if it did not",
    "happened, but it has no result that fits its annotation. Give it one with --done JSON",
)


@dataclass
class Report:
    id: str
    history: History
    abandoned: bool = False
    """The journal says that it is running, but its worker has gone."""
    flags: str = ""
    """What a command needs to reach this store."""
    served: bool = False
    """A live worker would execute the run if it were queued."""
    spent: dict[str, float] | None = None
    """With its descendants, if that is known."""
    now: float = 0.0
    parent: str | None = None
    childs_fix: list[str] | None = None
    """What a child that it waits for needs from a person."""

    def task_state(self, *, outputs: bool = True, effects: bool = True) -> public.TaskState:
        history, created, last = self.history, self.history.created, self.history.status_entry
        pending = list(self._pending())
        return public.TaskState(
            id=self.id,
            task=created.name,
            parent=self.parent,
            status=history.status,
            reason=last.meta.get("reason"),
            next=self.next_command(),
            wake_at=moment(last.meta["wake_at"]) if last.meta.get("wake_at") else None,
            goal=created.meta["goal"],
            input=_shown(created),
            constraints=created.meta["constraints"],
            notes=[entry.meta["note"] for entry in history.rewinds if entry.meta["note"]],
            values={name: _shown(event) for name, event in history.events.items()},
            checkpoint=history.checkpoint,
            current_step=pending[0].name if pending else None,
            outputs=list(self.outputs()) if outputs else [],
            pending=pending,
            effects=[*map(self.effect, history.ledger.entries.values())] if effects else [],
            budget=public.Budget(limit=history.budget, spent=self.spent or history.spent),
            deadline=moment(history.deadline) if history.deadline else None,
            workspace=self._workspace(),
            recoveries=[public.Recovery(**recovery) for recovery in history.recoveries],
            divergence=last.meta.get("divergence"),
            result=_shown(last) if last.kind == "done" else None,
            error=last.meta.get("error"),
        )

    def command(self, verb: str, *words: str) -> str:
        """A command about this run, to be typed as it stands."""
        return shlex.join(["outlast", verb, self.id, *words]) + self.flags

    def next_command(self) -> str | None:
        history = self.history
        if fix := self.fix():
            return shlex.join(["outlast", *fix]) + self.flags
        attended = self.served or (history.status == "running" and not self.abandoned)
        if history.status in ("done", "cancelled") or (attended and history.status != "failed"):
            return None
        if attended:
            return self.command("resume")
        return f"{history.command} --id {shlex.quote(self.id)}{self.flags}"

    def fix(self) -> list[str] | None:
        """The words of the command that gives the run what it needs from a person."""
        status, meta = self.history.status, self.history.status_entry.meta
        if status in ("done", "cancelled"):
            return None
        if meta.get("fix"):
            return list(meta["fix"])
        if meta.get("reason") == "diverged":
            return ["resume", self.id, "--accept"]
        if status == "paused" or meta.get("reason") == "crash_loop":
            return ["resume", self.id]
        for doubted in self.history.doubts():
            verdict = ["--done", "null"] if doubted.status == "unstored" else ["--retry"]
            return ["resolve", self.id, call_id(doubted.call.number), *verdict]
        return self._answer() or self.childs_fix if status in ("running", "waiting") else None

    def _answer(self) -> list[str] | None:
        waits = [(call, call.wait) for call in self.waits() if call.wait]
        for call, wait in waits:
            if "question" in wait:
                return ["approve", self.id, call_id(call.number)]
        for _, wait in waits if self.history.status == "waiting" else ():
            if "signal" in wait and wait["until"] is None:
                return ["signal", self.id, wait["signal"]]
        return None

    def waits(self) -> list[Call]:
        """Those that nothing has answered yet."""
        calls = self.history.open_calls()
        return [call for call in calls if call.wait and not (call.accepted or call.resolution)]

    def failed_children(self) -> set[str]:
        """Those whose failures ended the run."""
        calls = (self.history.calls[n] for n in self.history.status_entry.meta.get("ended_by", ()))
        outcomes = (call.outcome for outer in calls for call in outer.family() if call.outcome)
        return {outcome.meta["child"] for outcome in outcomes if "child" in outcome.meta}

    def explanation(self) -> str:
        """Why a run that has no result is not going on, and what to type."""
        why, command = self.why(self.history.status_entry), self.next_command()
        text = f"Run {self.id!r} is {self.history.status}." + (f" {why}" if why else "")
        return text + (f" Next: {command}" if command else "")

    def why(self, ending: Entry) -> str:
        meta, reason = ending.meta, ending.meta.get("reason")
        if "child" in meta:
            return f"It waits for its child {meta['child']!r}, which is parked ({reason})."
        if divergence := meta.get("divergence"):
            asked, recorded = divergence["asked"], divergence["recorded"]
            return (
                f"The task asks for {asked['name']}({asked['arguments']}), but no longer for "
                f"{recorded['name']}({recorded['arguments']}), which it might repeat. Put back "
                "the code that made that call, or accept the change."
            )
        for effect in self.history.doubts() if reason == "in_doubt" else ():
            doubt = _DOUBTS[effect.status == "unstored"]
            return f"{effect.call.name}({effect.call.preview}) {doubt}."
        if reason == "crash_loop":
            return f"Its worker died {MAX_CRASHES} times with no new checkpoint. Find the cause."
        if reason in ("budget", "deadline"):
            owner = meta["fix"][1]
            whose = f"its {reason}" if owner == self.id else f"the {reason} of run {owner!r}"
            return f"It has reached {whose}."
        return str(meta["error"]["message"]) if "error" in meta else ""

    def outputs(self, besides: Container[int] = ()) -> Iterator[public.Output]:
        calls = self.history.calls.values()
        results = [call.result for call in calls if call.result and call.number not in besides]
        for entry in sorted(results, key=lambda entry: entry.seq):
            yield public.Output(
                call=call_id(entry.call or 0),
                name=entry.name,
                checkpoint=entry.checkpoint or 0,
                result=_shown(entry),
            )

    def _pending(self) -> Iterator[public.Pending]:
        over = self.history.status in ("done", "cancelled")
        for call in self.history.open_calls():
            pending = self._pending_call(call)
            if pending.status == "in_doubt" or not (over or call.accepted or call.role == "query"):
                yield pending
        for reply, names in () if over else self.history.expected.values():
            for place, name in enumerate(names, 1):
                yield public.Pending(
                    call=f"{call_id(reply.call or 0)}.{place}",
                    name=name,
                    status="requested",
                    attempts=0,
                    since=moment(reply.time),
                    age_s=self._age(reply.time),
                )

    def _pending_call(self, call: Call) -> public.Pending:
        effect, retry = self.history.ledger.of(call), None
        status: Any = "interrupted"
        wait = call.wait or {}
        if call.resolution:
            status = "resolved"
        elif wait or (call.children and self.history.status == "waiting" and not call.retry):
            status = "waiting"
        elif call.in_flight and self.history.status == "running" and not self.abandoned:
            status = "running"
        elif call.retry and not call.in_flight:
            status, meta = "retrying", call.retry.meta
            retry = public.NextAttempt(
                at=moment(meta["at"]), rule=meta["rule"], error=meta["error"]
            )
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
            wake_at=moment(wait["until"]) if wait.get("until") else None,
            **{name: wait.get(name) for name in ("question", "signal", "child")},
        )

    def _age(self, since: float) -> float:
        return round(max(0.0, self.now - since), 3)

    def effect(self, effect: LedgerEntry) -> public.Effect:
        cut_off = effect.status == "started" and self.abandoned
        return public.Effect(
            call=call_id(effect.call.number),
            name=effect.call.name,
            key=effect.key,
            arguments=_shown(effect.intent),
            status="in_doubt" if cut_off else effect.status,
        )

    def _workspace(self) -> public.Workspace:
        if not (snapshot := self.history.snapshot):
            return public.Workspace()
        return public.Workspace(
            snapshot=snapshot.digest.hex(), files=snapshot.files, bytes=snapshot.size
        )


_LOGGED = (
    "cause",
    "reason",
    "error",
    "verdict",
    "divergence",
    "at",
    "wake_at",
    "to",
    "note",
    "message",
    "wait",
)


def log_line(entry: Entry) -> public.LogLine:
    meta = entry.meta
    value = {field: meta[field] for field in _LOGGED if field in meta} | meta.get("recovery", {})
    if entry.kind == "event":
        name, value = entry.name, _shown(entry)
    elif entry.kind in CHECKPOINTS:
        name = "checkpoint"
        value |= {"checkpoint": entry.checkpoint, "name": entry.name, "kind": entry.kind}
    elif entry.kind in STATUS_AFTER:
        name = entry.kind
        value |= {"checkpoint": meta["from"]} if "from" in meta else {}
    else:
        name = f"call.{entry.kind}" if entry.call else f"run.{entry.kind}"
        value["name"] = entry.name
        if entry.kind == "half_done":
            value["of"] = call_id(meta["of"]) if meta["of"] else None
    if "call" in meta:
        _, value["role"], value["arguments"], _ = meta["call"]
    return public.LogLine(
        seq=entry.seq,
        time=moment(entry.time),
        name=name,
        call=call_id(entry.call) if entry.call else None,
        attempt=meta.get("attempt", 1) if entry.call else None,
        value=value,
        emitted=entry.kind == "event",
    )


def moment(timestamp: float) -> datetime:
    return datetime.fromtimestamp(timestamp, UTC)


def _shown(entry: Entry) -> Any:
    return as_json(thaw(entry.value))
