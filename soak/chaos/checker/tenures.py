"""No two workers' commits are interleaved in a run."""

from collections import Counter
from collections.abc import Iterator

from soak.chaos.checker.reading import executions, finding, processes, results, tenures
from soak.chaos.evidence import Evidence, Run
from soak.figures import Figure


def one_at_a_time(evidence: Evidence) -> Figure:
    runs = evidence.runs
    wrong = [f"{id}: {what}" for id, run in runs.items() for what in (*_gaps(run), *_mixed(run))]
    wrong += _impostors(evidence)
    entries = sum(len(run.journal) for run in runs.values())
    held = sum(len(tenures(run)) for run in runs.values())
    return finding("one at a time", f"{entries:,} entries under {held:,} leases", wrong)


def _gaps(run: Run) -> Iterator[str]:
    if [entry.seq for entry in run.journal] != list(range(1, len(run.journal) + 1)):
        yield "its entries are not numbered in a row"
    checkpoints = [entry.checkpoint for entry in run.journal if entry.checkpoint is not None]
    if checkpoints != list(range(len(checkpoints))):
        yield "its checkpoints are not numbered in a row"


def _mixed(run: Run) -> Iterator[str]:
    """By execution and not by process, since a worker can lose a run and take it back."""
    held, seen = tenures(run), set[str]()
    for tenure in held:
        authors = executions(tenure.entries)
        if len(authors) > 1 or authors & seen:
            yield f"the lease from entry {tenure.start.seq} has results by {sorted(authors)}"
        if tenure.end is None and tenure is not held[-1]:
            yield f"the lease from entry {tenure.start.seq} had not ended when the next began"
        seen |= authors
    inside = {entry.seq for tenure in held for entry in tenure.entries}
    for entry in (*results(run.journal), *(e for e in run.journal if e.kind == "intent")):
        if entry.seq not in inside:
            yield f"entry {entry.seq} was committed under no lease"


def _impostors(evidence: Evidence) -> Iterator[str]:
    """A worker's ID and a process go together, one to one."""
    by_worker = processes(evidence)
    for worker, names in by_worker.items():
        if len(names) > 1:
            yield f"worker {worker} has results by {sorted(names)}"
    for name, count in Counter(name for names in by_worker.values() for name in names).items():
        if count > 1:
            yield f"{name} has results under {count} workers' leases"
