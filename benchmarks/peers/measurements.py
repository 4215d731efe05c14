"""Which trials make up each measurement, and the order in which they take turns."""

import sys
import time
from collections.abc import Callable, Sequence
from functools import partial

from benchmarks.peers import systems, trials
from benchmarks.peers.job import Job
from benchmarks.peers.lab import Lab, TrialFailed
from benchmarks.peers.results import Results, label

SLOW_SYNC_S = 0.002
NAMES = ("step", "rate", "slow", "paced", "peak", "history", "depth", "agent", "crash")


class Measurements:
    """One public method for each of `NAMES`."""

    def __init__(self, lab: Lab, sizes: trials.Sizes, names: Sequence[str], results: Results):
        self._lab, self._sizes, self._results = lab, sizes, results
        self._jobs = [
            Job(name, database, style)
            for name in names
            for database, styles in systems.load(name).STYLES.items()
            for style in styles
        ]
        self._ours = [job for job in self._jobs if label(job) == "outlast/sqlite"][:1]

    def step(self) -> None:
        self._contest("step", trials.step, "ms", min)

    def rate(self) -> None:
        self._contest("rate", trials.rate, "rate", max)

    def slow(self) -> None:
        for job in self._best("step"):
            self._try("slow_step", partial(trials.step, delay=SLOW_SYNC_S), job)
        for job in self._best("rate"):
            self._try("slow_rate", partial(trials.rate, delay=SLOW_SYNC_S), job)

    def paced(self) -> None:
        for job in self._ours * self._sizes.rounds:
            self._try("paced", partial(trials.paced, offered=trials.FULL_LOAD), job)
            self._try("lightly_paced", partial(trials.paced, offered=trials.LIGHT_LOAD), job)

    def peak(self) -> None:
        runs = 4 * self._sizes.runs
        for job in self._ours:
            for processes, stores in ((1, 1), (2, 1), (2, 2)):
                name = f"processes: {processes}, runs in each: {runs}, stores: {stores}"
                trial = partial(trials.peak, processes=processes, stores=stores)
                self._try("peak", trial, job._replace(runs=runs), name)

    def history(self) -> None:
        for job in self._jobs:
            if job.system != "floor":
                self._try("history", trials.history, job)

    def depth(self) -> None:
        for job in self._ours * self._sizes.rounds:
            self._try("depth", trials.depth, job)

    def agent(self) -> None:
        for job in self._ours:
            for name in ("built-in agent", "Pydantic AI alone"):
                self._try("agent", trials.agent, job._replace(style=name), name)

    def crash(self) -> None:
        firsts = {job.system: job for job in reversed(self._jobs) if job.system != "floor"}
        for job in reversed(firsts.values()):
            self._try("crash", trials.crash, job)

    def _contest(self, name: str, trial: Callable, figure: str, best: Callable) -> None:
        """Every style once. Then only those that a target depends on, each in its best style."""
        for job in self._jobs:
            if name == "rate" or "writer thread" not in job.style:  # One run has no batches.
                self._try(name, trial, job)
        finalists = self._best(name)
        for _ in range(self._sizes.rounds - 1):
            leaders = [
                self._results.best_peer(name, figure, best, on) for on in ("sqlite", "postgres")
            ]
            for job in finalists:
                if job.system not in systems.PEERS or label(job) in leaders:
                    self._try(name, trial, job)

    def _best(self, name: str) -> list[Job]:
        """Each system on each database, in the style that did best, or else in its first."""
        chosen: dict[str, Job] = {}
        for job in self._jobs:
            if self._results.style(name, label(job)) in (job.style, None):
                chosen.setdefault(label(job), job)
        return list(chosen.values())

    def _try(self, name: str, trial: Callable, job: Job, row: str | None = None) -> None:
        row, began = row or label(job), time.monotonic()
        try:
            figures = trial(self._lab, self._sizes, job)
        except TrialFailed as failure:
            self._results.failures.append(f"{name}, {row}, {job.style}: {failure}")
            figures = failure
        else:
            self._results.add(name, row, job.style, figures)
        took = time.monotonic() - began
        print(f"{took:5.1f} s  {name}, {row}, {job.style}: {figures}", file=sys.stderr, flush=True)
