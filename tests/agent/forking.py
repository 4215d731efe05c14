"""Workers forked from one process that has imported the framework, which takes seconds.

The fork server of the other tests must stay small, and multiprocessing allows only one.
"""

import atexit
import contextlib
import functools
import gc
import json
import os
import select
import signal
import subprocess
import sys
import traceback
from pathlib import Path


class Forked:
    """Runs a function of `app`, with what the tests use of `Popen`. One may live at a time."""

    def __init__(self, function, arguments, env):
        self._server, self.returncode = _server(), None
        self._server.stdin.write(
            json.dumps([function, [*map(str, arguments)], env]).encode() + b"\n"
        )
        self.pid = int(self._server.stdout.readline())

    def poll(self):
        ended = self.returncode is not None or select.select([self._server.stdout], [], [], 0)[0]
        return self.wait() if ended else None

    def wait(self):
        if self.returncode is None:
            self.returncode = int(self._server.stdout.readline())
        return self.returncode

    def kill(self):
        self._signal(signal.SIGKILL)

    def terminate(self):
        self._signal(signal.SIGTERM)

    def _signal(self, number):
        if self.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)


@functools.cache
def _server():
    server = subprocess.Popen(
        [sys.executable, "-m", __name__],
        cwd=Path(__file__).parents[2],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        bufsize=0,
    )
    atexit.register(server.communicate)
    return server


def _serve():
    import openai.resources.chat  # noqa: F401
    import pydantic_ai.models.anthropic
    import pydantic_ai.models.openai  # noqa: F401

    from tests.agent import app

    gc.freeze()
    for line in sys.stdin:
        if (pid := os.fork()) == 0:
            os._exit(_work(app, *json.loads(line)))
        print(pid, flush=True)
        print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)


def _work(app, function, arguments, env):
    os.dup2(2, 1)
    os.environ.clear()
    os.environ.update(env)
    try:
        return getattr(app, function)(*arguments) or 0
    except SystemExit as stop:
        return stop.code
    except BaseException:
        traceback.print_exc()
        return 1


if __name__ == "__main__":
    _serve()
