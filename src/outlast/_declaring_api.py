"""The names of `import outlast` that a declaration needs. Each is public for good."""

from outlast.runtime.calls.decorators import effect, step
from outlast.runtime.declaring.limit import Limit
from outlast.runtime.declaring.retry import Retry
from outlast.runtime.declaring.task import Job, Task, task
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

__all__ = [
    "BadValue",
    "InDoubt",
    "Interrupted",
    "Job",
    "Limit",
    "NotDone",
    "OutlastError",
    "Retry",
    "RunCancelled",
    "RunNotFound",
    "RunParked",
    "ServiceFailed",
    "StoreError",
    "Task",
    "UsageError",
    "effect",
    "step",
    "task",
]
