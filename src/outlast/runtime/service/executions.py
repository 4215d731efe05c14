"""All that the service reads from an execution in progress."""

import logging

from outlast.runtime.calls.current import current_frame
from outlast.runtime.execution.execution import Execution
from outlast.state.entries import Queued


def is_draining(execution: Execution) -> bool:
    """Whether the execution is stopping because its worker was asked to stop."""
    ending = execution.ending
    return isinstance(ending, Queued) and ending.cause == "drain"


def log_fields(record: logging.LogRecord) -> dict[str, object]:
    """The run and the trace that a log record belongs to, as far as they are known.

    A record from a run's own code belongs to that run. The worker's records name theirs with
    `extra={"outlast_execution": ...}`, or by beginning with "Run %r".
    """
    frame = current_frame()
    if execution := getattr(record, "outlast_execution", frame and frame.execution):
        trace = execution.trace
        return {"run": execution.journal.lease.run.id, "trace_id": trace and trace.id}
    names_a_run = record.name == "outlast" and str(record.msg).startswith("Run %r")
    return {"run": record.args[0]} if names_a_run and isinstance(record.args, tuple) else {}
