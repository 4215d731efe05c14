"""Compares a trial with the clean runs, and names the likely cause of each difference."""

from collections import Counter
from typing import Literal

from outlast.drill.baseline import Baseline, bodies_by_name
from outlast.drill.outcome import Facts, Outcome
from outlast.drill.trace import EFFECTS, Mark

MAX_DIFFERENCES = 10
WIDTH = 200

STATE_OUTSIDE = (
    "The task relies on something that a new worker does not have, such as a global that a step "
    "sets, or a file outside the workspace. Return it from the step, or write it under "
    "outlast.workspace()."
)
SERVICE_MEMORY = (
    "A service was restarted from its command, without what it had in memory. Have it keep its "
    "state in files, or save its memory: --sandbox gvisor --image IMAGE --ram call"
)
STAND_IN = "If the file only stands in for a service, have the world create it or list it."
UNSTABLE_ARGUMENTS = (
    "A call's arguments differ on replay: they hold a clock, a random value, a global or a model's "
    "reply that no step recorded, or new code has changed them. Work them out in a step, use "
    "outlast.now() and outlast.uuid(), or leave them out with match=. A LangGraph graph keeps what "
    "its nodes returned only under outlast's own invoke and ainvoke."
)
REWORDED = (
    "A person approved one thing, and the task went on with another. The question holds a value "
    "that no step recorded, such as a model's reply, a clock or a random number."
)
OUTLAST_ITSELF = "This breaks one of outlast's own guarantees, or the disk does not honour fsync."
IN_THE_BODY = (
    "The task's own body changes the world, and that runs again on every resume. Move the change "
    "into an @outlast.effect."
)
_RAN_TWICE = {
    "idempotent": "{name} is marked idempotent=True, but its receiver took it twice. Send "
    "outlast.idempotency_key() with it, or give it reconcile= instead.",
    "reconciled": "The reconcile hook of {name} raised NotDone for something that had happened. "
    "Have it look for outlast.idempotency_key().",
    "step": "If the step {name} is what changes the world, mark it @outlast.effect: a step that is "
    "cut short runs again.",
}
NEVER_SENT = (
    "The reconcile hook of {name} returned a result for something that had not happened. Have it "
    "raise outlast.NotDone when it finds nothing."
)
ASKS = (
    "Nothing was repeated, but a person or the model would have to decide. Give the effect "
    "idempotent=True or reconcile=, or the command idempotent=True."
)


