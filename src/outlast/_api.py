"""Every name that `import outlast` gives. A name listed here is public for good."""

import outlast.sync as sync
from outlast.runtime.builtins.children import Child, spawn
from outlast.runtime.builtins.memory import memory
from outlast.runtime.builtins.queries import now, state, uuid
from outlast.runtime.builtins.restarts import continue_with
from outlast.runtime.builtins.services import Service, service
from outlast.runtime.builtins.shell import shell
from outlast.runtime.builtins.waits import approval, ask, receive, sleep
from outlast.runtime.calls.context import emit, idempotency_key, patched, scope, spend, workspace
from outlast.runtime.calls.decorators import effect, step
from outlast.runtime.calls.ordering import as_completed, wait_tasks
from outlast.runtime.client.client import Client, connect
from outlast.runtime.client.handle import Handle
from outlast.runtime.client.process import run
from outlast.runtime.declaring.handlers import on
from outlast.runtime.declaring.limit import Limit
from outlast.runtime.declaring.retry import Retry
from outlast.runtime.declaring.task import Job, Task, task
from outlast.runtime.requests.schedules import schedule
from outlast.state.errors import (
    BadValue,
    InDoubt,
    Interrupted,
    NotDone,
    OutlastError,
    RunCancelled,
    RunNotFound,
    RunParked,
    ServiceFailed,
    StoreError,
    UsageError,
)
from outlast.state.run_events import RunEvent
from outlast.state.shell import ShellResult
from outlast.state.task_state import TaskState

__all__ = [
    "BadValue",
    "Child",
    "Client",
    "Handle",
    "InDoubt",
    "Interrupted",
    "Job",
    "Limit",
    "NotDone",
    "OutlastError",
    "Retry",
    "RunCancelled",
    "RunEvent",
    "RunNotFound",
    "RunParked",
    "Service",
    "ServiceFailed",
    "ShellResult",
    "StoreError",
    "Task",
    "TaskState",
    "UsageError",
    "approval",
    "as_completed",
    "ask",
    "connect",
    "continue_with",
    "effect",
    "emit",
    "idempotency_key",
    "memory",
    "now",
    "on",
    "patched",
    "receive",
    "run",
    "schedule",
    "scope",
    "service",
    "shell",
    "sleep",
    "spawn",
    "spend",
    "state",
    "step",
    "sync",
    "task",
    "uuid",
    "wait_tasks",
    "workspace",
]
