"""Runs commands and services in a working copy, isolated from the rest of the machine.

Follow a shell command through these files, in this order:

1. `commands.py` takes a sandbox, starts the command, and collects its output. `services.py` does
   the same for processes that live across calls.
2. `host.py` decides what a run's sandboxes show, and starts them.
3. `sandbox.py` is the worker's end of one live sandbox. It sends requests to the sandbox's process
   1, which is `outlast.supervisor`.
4. `backend.py` is the interface that `bubblewrap.py`, `gvisor.py` and `unisolated.py` implement.
"""

from outlast.sandbox.commands import Commands, Stop
from outlast.sandbox.host import Host, sandbox_problem
from outlast.sandbox.services import Services

__all__ = ["Commands", "Host", "Services", "Stop", "sandbox_problem"]
