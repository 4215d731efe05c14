"""How long from the SIGKILL of one `outlast run` until another performs its first call."""

import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

from benchmarks.measure import report, sample, wait_for

ROUNDS = 9
RECORDED_CALLS = 100
OUTLAST = Path(sys.executable).with_name("outlast")
APP = Path(__file__).with_name("tasks") / "stall.py"

Process = subprocess.Popen[bytes]


@contextmanager
def outlast_run(directory: Path, calls: int = RECORDED_CALLS) -> Iterator[Process]:
    input = f'{{"calls": {calls}}}'
    command = [OUTLAST, "run", f"{APP}:stall", "--id", "bench", "--input", input]
    defaults = {name: text for name, text in os.environ.items() if not name.startswith("OUTLAST_")}
    with subprocess.Popen(command, cwd=directory, env=defaults, stderr=subprocess.PIPE) as process:
        try:
            yield process
        finally:
            process.kill()


def live_call_began(process: Process, directory: Path) -> float:
    def noted() -> str | None:
        if process.stderr and process.poll() is not None:
            raise SystemExit(process.stderr.read().decode())
        with suppress(FileNotFoundError):
            return (directory / f"{process.pid}.began").read_text()
        return None

    return float(wait_for(noted, "a worker's first call"))


def wait_until_following(process: Process, directory: Path) -> None:
    wait_for((directory / f"{process.pid}.loaded").exists, "the second command to start")
    # It has only the store left to open. The spread puts the kill anywhere between two polls.
    time.sleep(random.uniform(0.5, 0.6))


def takeover(*, following: bool) -> float:
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        first = stack.enter_context(outlast_run(directory))
        live_call_began(first, directory)
        if following:
            second = stack.enter_context(outlast_run(directory))
            wait_until_following(second, directory)
        killed_at = time.time()
        first.kill()
        if not following:
            second = stack.enter_context(outlast_run(directory))
        return live_call_began(second, directory) - killed_at


def start_up(code: str) -> float:
    began = time.perf_counter()
    subprocess.run([sys.executable, "-c", code], check=True)
    return time.perf_counter() - began


def main() -> None:
    trials = {
        "takeover, already following": partial(takeover, following=True),
        "takeover, started after the kill": partial(takeover, following=False),
        "bare interpreter": partial(start_up, "pass"),
        "interpreter and the runtime's imports": partial(start_up, "from outlast import run"),
    }
    title = f"SIGKILL to first call, with {RECORDED_CALLS} calls to replay. Target: under 1,000 ms."
    report(title, sample(trials, ROUNDS))


if __name__ == "__main__":
    main()
