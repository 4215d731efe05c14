"""Every run finished, having done all of its script and been charged for it once."""

from collections.abc import Iterator

from soak.chaos import script
from soak.chaos.checker.reading import finding, outcomes, results, tenures, turns
from soak.chaos.evidence import Evidence, Run
from soak.figures import Figure


def all_finished(evidence: Evidence) -> Figure:
    runs, started = evidence.runs, evidence.started
    children = [f"{id}/{child}" for id in started for child in script.children(id)]
    expected = {*started, *children}
    wrong = [
        *evidence.trouble,
        *(f"{id}: is not in the store" for id in sorted(expected - runs.keys())),
        *(f"{id}: was never started" for id in sorted(runs.keys() - expected)),
        *(f"{id}: {what}" for id in runs for what in _unfinished(id, runs)),
    ]
    done = {id for id, run in runs.items() if run.status == "done"}
    text = (
        f"{len(done & set(started))} of {len(started)}, "
        f"and {len(done & set(children))} of their {len(children)} children"
    )
    return finding("runs finished", text, wrong)


def _unfinished(id: str, runs: dict[str, Run]) -> Iterator[str]:
    run = runs[id]
    ends = [entry for entry in run.journal if entry.kind == "done"]
    if run.status != "done" or len(ends) != 1:
        last = run.journal[-1]
        yield f"is {run.status}; its last entry is {last.seq}, {last.kind} {last.meta}"
        return
    expected = {call for turn in range(ends[0].value) for call in script.calls(id, turn)}
    if odd := expected ^ {call for call, _ in outcomes(run)}:
        yield f"its calls differ from its script in {sorted(odd)}"
    family = [runs.get(f"{id}/{child}") for child in script.children(id)]
    if run.spent != (owed := sum(_owed(member) for member in (run, *family) if member)):
        yield f"was charged {run.spent:g} for {owed} turns"


def _owed(run: Run) -> int:
    """An attempt that was cut short is charged too, if its spending had been committed."""
    cut_short = 0
    for tenure in tenures(run):
        charged = {entry.call for entry in tenure.entries if "spent" in entry.meta}
        cut_short += len(charged - {entry.call for entry in results(tenure.entries)})
    return turns(run) + cut_short
