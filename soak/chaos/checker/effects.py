"""No effect is repeated beyond the documented limit, and none is made up or missing.

The limit: a worker that is frozen or cut off between its lease check and its request sends that
request late. A repeat passes only if the evidence shows each part of that.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from soak.chaos import script
from soak.chaos.checker.reading import Tenure, finding, outcomes, processes, tenures
from soak.chaos.evidence import Entry, Evidence, Fault, Request
from soak.figures import Figure

_HOLD_UPS = ("freeze", "cut from the database", "cut from everything", "destroy")
"""A machine is cut off before it is destroyed, and its kernel may still have a request to send."""
CLOCK_S = 0.05
"""A worker stamps entries with its estimate of the database's clock."""


@dataclass
class Effect:
    """All that is known of one call, in one turn of one run."""

    sends: list[Request] = field(default_factory=list)
    denials: list[Request] = field(default_factory=list)
    """The times that the world was asked, and said that it had not happened."""
    intents: list[tuple[Entry, Tenure]] = field(default_factory=list)
    succeeded: bool = False


class _Judge:
    def __init__(self, evidence: Evidence) -> None:
        self._evidence, self._processes = evidence, processes(evidence)
        self.dropped = self.late = 0

    def objections(self, name: str, effect: Effect) -> Iterator[str]:
        sends = effect.sends
        if effect.succeeded and not sends:
            yield "recorded as done, but never arrived"
        if len({send.key for send in sends}) > 1:
            yield "sent under several keys"
        for process in {send.process for send in sends}:
            intents = [intent for intent, _ in self._intents_of(process, effect)]
            own = [send for send in sends if send.process == process]
            if not _each_follows_an_intent(own, intents):
                yield f"sent by {process} without an intent of its own"
        if len(sends) > 1:
            yield from self._to_repeats(name, effect)

    def _to_repeats(self, name: str, effect: Effect) -> Iterator[str]:
        repeats = len(effect.sends) - 1
        if name == "publish":  # Its receiver drops a repeated key.
            self.dropped += repeats
        elif name != "charge" and self._count_late(effect) >= repeats:  # Nobody retries a charge.
            self.late += repeats
        else:
            arrivals = ", ".join(f"{send.process} at {send.time:.3f}" for send in effect.sends)
            yield f"repeated, and not shown to be late: {arrivals}"

    def _intents_of(self, process: str, effect: Effect) -> list[tuple[Entry, Tenure]]:
        """A worker that died before its first result has no known process, and may be any."""
        known = any(process in names for names in self._processes.values())
        names = {process} if known else set()
        return [pair for pair in effect.intents if self._processes[pair[1].worker] == names]

    def _count_late(self, effect: Effect) -> int:
        """One intent excuses one request."""
        excuses = set[int]()
        for send in effect.sends:
            for intent, tenure in self._intents_of(send.process, effect):
                if intent.seq not in excuses and self._was_late(send, intent, tenure, effect):
                    excuses.add(intent.seq)
                    break
        return len(excuses)

    def _was_late(self, send: Request, intent: Entry, tenure: Tenure, effect: Effect) -> bool:
        if tenure.end is None or tenure.cause != "lease_expired":
            return False
        lost_at = tenure.end.time
        held_up = any(_holds_up(fault, intent, lost_at, send) for fault in self._evidence.faults)
        # A successor must wait one more lease before it reconciles. An operator is not made to.
        wait = self._evidence.lease if intent.name == "notify" else 0
        looks = (denial.time for denial in effect.denials)
        return held_up and any(lost_at + wait - CLOCK_S <= look <= send.time for look in looks)


def _holds_up(fault: Fault, intent: Entry, lost_at: float, send: Request) -> bool:
    """It struck between the lease check and the takeover, and the request came only after it."""
    return (
        fault.kind in _HOLD_UPS
        and fault.process == send.process
        and intent.time - CLOCK_S <= fault.began <= lost_at + CLOCK_S
        and fault.ended <= send.time
    )


def _each_follows_an_intent(sends: list[Request], intents: list[Entry]) -> bool:
    return len(sends) <= len(intents) and all(
        intent.meta["key"] == send.key and intent.time - CLOCK_S <= send.time
        for send, intent in zip(sends, intents, strict=False)
    )


def _gather(evidence: Evidence) -> dict[tuple[str, str], Effect]:
    effects: dict[tuple[str, str], Effect] = defaultdict(Effect)
    for request in evidence.requests:
        if request.verb == "send":
            effects[request.run, request.call].sends.append(request)
        elif not request.known:
            effects[request.run, request.call].denials.append(request)
    for id, run in evidence.runs.items():
        calls: dict[int | None, str] = {}
        for tenure in tenures(run):
            for intent in (entry for entry in tenure.entries if entry.kind == "intent"):
                if intent.value:  # Only an effect's first intent has its arguments.
                    calls[intent.call] = intent.value["call"]
                effects[id, calls.get(intent.call, intent.name)].intents.append((intent, tenure))
        for call, receipt in outcomes(run):
            if call.split()[0] in script.EFFECTS:
                effects[id, call].succeeded = receipt != "InDoubt"
    return effects


def not_repeated(evidence: Evidence) -> Figure:
    judge, effects = _Judge(evidence), _gather(evidence)
    wrong = [
        f"{run} {call}: {objection}"
        for (run, call), effect in effects.items()
        for objection in judge.objections(call.split()[0], effect)
    ]
    text = (
        f"{len(effects):,}; {judge.dropped} repeats dropped by key, "
        f"{judge.late} shown to be late requests, within the limit"
    )
    return finding("effects", text, wrong)
