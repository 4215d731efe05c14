"""Every name that `import outlast` gives. A name listed here is public for good."""

import outlast.sync as sync
from outlast.runtime.builtins import continue_with, now, shell, state, uuid
from outlast.runtime.children import Child, spawn
from outlast.runtime.client import Client, connect
from outlast.runtime.context import emit, idempotency_key, scope, spend, workspace
from outlast.runtime.decorators import effect, step
from outlast.runtime.handle import Handle
from outlast.runtime.memory import memory
from outlast.runtime.process import run
from outlast.runtime.retry import Retry
from outlast.runtime.task import Job, Task, task
from outlast.runtime.waits import approval, receive, sleep
from outlast.state.errors import InDoubt, NotDone, OutlastError, RunCancelled, RunParked
from outlast.state.shell import ShellResult
from outlast.state.task_state import TaskState

__all__ = [
    "Child",
    "Client",
    "Handle",
    "InDoubt",
    "Job",
    "NotDone",
    "OutlastError",
    "Retry",
    "RunCancelled",
    "RunParked",
    "ShellResult",
    "Task",
    "TaskState",
    "approval",
    "connect",
    "continue_with",
    "effect",
    "emit",
    "idempotency_key",
    "memory",
    "now",
    "receive",
    "run",
    "scope",
    "shell",
    "sleep",
    "spawn",
    "spend",
    "state",
    "step",
    "sync",
    "task",
    "uuid",
    "workspace",
]
