"""Stops a worker at one boundary in one way, resumes the run, and judges it."""

import random
import signal
import subprocess
import time
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

from outlast.drill.baseline import Baseline
from outlast.drill.canned import CannedResults
from outlast.drill.judge import Judge
from outlast.drill.outcome import Outcome
from outlast.drill.plan import CUSTOM, Plan
from outlast.drill.process import LEASE_S, Orders, WorkerProcess
from outlast.drill.results import Trial
from outlast.drill.scratch import ScratchRun, wait_for_finish
from outlast.drill.signals import kill_group
from outlast.store.store import Store

SIGNALS = {
    "crash": signal.SIGKILL,
    "double": signal.SIGKILL,
    "power": signal.SIGKILL,
    "deploy": signal.SIGTERM,
    "drain": signal.SIGTERM,
    "reload": signal.SIGHUP,
    "zombie": signal.SIGSTOP,
}
MIN_TIMEOUT_S = 60
STOP_COMMAND_S = 2.0
"""How long a worker stays at its boundary once the user's stop command has ended."""


class TrialRun:
    """Carries out the trial of one scenario at one boundary."""

    def __init__(
        self, plan: Plan, canned: CannedResults, baseline: Baseline, scenario: str, boundary: str
    ) -> None:
        self._plan, self._canned, self._baseline = plan, canned, baseline
        self._scenario, self._boundary = scenario, boundary
        self._timeout = MIN_TIMEOUT_S + 10 * baseline.seconds
        self._checkpoint: int | None = None
        self._stopped_at = 0.0

    def run(self, directory: Path) -> Trial:
        workers, power = 2 + (self._scenario == "double"), self._scenario == "power"
        with ScratchRun(self._plan, self._canned, directory, workers, power) as self._scratch:
            outcome = self._scratch.outcome(self._stop_and_resume())
            upgraded = self._scenario == "deploy" and self._plan.upgrade is not None
            if self._scenario == "zombie" and self._checkpoint is not None:
                return self._report(outcome, self._judge_with_thaw(outcome))
            return self._report(outcome, Judge(self._baseline, outcome, upgraded=upgraded))

    def _stop_and_resume(self) -> str | None:
        """Take the run to its end, with one stop. Return what went wrong with a worker, if any."""
        scratch, first = self._scratch, self._scratch.workers[0]
        first.start(replace(scratch.orders, boundary=self._boundary, scenario=self._scenario))
        kind, detail = first.listen(self._timeout)
        if kind != "reached":
            return None if kind == "exited" else f"The run hung before its boundary. {detail or ''}"
        self._checkpoint, self._stopped_at = detail, time.time()
        if worker_problem := self._stop(first):
            return worker_problem
        if self._scenario == "lost-commit":
            return wait_for_finish(first, self._timeout)
        if self._scenario == "double":
            self._kill_during_recovery(scratch.workers[1])
        scratch.workers[-1].start(self._next_orders())
        return wait_for_finish(scratch.workers[-1], self._timeout)

    def _stop(self, worker: WorkerProcess) -> str | None:
        number = SIGNALS.get(self._scenario)
        if number == signal.SIGKILL:
            self._kill(worker)
        elif number == signal.SIGSTOP:
            # Not inside a commit, where it would hold SQLite's lock against the next worker.
            with closing(Store(self._scratch.store)) as store, store.database.transaction():
                worker.freeze()
        elif self._scenario == "lost-commit":
            worker.go_on()
        elif self._scenario == CUSTOM:
            return self._run_stop_command(worker)
        else:
            if number:
                worker.signal(number)
            worker.go_on(self._timeout if number else 0)
            return wait_for_finish(worker, self._timeout)
        return None

    def _kill(self, worker: WorkerProcess) -> None:
        if disk := self._scratch.disk:
            worker.freeze()  # Or it would see its disk fail, which no worker does in a power cut.
            disk.cut()
        worker.kill()
        if disk:
            disk.restart()

    def _run_stop_command(self, worker: WorkerProcess) -> str | None:
        command = self._plan.stop or ""
        script = command if "$1" in command else f'{command} "$1"'
        stopping = subprocess.Popen(
            ["sh", "-c", script, "sh", str(worker.pid)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        try:
            self._hold_for(stopping, worker)
            kind, error = worker.listen(self._timeout)
            with suppress(subprocess.TimeoutExpired):
                stopping.wait(STOP_COMMAND_S)
        finally:
            kill_group(stopping.pid)
            stopping.wait()
        if kind == "exited" and (error or worker.exit_code):
            return None
        return f"The stop command (exit code {stopping.returncode}) did not stop the worker."

    def _hold_for(self, stopping: subprocess.Popen[bytes], worker: WorkerProcess) -> None:
        # The command may wait for the worker to exit, so the worker leaves as soon as it drains.
        worker.go_on(self._timeout)
        while stopping.poll() is None and not worker.has_message(0.01):
            if time.time() > self._stopped_at + self._timeout:
                break
        if not worker.has_message(STOP_COMMAND_S):
            worker.go_on()

    def _kill_during_recovery(self, worker: WorkerProcess) -> None:
        rng = random.Random(f"{self._plan.seed} {self._boundary}")
        point = rng.choice(["before", "after-body", "after-commit"])
        worker.start(replace(self._scratch.orders, boundary=point))
        worker.listen(self._timeout)
        worker.kill()

    def _next_orders(self) -> Orders:
        scratch = self._scratch
        if self._scenario in ("zombie", "power"):
            # Nothing shows that the worker died, so its lease has to run out.
            scratch.trace.add("skipped", detail=str(scratch.trace.skipped_s() + 2 * LEASE_S))
        if self._scenario == "drain":
            return scratch.on_another_machine()
        return replace(scratch.orders, upgraded=self._scenario == "deploy")

    def _judge_with_thaw(self, outcome: Outcome) -> Judge:
        """Thaw the frozen first worker, and judge what it then does along with the rest."""
        scratch, zombie, before = self._scratch, self._scratch.workers[0], self._positions()
        held = next(mark for mark in outcome.marks if mark.kind == "stopped")
        scratch.trace.add("thawed", "" if held.detail == "after-commit" else held.call)
        zombie.go_on()  # First, so that it acts before it can find out that its lease is lost.
        zombie.signal(signal.SIGCONT)
        outcome.worker_problem = outcome.worker_problem or wait_for_finish(zombie, self._timeout)
        outcome.marks = scratch.trace.marks()
        judge = Judge(self._baseline, outcome, upgraded=False)
        judge.check_thawed(scratch.world(), committed=self._positions() != before)
        return judge

    def _positions(self) -> dict[str, int]:
        """Return the number of the latest entry in each run's journal."""
        with closing(Store(self._scratch.store)) as store:
            return {run.id: run.seq for run in store.runs()}

    def _report(self, outcome: Outcome, judge: Judge) -> Trial:
        earlier = [mark for mark in outcome.marks if mark.worker == 1]
        later = [mark for mark in outcome.marks if mark.worker > 1 and mark.call]
        again = {mark.call for mark in later if mark.kind == "began"}
        redone = [
            m.time
            for m in earlier
            if m.kind == "began" and m.call in again and m.time < self._stopped_at
        ]
        kept = {mark.call for mark in earlier if mark.kind == "kept"} - again
        action = next((mark for mark in later if mark.role != "query"), None)
        notes = ["The run did not pass this boundary, so it was not stopped."]
        number = SIGNALS.get(self._scenario)
        return Trial(
            scenario=self._scenario,
            boundary=self._boundary,
            checkpoint=self._checkpoint,
            signal=number.name if number else None,
            restart_delay_s=round(later[0].time - self._stopped_at, 3) if later else 0,
            first_action=action.name if action else None,
            redone_s=round(self._stopped_at - min(redone, default=self._stopped_at), 3),
            progress=round(min(1, len(kept) / max(1, self._baseline.calls)), 3),
            effects_checked=self._baseline.effects,
            outcome=judge.verdict,
            problems=judge.problems,
            notes=judge.notes if self._checkpoint is not None else notes,
            advice=judge.advice,
            repeat=self._plan.repeat(self._scenario, self._boundary),
        )
