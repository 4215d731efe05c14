"""The back end `none`: the supervisor is an ordinary process of the worker's user."""

from collections.abc import Iterator
from contextlib import contextmanager

from outlast.sandbox.backend import Backend, Launch
from outlast.sandbox.interpreter import on_the_host


class Unisolated(Backend):
    name, isolates = "none", False

    @contextmanager
    def launch(self) -> Iterator[Launch]:
        interpreter = on_the_host()
        yield Launch(interpreter.argv, interpreter.env, self.inherited_fds())

    @staticmethod
    def explain(reason: str) -> str:
        return f"Cannot start a shell: {reason}. Put that right, then repeat the command."
