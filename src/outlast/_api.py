"""The names of `import outlast` that need the whole runtime. Each is public for good."""

import outlast.sync as sync
from outlast.runtime.builtins.children import Child, spawn
from outlast.runtime.builtins.memory import memory
from outlast.runtime.builtins.queries import now, state, uuid
from outlast.runtime.builtins.restarts import continue_with
from outlast.runtime.builtins.services import Service, service
from outlast.runtime.builtins.shell import shell
from outlast.runtime.builtins.waits import approval, ask, receive, sleep
from outlast.runtime.calls.context import emit, idempotency_key, patched, scope, spend, workspace
from outlast.runtime.calls.ordering import as_completed, wait_tasks
from outlast.runtime.client.client import Client, connect
from outlast.runtime.client.handle import Handle
from outlast.runtime.client.process import run
from outlast.runtime.triggers.handlers import on
from outlast.runtime.triggers.schedules import schedule
from outlast.state.run_events import RunEvent
from outlast.state.shell import ShellResult
from outlast.state.task_state import TaskState

__all__ = [
    "Child",
    "Client",
    "Handle",
    "RunEvent",
    "Service",
    "ShellResult",
    "TaskState",
    "approval",
    "as_completed",
    "ask",
    "connect",
    "continue_with",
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
    "sync",
    "uuid",
    "wait_tasks",
    "workspace",
]
