"""Plays the person who looks after the runs, and who types only the commands that they offer."""

from collections import Counter

from outlast.runtime.requests import controls
from outlast.state.data import freeze
from outlast.state.errors import UsageError
from outlast.state.request import Request

MOST_FAILURES = 10
"""Some programs cannot succeed, such as one whose timeout is too short."""


class Person:
    def __init__(self, simulation):
        self._simulation, self._store = simulation, simulation.store
        self._model, self._random = simulation.model, simulation.random
        self._to_look_at = set()
        self._failures = Counter()

    def notice(self, run):
        at_rest = run.status in ("waiting", "paused", "parked", "failed", "cancelled")
        if (at_rest or run.needs_person) and run.id not in self._to_look_at:
            self._to_look_at.add(run.id)
            delay = self._random.choice((0.01, 0.3, 1.5))
            self._simulation.clock.after(delay, lambda: self._look(run))

    def ask(self, run, request):
        """Posts a request, unless the run is in no state for it. Returns whether it did."""
        try:
            controls.answer(self._store.report(run), request)
        except UsageError:
            return False
        self._store.post(run, request)
        return True

    def cancel(self, run):
        if posted := self.ask(run, Request("cancel", {"served": True})):
            self._model.cancelled(run.id)
        return posted

    def signal(self, run):
        value = freeze(self._simulation.new_name())
        self._store.post(run, Request("signal", {"name": "go", "key": None}, value))

    def _look(self, run):
        self._to_look_at.remove(run.id)
        if run.inbox:
            return  # The answer will be noticed.
        report = self._store.report(run)
        parked = report.history.parked
        reason = parked.reason if parked and not parked.child else None
        careless = self._simulation.ran_careless_code(run)
        self._model.stopped(run.id, run.status, reason, careless=careless)
        if parked and parked.child and not parked.child.startswith(f"{run.id}/"):
            # A child tells only its own parent that it has moved on, and not that run's forks.
            self.ask(run, Request("resume", {}))
        elif words := report.fix():
            self._type(run, report, *words)
        elif run.status == "failed":
            self._failures[run.id] += 1
            if self._failures[run.id] > MOST_FAILURES:
                self.cancel(run)
            else:
                self.ask(run, Request("resume", {}))

    def _type(self, run, report, verb, id, *words):
        target = self._store.runs[id]
        match verb, words:
            case "resume", ("--budget", total):
                self._raise_budget(target, total)
            case _ if target is not run:
                pass  # The child offers the same command.
            case "resume", _:
                # With `--accept`, the other way out is to put back the code, as a new worker does.
                self.ask(run, Request("resume", {}))
            case "approve", (call,):
                self.ask(run, Request("approve", {"call": call, "granted": True}))
            case "signal", _:
                self.signal(run)
            case "resolve", (call, *_):
                self._resolve(run, report, call)

    def _raise_budget(self, owner, total):
        unit, amount = total.split("=")
        self.ask(owner, Request("limits", {"budget": {unit: float(amount)}}))
        for run in [*self._store.runs.values()]:
            if owner in self._store.lineage(run) and run.status == "parked":
                self.ask(run, Request("resume", {}))

    def _resolve(self, run, report, call):
        """Finds out the truth, once no old worker is left that might still send the effect."""
        if self._simulation.has_stale_workers(run):
            return self.notice(run)
        effects = map(report.effect, report.history.ledger.entries.values())
        effect = next(
            effect for effect in effects if effect.call == call and effect.status != "not_done"
        )
        receipt = self._model.receipt(run.id, effect.key)
        verdict = "done" if receipt else self._random.choice(("retry", "retry", "fail"))
        arguments = {"call": call, "verdict": verdict, "seen": report.history.mark(call)}
        return self.ask(run, Request("resolve", arguments, freeze(receipt) if receipt else None))
