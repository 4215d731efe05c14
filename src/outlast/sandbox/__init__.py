"""Runs commands and services in a working copy, apart from the rest of the machine.

`sandbox.py` is one live sandbox, and `backend.py` says what each way of isolating it provides.
`host.py` starts sandboxes for one run. `commands.py` and `services.py` are what a run does in them.
"""

from outlast.sandbox.commands import Commands, Stop
from outlast.sandbox.host import Host, sandbox_problem
from outlast.sandbox.services import Services

__all__ = ["Commands", "Host", "Services", "Stop", "sandbox_problem"]
