"""Turns a run's history into its task state, and journal entries into log lines."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from outlast.state import task_state as public
from outlast.state.call import Call
from outlast.state.data import as_json, thaw
from outlast.state.entry import CHECKPOINTS, STATUS_AFTER, Entry, call_id
from outlast.state.history import History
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

    def task_state(self, *, outputs: bool = True) -> public.TaskState:
        history, created, last = self.history, self.history.created, self.history.status_entry
        pending = list(self._pending())
        return public.TaskState(
            id=self.id,
            task=created.name,
            parent=created.meta.get("parent"),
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
            outputs=list(self._outputs()) if outputs else [],
            pending=pending,
            effects=[self.effect(effect) for effect in history.ledger.entries.values()],
            budget=public.Budget(limit=history.budget, spent=history.spent),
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
        reason = history.status_entry.meta.get("reason")
        if history.status in ("done", "cancelled"):
            return None
        if reason == "diverged":
            return self.command("resume", "--accept")
        if reason == "budget":
            return self.command("resume", *self._doubled_budget())
        if reason == "deadline":
            return self.command("resume", "--deadline", "1h")
        if history.status == "paused":
            return self.command("resume")
        for doubted in self.doubts():
            verdict = ["--done", "null"] if doubted.status == "unstored" else ["--retry"]
            return self.command("resolve", call_id(doubted.call.number), *verdict)
        if history.status == "running" and not self.abandoned:
            return None
        return f"{history.command} --id {shlex.quote(self.id)}{self.flags}"

    def explanation(self) -> str:
        """Why a run that has no result is not going on, and what to type."""
        meta, why = self.history.status_entry.meta, ""
        if divergence := meta.get("divergence"):
            asked, recorded = divergence["asked"], divergence["recorded"]
            why = (
                f": the task asks for {asked['name']}({asked['arguments']}), but no longer for "
                f"{recorded['name']}({recorded['arguments']}), which it might repeat. Put back "
                "the code that made that call, or accept the change"
            )
        elif meta.get("reason") == "in_doubt" and self.doubts():
            effect = self.doubts()[0]
            doubt = _DOUBTS[effect.status == "unstored"]
            why = f": {effect.call.name}({effect.call.preview}) {doubt}"
        elif meta.get("reason") in ("budget", "deadline"):
            why = f": it has reached its {meta['reason']}"
        command = self.next_command()
        return f"Run {self.id!r} is {self.history.status}{why}." + (
            f" Next: {command}" if command else ""
        )

    def _doubled_budget(self) -> Iterator[str]:
        for unit, limit in self.history.budget.items():
            if (spent := self.history.spent.get(unit, 0)) >= limit:
                yield from ("--budget", f"{unit}={2 * spent or 1:.10g}")

    def doubts(self) -> list[LedgerEntry]:
        """The effects that only a person can settle."""
        effects = (self.history.ledger.of(call) for call in self.history.open_calls())
        return [effect for effect in effects if effect and effect.call.asks and not effect.settled]

    def _outputs(self) -> Iterator[public.Output]:
        results = [call.result for call in self.history.calls.values() if call.result]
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
                )

    def _pending_call(self, call: Call) -> public.Pending:
        effect, retry = self.history.ledger.of(call), None
        status: Any = "interrupted"
        if call.in_flight and self.history.status == "running" and not self.abandoned:
            status = "running"
        elif call.retry and not call.in_flight:
            status, meta = "retrying", call.retry.meta
            retry = public.NextAttempt(
                at=moment(meta["at"]), rule=meta["rule"], error=meta["error"]
            )
        elif effect and not effect.settled:
            status = "in_doubt"
        elif call.resolution:
            status = "resolved"
        return public.Pending(
            call=call_id(call.number),
            name=call.name,
            status=status,
            attempts=call.attempts + (retry is None),
            retry=retry,
            since=moment(call.since),
        )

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