class Judge:
    """Checks one trial's outcome, and holds the problems and the advice that it found."""

    def __init__(self, baseline: Baseline, outcome: Outcome, *, upgraded: bool) -> None:
        self._baseline, self._outcome = baseline, outcome
        self.problems: list[str] = []
        self.notes: list[str] = []
        self._advice: dict[str, None] = {}
        # A thawed worker may run a body, so long as it commits nothing.
        thawed_at = next((m.time for m in outcome.marks if m.kind == "thawed"), float("inf"))
        self._marks = [mark for mark in outcome.marks if mark.time < thawed_at]
        self._late = [mark for mark in outcome.marks if mark.time >= thawed_at]
        for warning in outcome.rewordings:
            self._problem(warning, REWORDED)
        self._check_reruns()
        self._check_duplicates()
        self._check_ending()
        if outcome.status == "done" and not outcome.asked:
            self._check_omissions(upgraded)
            self._check_facts()
        if outcome.restarted_a_service and STATE_OUTSIDE in self._advice:
            self._advice = {SERVICE_MEMORY: None} | self._advice

    @property
    def verdict(self) -> Literal["resumed", "asked", "failed"]:
        return "failed" if self.problems else "asked" if self._outcome.asked else "resumed"

    @property
    def advice(self) -> list[str]:
        return [ASKS] if self.verdict == "asked" else [*self._advice]

    def _problem(self, text: str, *advice: str) -> None:
        self.problems.append(text)
        self._advice |= dict.fromkeys(advice)

    def _check_reruns(self) -> None:
        kept = set()
        for mark in self._marks:
            if mark.kind == "kept":
                kept.add(mark.call)
            elif mark.kind == "began" and mark.call in kept:
                self._problem(f"{mark.name} had been committed, and ran again.", OUTLAST_ITSELF)
            elif mark.kind == "read lost":
                text = f"It read {mark.detail}, which a step wrote on the machine that has gone."
                self._problem(text, STATE_OUTSIDE, STAND_IN)

    def _check_duplicates(self) -> None:
        for item, times in self._baseline.extra(self._outcome.world).items():
            if self._baseline.expects(item):
                self._problem(
                    f"Duplicate in the world{_times(times)}: {_brief(item)}",
                    *self._advice_on_duplicates(),
                )
            else:
                self._problem(f"Not in the clean run's world: {_brief(item)}", STATE_OUTSIDE)

    def _advice_on_duplicates(self) -> list[str]:
        """Advise on each call whose body ran in more than one worker."""
        bodies = [mark for mark in self._marks if mark.kind == "began" and mark.role != "query"]
        workers = Counter(call for call, _ in {(mark.call, mark.worker) for mark in bodies})
        twice = {(m.name, m.role) for m in bodies if workers[m.call] > 1}
        if any(role == "effect" for _, role in twice):
            return [OUTLAST_ITSELF]
        advice = [
            _RAN_TWICE.get(role, _RAN_TWICE["step"]).format(name=n) for n, role in sorted(twice)
        ]
        return advice if any(role in EFFECTS for _, role in twice) else [*advice, IN_THE_BODY]

    def _check_ending(self) -> None:
        outcome = self._outcome
        if outcome.worker_problem:
            self._problem(outcome.worker_problem)
        elif outcome.reason == "diverged":
            self._problem(f"The run diverged. {outcome.why}", UNSTABLE_ARGUMENTS, STATE_OUTSIDE)
        elif outcome.status == "lost":
            self._problem(f"The run was lost. {outcome.why}", OUTLAST_ITSELF)
        elif outcome.status != "done" and not outcome.asked:
            self._problem(f"The run ended {outcome.status}. {outcome.why}", STATE_OUTSIDE)

    def _check_omissions(self, upgraded: bool) -> None:
        began = {mark.call for mark in self._marks if mark.kind == "began"}
        unsent = {m.name for m in self._marks if m.role == "reconciled" and m.call not in began}
        advice = [NEVER_SENT.format(name=name) for name in sorted(unsent)] or [STATE_OUTSIDE]
        bodies = bodies_by_name(self._marks)
        for name, count in self._baseline.bodies.items():
            if bodies[name] < count and not upgraded:  # New code may drop a step.
                self._problem(f"{name} was skipped{_times(count - bodies[name])}.", *advice)
        for item, times in self._baseline.missing(self._outcome.world).items():
            self._problem(f"Missing from the world{_times(times)}: {_brief(item)}", *advice)

    def _check_facts(self) -> None:
        differences = []
        for name, clean, found in self._baseline.differences(self._outcome.facts):
            if name in self._outcome.service_files:
                self.notes.append(f"Ignored: {name}, which a service wrote.")
            else:
                differences.append((name, clean, found))
        for name, clean, found in differences[:MAX_DIFFERENCES]:
            text = f"{name} is {_brief(found)}, and was {_brief(clean)} in the clean run."
            self._problem(text, *self._advice or [STATE_OUTSIDE])
        if more := differences[MAX_DIFFERENCES:]:
            self._problem(f"And {len(more)} more differences.")

    def check_thawed(self, world: list[Facts], committed: bool) -> None:
        """Check what a frozen worker did when it ran again, after another had finished the run."""
        ended = {mark.call for mark in self._late if mark.kind in ("began", "thawed")}
        if committed or any(mark.kind == "kept" and mark.call in ended for mark in self._late):
            self._problem("A worker that had lost its lease committed.", OUTLAST_ITSELF)
        late = self._baseline.extra(world) - self._baseline.extra(self._outcome.world)
        for item in late:
            if _had_an_effect_in_flight(self._marks):
                self.notes.append(
                    f"The thawed worker sent this late: {_brief(item)}. Only a receiver that "
                    "honours outlast.idempotency_key() can stop that."
                )
            else:
                steps = {m.name for m in self._late if m.kind == "began"}
                advice = [_RAN_TWICE["step"].format(name=name) for name in sorted(steps)]
                self._problem(f"Duplicate in the world: {_brief(item)}", *advice, IN_THE_BODY)


def _had_an_effect_in_flight(marks: list[Mark]) -> bool:
    """Whether the first worker may have been stopped between an effect's intent and its end."""
    first = [mark for mark in marks if mark.worker == 1 and mark.role in EFFECTS]
    ended = {mark.call for mark in first if mark.kind == "after-body"}
    ended |= {mark.call for mark in first if (mark.kind, mark.detail) == ("stopped", "before")}
    # An intent may have landed an instant before the freeze, with no mark of it yet.
    return any(mark.kind == "before" and mark.call not in ended for mark in first)


def _times(count: int) -> str:
    return f" ({count} times)" if count > 1 else ""


def _brief(text: str | None) -> str:
    return "absent" if text is None else text if len(text) <= WIDTH else f"{text[: WIDTH - 1]}…"
