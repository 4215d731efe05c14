"""One scenario: a generated program on a fleet of virtual workers, with faults at random events."""

import itertools
import math
from collections import Counter
from functools import partial
from random import Random
from typing import NamedTuple
from unittest.mock import patch

from outlast.runtime.requests import rewinding
from outlast.runtime.scheduling import past, scheduler
from outlast.state import call as stored
from outlast.state.data import freeze
from outlast.state.entries import Created
from outlast.state.errors import UsageError
from outlast.state.request import Request
from tests.simulation.deploys import Deploy
from tests.simulation.driver import LEASE_S, Execution, KnownLimit
from tests.simulation.model import Model, Violation
from tests.simulation.person import Person
from tests.simulation.programs import SITES, Call, Generator
from tests.simulation.store import Store
from tests.simulation.tasks import Clock

FAULTS = {
    "crash": 8,
    "lost machine": 2,
    "lost reply": 4,
    "expired lease": 3,
    "freeze": 3,
    "drain": 3,
    "harmless deploy": 2,
    "reworded call": 0.5,
    "effect in the past": 0.7,
    "pause": 2,
    "cancel": 0.5,
    "rewind": 1.5,
    "fork": 0.7,
}
"""How often each is chosen. Each has a method of `Simulation`, which says whether it struck."""

MOST_FAULTS = 16
MOST_EVENTS = 30_000
"""After the last fault. A run that needs more is going round in circles."""

_SETS_IN_A_FIXED_ORDER = patch.object(stored.Call, "__hash__", lambda call: call.number)
"""Otherwise a set of calls is ordered by their addresses in memory, which no seed repeats."""
_NO_FILES_IN_PREVIEWS = patch.object(rewinding, "file_changes", lambda *_: [])
"""The simulated store has no blobs to compare."""


