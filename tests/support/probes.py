"""Points and faults where a task's own code cannot put them. Each runs inside a worker."""

import errno
import os
import sys
from concurrent.futures import Future

from outlast.runtime.execution.execution import Execution
from outlast.runtime.scheduling.scheduler import Scheduler
from outlast.store.store import Store
from tests.support.outside import reach


def report_what_is_unseen():
    """Following and draining leave no mark in the store, and tests must wait for both."""
    _after(Store, "is_claimable", lambda free: free or reach("following"))
    _after(Execution, "drain", lambda _: reach("draining"))
    _after(Scheduler, "_unwind", lambda _: reach("draining"))  # A lost lease skips the drain.


def lose_heartbeats():
    """The worker is never told that its lease has gone, so only the store can stop it."""
    Store.heartbeat = lambda *_: Future()


def reach_when_read(name, point):
    _when_read(name, lambda: reach(point))


def fail_when_read(name):
    def fail():
        raise OSError(errno.EIO, os.strerror(errno.EIO), name)

    _when_read(name, fail)


def _when_read(name, act):
    """Called from a workspace step, this catches the capture that follows it."""

    def audit(event, arguments):
        if event == "open" and not isinstance(arguments[0], int):
            path, _, flags = arguments
            if flags & os.O_ACCMODE == os.O_RDONLY and os.fsdecode(path).endswith(f"/{name}"):
                act()

    sys.addaudithook(audit)


def _after(cls, name, act):
    method = getattr(cls, name)

    def watched(*args):
        result = method(*args)
        act(result)
        return result

    setattr(cls, name, watched)
