"""Reads from the store what a report on a run needs."""

import json
from itertools import islice

from outlast.runtime.settings import Settings
from outlast.state.errors import RunNotFound, UsageError
from outlast.state.history import History
from outlast.state.report import Report, moment
from outlast.state.task_state import RunSummary
from outlast.store.rows import RunRow
from outlast.store.store import Store

MOST_CHILDREN = 20


def no_such_run(id: str, settings: Settings) -> RunNotFound:
    return RunNotFound(
        f"There is no run {id!r} in the store at {settings.store}. "
        f"See what there is: outlast ls{settings.flags}"
    )


def report_on(store: Store, run: RunRow, flags: str = "", at: int | None = None) -> Report:
    """A report on the run as it is now, or as it was at the checkpoint `at`."""
    if at is not None:
        history = history_at(store, run, at)
        return Report(run.id, history, flags=flags, now=history.latest.time, parent=run.parent)
    return present_report(store, run, History(store.history(run)), flags)


def present_report(store: Store, run: RunRow, history: History, flags: str) -> Report:
    """A report on the run as it is now, from a history that reaches as far as its row."""
    return Report(
        run.id,
        history,
        abandoned=store.is_free(run),
        served=store.queue.is_served(run),
        spent=store.families.spent(run.key),
        flags=flags,
        now=store.now(),
        refusal=run.refusal,
        held_by=store.places.holding_back(run),
        parent=run.parent,
    )


def summary(store: Store, run: RunRow) -> RunSummary:
    return RunSummary(
        id=run.id,
        task=run.task,
        parent=run.parent,
        status=run.status,
        reason=run.reason,
        abandoned=run.status == "running" and store.is_free(run),
        needs_person=bool(run.needs_person),
        needs_attention=bool(run.needs_attention),
        labels=json.loads(run.labels or "{}"),
        checkpoint=run.checkpoint,
        created_at=moment(run.created_at),
        updated_at=moment(run.updated_at),
    )


def seq_of_checkpoint(store: Store, run: RunRow, checkpoint: int) -> int:
    """Raises `UsageError` if the run has no such checkpoint."""
    if not 0 <= checkpoint <= run.checkpoint or not (seq := store.checkpoint_seq(run, checkpoint)):
        raise UsageError(f"Run {run.id!r} has checkpoints 0 to {run.checkpoint}, not {checkpoint}.")
    return seq


def history_at(store: Store, run: RunRow, checkpoint: int) -> History:
    return History(store.history(run, seq_of_checkpoint(store, run, checkpoint)))


def load_older_entries(store: Store, run: RunRow, history: History, seq: int) -> None:
    """Loads what `continue_with` had left out of the history, if a rewind to `seq` needs it."""
    if history.base > 1 and (seq < history.base or history.inherits):
        history.extend_back(store.history(run, until=history.base - 1, base=1))


def with_child_fix(store: Store, report: Report) -> Report:
    """Adds to a report what any child that the run waits for needs from a person."""
    ids = (call.wait.child for call in report.waits() if call.wait and call.wait.child)
    resting = (run for run in map(store.run, ids) if run and run.status in ("waiting", "paused"))
    fixes = (
        with_child_fix(store, report_on(store, run)).fix() for run in islice(resting, MOST_CHILDREN)
    )
    report.child_fix = next(filter(None, fixes), None)
    return report
