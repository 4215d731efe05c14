"""Runs a whole drill: first the clean runs, then a trial for each boundary and scenario."""

import gc
import os
import random
import shutil
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path

from outlast import sync
from outlast.drill.baseline import Baseline
from outlast.drill.canned import CLOCK, CannedResults
from outlast.drill.disk import power_problem, unmount_all
from outlast.drill.outcome import Outcome
from outlast.drill.plan import CUSTOM, RUN, SCENARIOS, Plan
from outlast.drill.pool import in_a_process, in_processes
from outlast.drill.results import DrillReport, Trial, fails
from outlast.drill.scratch import ScratchRun, wait_for_finish
from outlast.drill.trial import TrialRun
from outlast.runtime.declaring.task import Job, Task
from outlast.state.errors import OutlastError, UsageError
from outlast.store.store import Store

BETWEEN_CLEAN_RUNS_S = 1.05
"""Long enough that a timestamp in whole seconds differs between the clean runs."""

Progress = Callable[[int, int], None]
"""A function that is told how many trials have ended, and how many there are."""


def run_drill(plan: Plan, task: Task[..., object], progress: Progress | None = None) -> DrillReport:
    """Run the drill. `task` is the plan's, already loaded, so no worker repeats its imports."""
    began, scenarios = time.monotonic(), _scenarios(plan)
    with tempfile.TemporaryDirectory(prefix="outlast-drill-", ignore_cleanup_errors=True) as name:
        top = Path(name).resolve()
        canned = in_a_process(partial(_prepare, plan, Job(task, plan.input), top))
        gc.freeze()  # Or each fork would copy every page that the collector visits.
        try:
            canned, baseline = _run_clean_twice(plan, canned, top)
            trials = _run_trials(plan, canned, baseline, scenarios, top, progress)
        finally:
            gc.unfreeze()
            unmount_all(top)
    return DrillReport(
        passed=not any(fails(trial, plan.strict) for trial in trials),
        seed=plan.seed,
        trials=trials,
        task=task.name,
        strict=plan.strict,
        ignored=baseline.ignored,
        seconds=round(time.monotonic() - began, 3),
    )


def _scenarios(plan: Plan) -> list[str]:
    """Check the plan's options, and return the scenarios to run."""
    known = (*SCENARIOS, CUSTOM) if plan.stop else SCENARIOS
    if unknown := [name for name in plan.scenarios if name not in known]:
        raise UsageError(f"There is no scenario {unknown[0]!r}. Choose from: {', '.join(known)}")
    if "power" in plan.scenarios and (problem := power_problem()):
        raise UsageError(f"The power scenario cannot run here: {problem}. Leave it out.")
    if plan.sample is not None and plan.sample < 1:
        raise UsageError(f"--sample is 1 or more, not {plan.sample}.")
    if plan.upgrade and "deploy" not in plan.scenarios and not plan.boundary:
        raise UsageError("--upgrade is for the deploy scenario. Add that to --scenario.")
    is_one_trial = plan.boundary and len(plan.scenarios) == 1
    adds_stop = plan.stop and not is_one_trial
    if not (scenarios := [*dict.fromkeys([*plan.scenarios, *[CUSTOM] * bool(adds_stop)])]):
        raise UsageError(f"Name a scenario. Choose from: {', '.join(known)}")
    return scenarios


def _prepare(plan: Plan, job: Job[object], top: Path) -> CannedResults:
    """Make the store that every run starts from, and read the answers in the recording."""
    # Whatever OUTLAST_BLOBS says: a scratch store must leave nothing in the user's bucket.
    connect = partial(sync.connect, blobs="", workdir=top / "work", sandbox=plan.sandbox)
    with connect(top / "template") as client:
        run = client.start(job, id=RUN, source=plan.source, image=plan.image, ram=plan.ram)
        for name, value in plan.signals:
            run.signal(name, value)
    canned = CannedResults()
    if plan.recording:
        with connect(top / "recording") as client:
            root = client.import_(plan.recording).id
        with closing(Store(top / "recording")) as store:
            canned.learn(store, root, plan.canned)
        canned.closed = True
    return canned


def _run_clean_twice(
    plan: Plan, canned: CannedResults, top: Path
) -> tuple[CannedResults, Baseline]:
    """Make the baseline from two clean runs, after one that collects models' answers if needed."""

    def clean(number: int) -> tuple[Outcome, CannedResults]:
        return in_a_process(partial(_clean_run, plan, canned, top / f"clean-{number}"))

    had_results = canned.closed
    first, canned = clean(1)
    if unused := set(plan.canned) - {mark.name for mark in first.marks}:
        raise UsageError(f"--canned names {min(unused)!r}, which the task never calls.")
    if canned.has_a_model and not had_results:
        first, _ = clean(2)  # A canned step emits nothing, so both clean runs must be canned.
    time.sleep(BETWEEN_CLEAN_RUNS_S)
    return canned, Baseline(first, clean(3)[0])


def _clean_run(plan: Plan, canned: CannedResults, directory: Path) -> tuple[Outcome, CannedResults]:
    with ScratchRun(plan, canned, directory, workers=1) as scratch:
        scratch.workers[0].start(scratch.orders)
        outcome = scratch.outcome(wait_for_finish(scratch.workers[0], None))
        if any(mark.kind == "refused" for mark in outcome.marks):
            raise UsageError(outcome.why)
        if outcome.worker_problem or outcome.status != "done":
            raise OutlastError(_why_unfinished(outcome))
        with closing(Store(scratch.store)) as store:
            canned.learn(store, RUN, [CLOCK, *plan.canned])
    canned.closed = True
    return outcome, canned


def _why_unfinished(outcome: Outcome) -> str:
    why = outcome.worker_problem or f"It ended {outcome.status}. {outcome.why}"
    if "waits for the signal" in why:
        return f"The task does not finish even with no stop. {why} Send it: --signal NAME=JSON"
    return f"The task does not finish even with no stop. {why} Put that right first."


def _boundaries(plan: Plan, baseline: Baseline) -> list[str]:
    """Return the boundaries to stop at: the one that the plan names, a sample, or all."""
    found = baseline.boundaries
    if not found:
        raise UsageError("The task makes no calls, so it has no boundary to stop at.")
    if plan.boundary is not None:
        if plan.boundary not in found:
            raise UsageError(
                f"The task has no boundary {plan.boundary!r}. Its first is {found[0]!r}."
            )
        return [plan.boundary]
    chosen = set(random.Random(plan.seed).sample(found, min(plan.sample or len(found), len(found))))
    return [boundary for boundary in found if boundary in chosen]


def _run_trials(
    plan: Plan,
    canned: CannedResults,
    baseline: Baseline,
    scenarios: list[str],
    top: Path,
    progress: Progress | None,
) -> list[Trial]:
    runs = [
        TrialRun(plan, canned, baseline, scenario, boundary)
        for boundary in _boundaries(plan, baseline)
        for scenario in scenarios
    ]
    works = [partial(_run_trial, run, top / f"trial-{index}") for index, run in enumerate(runs)]
    trials: dict[int, Trial] = {}
    # A trial spends part of its time waiting, for a sync or for a signal to land.
    for index, trial in in_processes(works, 2 * (os.cpu_count() or 1)):
        trials[index] = trial
        if progress:
            progress(len(trials), len(works))
    return [trials[index] for index in sorted(trials)]


def _run_trial(run: TrialRun, directory: Path) -> Trial:
    trial = run.run(directory)
    shutil.rmtree(directory, ignore_errors=True)
    return trial
