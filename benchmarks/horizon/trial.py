"""One task, one way to recover and one rate of kills: the referee that kills and counts."""

import math
import multiprocessing
import os
import signal
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from itertools import islice
from multiprocessing.connection import Connection
from pathlib import Path

from benchmarks.horizon import ways
from benchmarks.horizon.checklist import Effect, checks_passed
from benchmarks.horizon.kills import Kill, seeded_kills
from benchmarks.horizon.outside import call_text
from benchmarks.horizon.scripted_model import ScriptedModel
from benchmarks.horizon.task import SURROUNDINGS, Task
from tests.support.model_server import OPENAI, ModelServer

MAX_ATTEMPTS = 100
MAX_TURNS = 3
"""As a multiple of the reference solution's."""
_SILENCE_S = 900
"""A worker that says nothing for this long is stuck, or waits for an answer that nobody gives."""

_processes = multiprocessing.get_context("forkserver")


@dataclass(frozen=True)
class Trial:
    task: Task
    source: Path
    way: str
    every: int | None = None
    """The mean number of turns from one kill to the next, or None for no kill."""
    seed: int = 0
    interval: int | None = None
    model: str | None = None
    """None is the scripted one."""
    seconds_a_turn: float = 0
    max_turns: int | None = None


@dataclass
class Result:
    task: str
    way: str
    every: int | None
    interval: int | None
    checks: int
    passed: int = 0
    answer: str | None = None
    error: str | None = None
    attempts: int = 0
    turns: int = 0
    turns_redone: int = 0
    """Replies that repeat an earlier one, more often than the reference solution does."""
    commands: int = 0
    tokens: int = 0
    effects_repeated: int = 0
    seconds: float = 0
    pauses_s: list[float] = field(default_factory=list)

    @property
    def finished(self) -> bool:
        return self.answer is not None and self.passed == self.checks

    def fault(self) -> str | None:
        """What went wrong, with the scripted model, that the kills and the caps do not explain."""
        if self.error not in (None, ways.CRASH_LOOP):
            return self.error
        if self.answer is not None and not self.finished:
            return f"Check {self.passed + 1} fails after the answer: {self.answer}"
        if self.way == "outlast" and self.effects_repeated:
            return "An effect was repeated."
        if self.way == "outlast" and self.turns_redone > self.attempts:
            return "A kill cost more than one turn."
        return None


def run_trial(trial: Trial) -> Result:
    task, referee = trial.task, _Referee(trial)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="horizon-")))
        (folder / "storage").mkdir()
        script = ScriptedModel(task, trial.seconds_a_turn)
        job = ways.Job(
            goal=f"{task.goal}\n\n{SURROUNDINGS}",
            source=trial.source,
            model=trial.model or OPENAI,
            env={} if trial.model else stack.enter_context(ModelServer(script)).env,
            disk=folder / "disk",
            storage=folder / "storage",
            interval=trial.interval,
        )
        kills = seeded_kills(f"{trial.seed} {task.name}", trial.every)
        longest, most_turns = folder / "longest", 0
        for kill in islice(kills, MAX_ATTEMPTS):
            ways.empty(job.disk)
            turns = referee.watch_attempt(job, kill)
            if referee.is_over:
                break
            if turns > most_turns and trial.way in ways.LOSE_FILES:
                most_turns = turns
                ways.empty(longest)
                job.disk.replace(longest)
        ways.collect_files(trial.way, job)
        return referee.score([disk for disk in (job.disk, longest) if disk.exists()])


class _Referee:
    """It is also the forge: the stand-in that takes effects, and drops those of a known key."""

    def __init__(self, trial: Trial) -> None:
        self._task, self._way = trial.task, trial.way
        self._max_turns = trial.max_turns or MAX_TURNS * len(trial.task.solution)
        checks = len(trial.task.checklist)
        self._result = Result(trial.task.name, trial.way, trial.every, trial.interval, checks)
        self._replies: Counter[str] = Counter()
        self._effects: dict[str, Effect] = {}

    @property
    def is_over(self) -> bool:
        result = self._result
        has_ended = result.answer is not None or result.error is not None
        return has_ended or result.turns >= self._max_turns

    def watch_attempt(self, job: ways.Job, kill: Kill | None) -> int:
        """Returns how many turns it had."""
        (ours, theirs), turns_before = _processes.Pipe(), self._result.turns
        worker = _processes.Process(target=ways.attempt, args=(self._way, job, theirs))
        worker.start()
        began = time.perf_counter()
        theirs.close()
        try:
            self._listen(ours, kill)
            self._result.seconds += time.perf_counter() - began
            self._result.attempts += 1
        finally:
            worker.kill()
            with suppress(ProcessLookupError):
                os.killpg(worker.pid, signal.SIGKILL)
            worker.join()
            ours.close()
        return self._result.turns - turns_before

    def _listen(self, worker: Connection, kill: Kill | None) -> None:
        """Returns when the worker has ended, or is to be killed."""
        last_turn = self._result.turns + kill.turn if kill else None
        kill_at = math.inf
        while worker.poll(max(0, min(_SILENCE_S, kill_at - time.monotonic()))):
            event, *details = worker.recv()
            self._note(event, *details)
            is_doomed = kill_at < math.inf
            if event in ("answer", "error") or (event == "effect" and is_doomed):
                return
            if event == "request" and (is_doomed or self.is_over):
                return
            if event == "reply" and self._result.turns == last_turn:
                if not kill.delay_s:
                    return
                kill_at = time.monotonic() + kill.delay_s
            worker.send(None)
        if kill_at == math.inf:
            self._result.error = f"The agent said nothing for {_SILENCE_S} s."

    def _note(self, *event: object) -> None:
        result = self._result
        match event:
            case "reply", tokens, calls:
                result.turns, result.tokens = result.turns + 1, result.tokens + tokens
                self._replies[calls] += 1
            case ("command",):
                result.commands += 1
            case "effect", key, tool, text:
                self._effects.setdefault(key, (tool, text))
            case "pause", seconds:
                result.pauses_s.append(seconds)
            case "answer", text:
                result.answer = text
            case "error", text:
                result.error = text

    def score(self, disks: list[Path]) -> Result:
        """The checklist counts on the best of these."""
        result, effects = self._result, self._effects.values()
        needed = Counter(call_text(turn.tool, turn.arguments) for turn in self._task.solution)
        result.turns_redone = (self._replies - (needed | Counter(set(self._replies)))).total()
        result.effects_repeated = len(effects) - len(set(effects))
        result.passed = max(checks_passed(self._task, disk, effects) for disk in disks)
        return result
