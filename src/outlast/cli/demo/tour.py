"""Runs the demo's three workers, kills two of them, and checks what is left."""

import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path

from outlast.cli.connection import with_run
from outlast.cli.demo import project
from outlast.cli.foreground.progress import Progress
from outlast.cli.output import tell
from outlast.runtime.service import RunService
from outlast.runtime.settings import Settings
from outlast.sandbox import sandbox_problem
from outlast.state.errors import OutlastError
from outlast.state.task_state import TaskState

RUN = "demo"
TASK = "outlast.cli.demo.agent:repair"
TIMEOUT_S = 120
"""How long a worker stands still waiting to be killed, and how long the tour waits for one."""
POLL_S = 0.02
WORKER_OUTPUT = "worker.txt"


class Tour:
    """One showing of the demo, in a temporary directory."""

    def __init__(self, directory: Path, sandbox: str | None) -> None:
        self.directory = directory
        self.settings = Settings.load(directory / "store", directory / "work", sandbox, blobs="")
        self.sandbox_problem = sandbox_problem() if self.settings.sandbox == "bubblewrap" else None
        self.sandbox = "none" if self.sandbox_problem else self.settings.sandbox
        self._progress, self._shown = Progress(RUN, self.settings.flags), 0

    def run(self) -> tuple[TaskState, dict[str, bool]]:
        """Runs the demo. Returns the run's final state, and whether each claim about it holds."""
        self._set_up()

        tell("\n== Worker 1 starts on a project whose tests fail.")
        self._kill_when(project.HOLD_IN_EDIT, self._is_half_edited)
        shutil.rmtree(self.settings.workdir)
        tell("== SIGKILL, with half of an edit written. Its working copy is deleted too.")

        tell("\n== Worker 2: the same command.")
        self._kill_when(project.HOLD_AFTER_MAIL, lambda: bool(self._lines(project.MAILBOX)))
        tell("== SIGKILL, after the mail was sent and before that was recorded.")

        tell("\n== Worker 3: the same command.")
        with self._worker(hold=None) as worker:
            self._wait(worker, lambda: worker.poll() == 0)

        state = self._state()
        return state, self._claims(state)

    def _set_up(self) -> None:
        tell(
            "This is outlast's real coding agent, with one added effect that sends mail to a file."
            "\nIts model is a script, so no key is needed. The kills are real."
        )
        if self.sandbox == "none":
            tell("The script's fixed commands run unsandboxed, in a temporary directory.")
        (self.directory / "project").mkdir()
        for name, text in project.FILES.items():
            (self.directory / "project" / name).write_text(text)
        (self.directory / project.MAILBOX).touch()

    @contextmanager
    def _worker(self, hold: str | None) -> Iterator[subprocess.Popen[bytes]]:
        command = [sys.executable, "-m", "outlast", "run", TASK, "--id", RUN, "--source", "project"]
        command += ["--goal", project.GOAL, "--input", json.dumps({"goal": project.GOAL})]
        variables = {
            "OUTLAST_STORE": str(self.settings.store),
            "OUTLAST_BLOBS": "",
            "OUTLAST_WORKDIR": str(self.settings.workdir),
            "OUTLAST_SANDBOX": self.sandbox,
        }
        for name in project.HOLD_IN_EDIT, project.HOLD_AFTER_MAIL:
            variables[name] = str(TIMEOUT_S if name == hold else 0)
        with (self.directory / WORKER_OUTPUT).open("wb") as printed:
            worker = subprocess.Popen(
                command,
                cwd=self.directory,
                env=os.environ | variables,
                stdout=printed,
                stderr=printed,
            )
        try:
            yield worker
        finally:
            worker.kill()
            worker.wait()
        with_run(self.settings, RUN, self._show_progress)

    async def _show_progress(self, run: RunService) -> None:
        """Reads the log, since a killed worker does not get to print its last lines."""
        async for line in run.log(self._shown):
            self._progress.read(line)
            self._shown = line.seq
        self._progress.show_running_calls(longer_than=timedelta())

    def _kill_when(self, hold: str, condition: Callable[[], bool]) -> None:
        with self._worker(hold) as worker:
            self._wait(worker, lambda: condition() and self._has_running_call())

    def _wait(self, worker: subprocess.Popen[bytes], reached: Callable[[], bool]) -> None:
        give_up_at = time.monotonic() + TIMEOUT_S
        while True:
            gone = worker.poll() is not None
            if reached():
                return
            if gone or time.monotonic() > give_up_at:
                printed = "\n".join(self._lines(WORKER_OUTPUT))
                raise OutlastError(
                    f"The demo's worker {'ended early' if gone else 'stood still'}. It printed:\n"
                    f"{printed}\nPut the cause right, then repeat: outlast demo"
                )
            time.sleep(POLL_S)

    def _has_running_call(self) -> bool:
        return any(call.status == "running" for call in self._state().pending)

    def _state(self) -> TaskState:
        return with_run(self.settings, RUN, lambda run: run.state())

    def _is_half_edited(self) -> bool:
        with suppress(FileNotFoundError):  # The worker is still making its working copy.
            copies = self.settings.workdir.rglob("cart.sh")
            return any(copy.read_text().endswith(project.FIRST_HALF) for copy in copies)
        return False

    def _lines(self, name: str) -> list[str]:
        return (self.directory / name).read_text().splitlines()

    def _claims(self, state: TaskState) -> dict[str, bool]:
        files = [self._files_at(checkpoint) for checkpoint in range(state.checkpoint + 1)]
        carts = [(directory / "cart.sh").read_text() for directory in files]
        fixed = project.FILES["cart.sh"].replace(project.BUG, project.FIX)
        mailed = [json.loads(line)["key"] for line in self._lines(project.MAILBOX)]
        ledger = [effect.key for effect in state.effects if effect.status == "done"]
        asked = self._lines(project.MODEL_REQUESTS)
        messages = with_run(self.settings, RUN, lambda run: run.conversation())
        replies = sum(message.role == "assistant" for message in messages)
        causes = [recovery.cause for recovery in state.recoveries]
        return {
            f"The run is {state.status}, after {len(causes)} crashes": (
                state.status == "done" and causes == ["crash", "crash"]
            ),
            "The project's tests failed at the start, and pass now": (
                not _tests_pass(files[0]) and _tests_pass(files[-1])
            ),
            f"None of the {len(carts)} checkpoints holds the half-written edit": (
                not any(cart.endswith(project.FIRST_HALF) for cart in carts)
            ),
            "Each edit is in the files exactly once": (
                carts[-1] == fixed + project.FIRST_HALF + project.SECOND_HALF
            ),
            f"The model was asked {len(asked)} times for {replies} replies": len(asked) == replies,
            f"The mailbox holds {len(mailed)} mail, under the key in the ledger": (
                len(mailed) == 1 and mailed == ledger
            ),
        }

    def _files_at(self, checkpoint: int) -> Path:
        directory = self.directory / "checkpoints" / str(checkpoint)
        with_run(self.settings, RUN, lambda run: run.files(directory, checkpoint))
        return directory


def _tests_pass(directory: Path) -> bool:
    return subprocess.run(["sh", "test.sh"], cwd=directory, capture_output=True).returncode == 0
