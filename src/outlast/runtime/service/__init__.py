"""The runtime's interface for the command line, the HTTP server and the drill. It is not public.

`Service` is a `Client`, and `RunService` is a `Handle`, each with the further methods that those
layers need. So they share every operation with the public API, and add no name to it.

Two modules are slow to import, and so are left for their users to import: `checks` and
`endpoints`.
"""

from outlast.runtime.client.process import Stopper
from outlast.runtime.concurrency.threads import to_thread
from outlast.runtime.declaring.registry import TaskRegistry
from outlast.runtime.declaring.task import Task, defined_tasks
from outlast.runtime.requests.controls import Deadline
from outlast.runtime.requests.creation import Options
from outlast.runtime.requests.diff import Diff, FileChange
from outlast.runtime.requests.rewinding import Rewind
from outlast.runtime.service.call_details import CallDetails
from outlast.runtime.service.executions import log_fields
from outlast.runtime.service.family import Question
from outlast.runtime.service.open_sandbox import OpenSandbox
from outlast.runtime.service.previews import Preview
from outlast.runtime.service.run_service import RunService
from outlast.runtime.service.sandbox_runs import SandboxRuns, StoredRun
from outlast.runtime.service.service import Service, open_service, run_as_main
from outlast.runtime.service.tasks import built_in_task, command_of, set_command, task_and_input
from outlast.runtime.service.timeline import Timeline
from outlast.runtime.service.timeline_rows import Rows, Window
from outlast.runtime.tracing import flush as flush_traces
from outlast.runtime.triggers.ticks import ScheduleSummary
from outlast.runtime.upkeep.progress import Progress
from outlast.runtime.worker.dispatcher import CONCURRENCY
from outlast.store.rows import Filter, RunRow
from outlast.store.store import exists as store_exists
from outlast.workspace.browse import Kind as FileKind
from outlast.workspace.images import check_image_name

__all__ = [
    "CONCURRENCY",
    "CallDetails",
    "Deadline",
    "Diff",
    "FileChange",
    "FileKind",
    "Filter",
    "OpenSandbox",
    "Options",
    "Preview",
    "Progress",
    "Question",
    "Rewind",
    "Rows",
    "RunRow",
    "RunService",
    "SandboxRuns",
    "ScheduleSummary",
    "Service",
    "Stopper",
    "StoredRun",
    "Task",
    "TaskRegistry",
    "Timeline",
    "Window",
    "built_in_task",
    "check_image_name",
    "command_of",
    "defined_tasks",
    "flush_traces",
    "log_fields",
    "open_service",
    "run_as_main",
    "set_command",
    "store_exists",
    "task_and_input",
    "to_thread",
]
