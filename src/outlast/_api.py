"""Every name that `import outlast` gives. A name listed here is public for good."""

import outlast.sync as sync
from outlast.runtime.builtins import now, shell, state, uuid
from outlast.runtime.client import Client, connect
from outlast.runtime.context import emit, idempotency_key, scope, spend, workspace
from outlast.runtime.decorators import effect, step
from outlast.runtime.handle import Handle
from outlast.runtime.process import run
from outlast.runtime.retry import Retry
from outlast.runtime.task import Job, Task, task
from outlast.state.errors import InDoubt, NotDone, OutlastError, RunParked
from outlast.state.shell import ShellResult
from outlast.state.task_state import TaskState

__all__ = [
    "Client",
    "Handle",
    "InDoubt",
    "Job",
    "NotDone",
    "OutlastError",
    "Retry",
    "RunParked",
    "ShellResult",
    "Task",
    "TaskState",
    "connect",
    "effect",
    "emit",
    "idempotency_key",
    "now",
    "run",
    "scope",
    "shell",
    "spend",
    "state",
    "step",
    "sync",
    "task",
    "uuid",
    "workspace",
]
