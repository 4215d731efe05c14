"""The short chaos test and the fleet's demo, as `make` runs them."""

import os
import re
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest

from soak.chaos import isolation
from soak.machine import ROOT
from tests.support.worker import wait_until


@pytest.fixture
def scratch():
    """Not `tmp_path`, which PostgreSQL's user cannot reach."""
    with tempfile.TemporaryDirectory() as directory:
        os.chmod(directory, 0o711)
        yield Path(directory)


@pytest.fixture
def start(scratch):
    started = []

    def start(*arguments):
        command, environment = [sys.executable, "-m", *arguments], {"TMPDIR": str(scratch)}
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        started.append(subprocess.Popen(command, cwd=ROOT, env=os.environ | environment, **streams))
        return started[-1]

    yield start
    for process in started:
        process.terminate()
        process.wait()
        process.stdout.close()


@pytest.fixture
def _namespaces():
    if problem := isolation.problem():
        pytest.skip(problem)


def leftovers(scratch):
    """Its files, and the processes that work in them or were told of them."""
    found = list(scratch.iterdir())
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if bytes(scratch) in (process / "environ").read_bytes():
                found.append((process / "cmdline").read_bytes())
    return found


@pytest.mark.usefixtures("_namespaces")
@pytest.mark.soak
@pytest.mark.timeout(900)  # It takes as long as the runs do, and a busy host slows them.
def test_200_runs_come_through_every_kind_of_fault(start, scratch, tmp_path):
    chaos = start("soak.chaos", "--seed", "1", "--seconds", "25", "--keep", str(tmp_path / "kept"))
    output = chaos.communicate()[0]
    assert chaos.returncode == 0, f"{output}\nThe logs are in {tmp_path}"
    assert re.search(r"ok +runs finished +200 of 200", output)
    assert not leftovers(scratch)


@pytest.mark.usefixtures("_namespaces")
def test_chaos_that_is_stopped_leaves_nothing_behind(start, scratch):
    chaos = start("soak.chaos")
    wait_until(lambda: chaos.poll() is not None or any(scratch.glob("*/records/*.tape")), "a step")
    chaos.terminate()
    assert chaos.wait() == 128 + signal.SIGTERM, chaos.stdout.read()
    assert not leftovers(scratch)


def test_the_demo_destroys_a_machine_and_the_run_goes_on(start, scratch):
    demo = start("soak.fleet_demo")
    output = demo.communicate()[0]
    assert demo.returncode == 0, output
    destroyed = re.search(r"Destroyed (\w+)", output)[1]
    assert re.search(r"\d s .* (\w+) has the run, from checkpoint 3", output)[1] != destroyed
    assert "Files intact" in output
    assert "Paid once" in output
    assert not leftovers(scratch)
