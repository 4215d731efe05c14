"""How far apart the writer keeps its batches, and what it does in a forked process."""

import subprocess
import sys
import time
from types import SimpleNamespace

import pytest

from outlast.store.writer import MAX_SPACING_S, _Pacing


@pytest.mark.parametrize(
    ("runs", "rate", "spacing"),
    [(1, 8000, 0), (64, 1000, 0), (16, 8000, 0.001), (640, 8000, MAX_SPACING_S)],
    ids=["a lone run", "a light load", "half of the runs", "no more than the limit"],
)
def test_batches_are_spaced_only_while_many_runs_commit_often(runs, rate, spacing):
    pacing, seconds = _Pacing(), 10
    writes = [SimpleNamespace(sender=number % runs) for number in range(rate * seconds)]
    pacing._since = now = time.monotonic()
    pacing.count(writes, now + seconds)
    assert pacing.spacing == pytest.approx(spacing)


FORKING = """
import os, outlast

@outlast.task
def idle(): ...

with outlast.sync.connect("store") as client:
    if not os.fork():
        try:
            client.start(idle())
        except outlast.UsageError as error:
            print(error, flush=True)
        os._exit(0)
    os.wait()
    print(client.start(idle(), id="parent").id)
"""


def test_a_client_from_before_a_fork_refuses_to_write_in_the_child(tmp_path):
    command = [sys.executable, "-c", FORKING]
    said = subprocess.check_output(command, cwd=tmp_path, text=True, timeout=60)
    assert said.endswith("Open a client after the fork, in each process.\nparent\n")