class Simulation:
    def __init__(self, seed):
        self.random, self.clock = Random(seed), Clock()
        self.model = Model(lambda: self.clock.now, LEASE_S)
        self.store = Store(self.clock, self.random, self.model, self._changed, seed)
        self.faults = Counter()
        self.log = []
        """The time, the kind and the run of each fault."""
        self.reached = set()
        """The states of calls, and the phases of executions."""
        self._person = Person(self)
        self._names = itertools.count(1)
        self._executions = {}
        """By lease, those whose processes are alive."""
        self.reporting = None
        """The execution whose scheduler is at work."""
        self._careless_deploys, self._ran_careless_code = {}, set()

    def run(self, program=None):
        """Runs this program, or a generated one. Raises `Violation` if a guarantee is broken."""
        # Generated runs are short, so in half of the scenarios short runs stay in memory too.
        stay = {"STAY_MIN_CALLS": self.random.choice((1, 100)), "STAY_PER_CALL_S": 0.5}
        self.create("run", program or Generator(self.random).program())
        try:
            with (
                patch.multiple(scheduler, **stay),
                patch.object(past, "defined_names", self._defined_names),
                _SETS_IN_A_FIXED_ORDER,
                _NO_FILES_IN_PREVIEWS,
            ):
                self._inject_faults()
                self._advance(MOST_EVENTS)
            self.model.finished({id: run.status for id, run in self.store.runs.items()})
        finally:
            for execution in [*self._executions.values()]:
                self._kill(execution)

    def _inject_faults(self):
        random = self.random
        gap = random.choice((12, 30, 80))
        for _ in range(MOST_FAULTS):
            goes_on = self._advance_to_next_fault(gap)
            if not goes_on and random.random() < 0.5:
                return
            runs = [*self.store.runs.values()]
            run = random.choice([run for run in runs if run.lease] or runs)
            if random.random() < 0.2 and goes_on:
                self._person.signal(run)
            kinds = [*FAULTS] if goes_on else ["rewind", "fork", "harmless deploy"]
            [kind] = random.choices(kinds, [FAULTS[kind] for kind in kinds])
            if getattr(self, "_" + kind.replace(" ", "_"))(run):
                self._count(kind, run)

    def _advance_to_next_fault(self, gap):
        """Most can go wrong around an effect, so many faults wait for one to start."""
        if self.random.random() < 0.3:
            begun = self.model.effects_begun
            for _ in range(gap):
                if self.model.effects_begun > begun or not self.clock.step():
                    return self._advance(self.random.randint(0, 3))
        return self._advance(self.random.randint(1, gap))

    def _advance(self, events):
        """Returns False if nothing is left to happen."""
        return all(self.clock.step() for _ in range(events))

    def _count(self, kind, run):
        self.faults[kind] += 1
        self.log.append((self.clock.now, kind, run.id))

    def new_name(self):
        return f"n{next(self._names)}"

    def create(self, id, program, parent=None, inherited=()):
        budget = {"coins": program.budget} if program.budget else None
        created = Created(name="task", value=freeze(0), parent=parent, budget=budget)
        self.store.create(id, program, created, inherited)

    # The fleet.

    def _changed(self, run):
        self._person.notice(run)
        if run.lease is None:
            self._offer(run)
        elif execution := self._holder(run):
            execution.poll_inbox()
            execution.poll_places()

    def _offer(self, run):
        if (due := self._due_at(run)) < math.inf:
            self.clock.after(max(0, due - self.clock.now) + 0.001, partial(self._take_if_due, run))

    def _take_if_due(self, run):
        if run.lease is None and self._due_at(run) <= self.clock.now:
            self._start(run)

    def _due_at(self, run):
        wake_at = math.inf if run.wake_at is None else run.wake_at
        return self.clock.now if run.inbox else min(wake_at, self.store.places.called_at(run))

    def _take_over(self, run, lease, cause):
        if run.lease is lease:
            self._start(run, (cause, self.clock.now))
            if old := self._executions.get(lease):
                old.process.after(self.random.choice((0.01, 0.5, 3)), old.hear_of_lost_lease)

    def _start(self, run, interruption=None):
        execution = Execution(self, run, interruption)
        self._executions[execution.lease] = execution

    def _holder(self, run):
        return self._executions.get(run.lease)

    def left(self, execution):
        """A process ends with its execution, unless it has a thread that could not be stopped."""

        def end():
            if execution.process.tasks:
                execution.process.after(0.5, end)
            else:
                self._kill(execution)

        execution.process.after(0, end)

    def _kill(self, execution):
        del self._executions[execution.lease]
        execution.process.close()

    def has_stale_workers(self, run):
        return any(e.run is run and e.lease is not run.lease for e in self._executions.values())

    # The code that workers have.

    def code_for(self, execution):
        """An execution's program, and the site whose argument it has reworded, if any.

        A careless deploy changes what the task has already passed, and lasts for one execution.
        """
        run = execution.run
        if execution.lease is run.lease:
            self._ran_careless_code.discard(run.id)
            kind = self._careless_deploys.get(run.id)
            if kind and (code := self._careless_code(kind, run, execution.generation)):
                del self._careless_deploys[run.id]
                self._ran_careless_code.add(run.id)
                self._count(kind, run)
                return code
        return run.program, None

    def _careless_code(self, kind, run, generation):
        seen, offset = self.model.runs[run.id], generation * SITES
        if seen.cancelled:
            return None
        if kind == "effect in the past":
            deploy = Deploy(run.program, self.random)
            program = deploy.effect_in_the_past(lambda site: seen.known(site + offset))
            return program and (program, None)
        calls = [node for node in run.program.body if isinstance(node, Call) and not node.ignored]
        sites = [call.site + offset for call in calls if call.has_own_name]
        sites = [site for site in sites if seen.known(site)]
        return sites and (run.program, self.random.choice(sites))

    def ran_careless_code(self, run):
        return run.id in self._ran_careless_code

    def _defined_names(self):
        return self.reporting.program.defined_names()

    # Faults.

    def _crash(self, run, cause="crash", noticed_after=0.01):
        if execution := self._holder(run):
            self._kill(execution)
            self.clock.after(noticed_after, partial(self._take_over, run, run.lease, cause))
        return execution

    def _lost_machine(self, run):
        return self._crash(run, "lease_expired", LEASE_S)

    def _lost_reply(self, run):
        self.store.lose_next_reply = partial(self._count, "lost reply", run)

    def _expired_lease(self, run):
        """The worker is well, but its heartbeats have not been getting through."""
        if execution := self._holder(run):
            self._take_over(run, run.lease, "lease_expired")
        return execution

    def _freeze(self, run):
        if execution := self._holder(run):
            seconds = self.random.choice((0.1, 1, LEASE_S + 0.3, LEASE_S + 1.5, 4 * LEASE_S))
            process = execution.process
            process.frozen_until = max(process.frozen_until, self.clock.now + seconds)
            if seconds > LEASE_S:
                self.clock.after(LEASE_S, partial(self._take_over, run, run.lease, "lease_expired"))
        return execution

    def _drain(self, run):
        execution = self._holder(run)
        if is_executing := execution and execution.scheduler:
            execution.process.after(0, execution.drain)
        return is_executing

    def _harmless_deploy(self, run):
        if program := Deploy(run.program, self.random).harmless():
            run.program = program
            self.model.deployed(run.id)
            self._drain(run)
        return program

    def _reworded_call(self, run):
        self._careless_deploys[run.id] = "reworded call"

    def _effect_in_the_past(self, run):
        self._careless_deploys[run.id] = "effect in the past"

    def _pause(self, run):
        return self._person.ask(run, Request("pause", {}))

    def _cancel(self, run):
        return not self.ran_careless_code(run) and self._person.cancel(run)

    def _rewind(self, run):
        return self._person.ask(run, self._rewind_request(run))

    def _fork(self, run):
        report, request = self.store.report(run), self._rewind_request(run)
        try:
            rewinding.fork(self.store, run, report, request, self.new_name())
        except UsageError:
            return False
        return True

    def _rewind_request(self, run):
        """Chooses a checkpoint, and looks at the preview as a person would."""
        to = self.random.randint(0, run.checkpoint)
        request = rewinding.rewind_request(self.store, run, to, note=None, undo=False)
        preview = rewinding.preview(self.store, run, self.store.report(run), request)
        self.model.previewed(run.id, to, {effect.key for effect in preview.effects})
        return request


class Totals(NamedTuple):
    scenarios: int
    faults: Counter
    reached: set
    cut_short: int
    """The scenarios that met the known limit."""


class ScenarioFailed(AssertionError):
    pass


def simulate(faults, seeds):
    """Runs the scenarios with these seeds, until they have had so many faults."""
    scenarios, counts, reached, cut_short = 0, Counter(), set(), 0
    for seed in seeds:
        if counts.total() >= faults:
            break
        simulation = Simulation(seed)
        try:
            simulation.run()
        except KnownLimit:
            cut_short += 1
        except (Violation, Exception) as error:
            raise ScenarioFailed(
                f"The scenario with seed {seed} failed. {error!r}\n"
                f"Repeat it with: python -m tests.simulation --show {seed}"
            ) from error
        scenarios, counts, reached = (
            scenarios + 1,
            counts + simulation.faults,
            reached | simulation.reached,
        )
    return Totals(scenarios, counts, reached, cut_short)
