"""Reads every byte of a store, and names the runs that any damage reaches."""

from collections import defaultdict

from pydantic import BaseModel

from outlast.runtime.handle import LOG_PAGE
from outlast.state.data import thaw
from outlast.state.errors import StoreDamaged
from outlast.state.history import History
from outlast.store.rows import RunRow
from outlast.store.store import Store
from outlast.workspace import verify


class Problem(BaseModel):
    run: str | None
    message: str


class Verdict(BaseModel):
    ok: bool
    runs: int
    problems: list[Problem]


def check_store(store: Store) -> Verdict:
    problems = [Problem(run=None, message=text) for text in store.database.problems()]
    runs: list[RunRow] = []
    try:
        runs = store.runs()
        problems += [Problem(run=None, message=text) for text in store.blobs.problems()]
        problems += _check_runs(store, runs)
    except StoreDamaged as error:
        problems.append(Problem(run=None, message=str(error)))
    return Verdict(ok=not problems, runs=len(runs), problems=problems)


def _check_runs(store: Store, runs: list[RunRow]) -> list[Problem]:
    problems = []
    users: dict[bytes, dict[str, int]] = defaultdict(dict)
    for run in runs:
        try:
            for checkpoint, digest in _read_journal(store, run):
                users[digest].setdefault(run.id, checkpoint)
        except StoreDamaged as error:
            problems.append(Problem(run=run.id, message=str(error)))
    reached: dict[str, tuple[int, str]] = {}
    for digest, why in verify(store.blobs, users).items():
        for id, checkpoint in users[digest].items():
            reached[id] = min(reached.get(id, (checkpoint, why)), (checkpoint, why))
    return problems + [
        Problem(run=id, message=f"Its files are damaged, first at checkpoint {checkpoint}: {why}")
        for id, (checkpoint, why) in reached.items()
    ]


def _read_journal(store: Store, run: RunRow) -> list[tuple[int, bytes]]:
    """Checks each entry, and gives the checkpoints that name a snapshot."""
    History(store.history(run))
    snapshots, after = [], 0
    while entries := store.entries(run, after, LOG_PAGE):
        for entry in entries:
            thaw(entry.value)
            if entry.snapshot:
                snapshots.append((entry.checkpoint or 0, entry.snapshot.digest))
        after = entries[-1].seq
    return snapshots
