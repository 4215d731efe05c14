"""A daemon is found even if its parent ends just as the processes are being listed."""

import multiprocessing
import os
import signal
import subprocess
from concurrent.futures import ProcessPoolExecutor

import pytest

from outlast import _processes
from outlast.supervisor import descendants, linux
from tests.support.worker import wait_until


def state_of(pid):
    return _processes.read(pid, "stat").rpartition(b")")[2][1:2]


def daemons_state_after(action, parent_is_reaped):
    """Runs in a process of its own, which stands in for the supervisor."""
    linux.adopt_orphans()
    parent = subprocess.Popen(["sh", "-c", "sleep 60 & echo $!; wait"], stdout=subprocess.PIPE)
    daemon, children = int(parent.stdout.readline()), _processes._children

    def children_after_the_parent_has_ended(pid):
        if pid == parent.pid and parent.returncode is None:
            os.kill(pid, signal.SIGKILL)
            wait_until(lambda: state_of(pid) == b"Z", "the parent to end")
            if parent_is_reaped:
                parent.wait()
        return children(pid)

    _processes._children = children_after_the_parent_has_ended
    if action == "kill":
        descendants.kill_all(os.getpid())
    else:
        descendants.freeze([])
    state = state_of(daemon)
    os.kill(daemon, signal.SIGKILL)
    return state


@pytest.mark.parametrize("parent_is_reaped", [False, True])
@pytest.mark.parametrize(("action", "state"), [("kill", b"Z"), ("freeze", b"T")])
def test_a_daemon_whose_parent_ends_meanwhile_is_not_missed(action, state, parent_is_reaped):
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        assert pool.submit(daemons_state_after, action, parent_is_reaped).result() == state
