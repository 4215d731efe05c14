"""A drill in a process of its own, so that everything it made can be told by its environment."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from glob import glob
from pathlib import Path

import pytest

from outlast.drill.disk import power_problem

SCRIPT = """
import os, subprocess, sys, time
import outlast, outlast.drill.drill
from outlast.testing import drill
from tests.drill.bank import append, bank, pay_once

@outlast.step
def serve():
    subprocess.Popen(["sleep", "600"])
    if sys.argv[2] == "stall" and "trial-" in os.environ["TMPDIR"]:
        open(os.environ["STALLED"], "w").close()
        time.sleep(600)

@outlast.task
def task():
    append("a")
    serve()
    pay_once(1)

outlast.drill.drill.BETWEEN_CLEAN_RUNS_S = 0
drill(task(), bank, scenarios=sys.argv[1], boundary="after-body serve#1", seed=1)
"""


def mentions(pattern, text):
    found = []
    for path in map(Path, glob(f"/{pattern}")):
        with suppress(OSError):
            found += [path] * (text.encode() in path.read_bytes())
    return found


def eventually(condition):
    give_up_at = time.monotonic() + 60
    while not condition() and time.monotonic() < give_up_at:
        time.sleep(0.02)
    return condition()


@pytest.mark.parametrize("ending", ["finish", "stall"])
def test_nothing_is_left_behind_even_after_ctrl_c(ending, tmp_path):
    scratch, stalled = tmp_path / "tmp", tmp_path / "stalled"
    scratch.mkdir()
    scenarios = "crash,zombie" if power_problem() else "power,zombie"
    with subprocess.Popen(
        [sys.executable, "-W", "always::DeprecationWarning", "-c", SCRIPT, scenarios, ending],
        env={**os.environ, "TMPDIR": str(scratch), "STALLED": str(stalled)},
        cwd=Path(__file__).parents[2],
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        if ending == "stall":
            assert eventually(stalled.exists)
            os.killpg(process.pid, signal.SIGINT)
        _, errors = process.communicate()
    if ending == "stall":
        assert (errors.count("Traceback"), errors.split()[-1]) == (1, "KeyboardInterrupt")
    else:
        assert (process.returncode, errors) == (0, "")
    assert list(scratch.iterdir()) == []
    assert str(scratch) not in Path("/proc/mounts").read_text()
    assert eventually(lambda: not mentions("proc/[0-9]*/environ", str(scratch)))
    assert eventually(lambda: not mentions("sys/block/loop*/loop/backing_file", str(scratch)))
