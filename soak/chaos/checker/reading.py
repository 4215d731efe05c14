"""What the checks read out of a journal."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from soak.chaos import script
from soak.chaos.evidence import Entry, Evidence, Run
from soak.figures import Figure

_OWN_CALLS = ("think", "edit", "build", *script.EFFECTS)
_ENDINGS = ("queued", "waiting", "paused", "parked", "done", "failed", "cancelled")


@dataclass
class Tenure:
    """One worker's time with a run: from `began` or `resumed` to the next change of status."""

    start: Entry
    entries: list[Entry] = field(default_factory=list)
    end: Entry | None = None

    @property
    def worker(self) -> str:
        return str(self.start.meta["worker"])

    @property
    def cause(self) -> str | None:
        return self.end.meta.get("cause") if self.end else None


def tenures(run: Run) -> list[Tenure]:
    found: list[Tenure] = []
    for entry in run.journal:
        if entry.kind in ("began", "resumed"):
            found.append(Tenure(entry))
        elif found and not found[-1].end:
            if entry.kind in _ENDINGS:
                found[-1].end = entry
            else:
                found[-1].entries.append(entry)
    return found


def results(entries: Sequence[Entry]) -> list[Entry]:
    return [entry for entry in entries if entry.kind == "result" and entry.name in _OWN_CALLS]


def executions(entries: Sequence[Entry]) -> set[str]:
    """Who ran the bodies, in their own words: a process, and which call of the task it was."""
    return {entry.value["by"] for entry in results(entries) if "by" in entry.value}


def processes(evidence: Evidence) -> dict[str, set[str]]:
    """For each worker's ID, the processes whose results were committed under it."""
    found: dict[str, set[str]] = {}
    for run in evidence.runs.values():
        for tenure in tenures(run):
            names = {execution.split()[0] for execution in executions(tenure.entries)}
            found.setdefault(tenure.worker, set()).update(names)
    return found


def outcomes(run: Run) -> list[tuple[str, str]]:
    """Each recorded call, with its receipt or the type of its failure."""
    intents = (entry for entry in run.journal if entry.kind == "intent" and entry.value)
    effects = {entry.call: entry.value["call"] for entry in intents}
    failures = (entry for entry in run.journal if entry.kind == "failure")
    return [
        *((entry.value["call"], entry.value["receipt"]) for entry in results(run.journal)),
        *((effects.get(entry.call, entry.name), entry.meta["error"]["type"]) for entry in failures),
    ]


def turns(run: Run) -> int:
    return sum(entry.name == "think" for entry in results(run.journal))


def finding(name: str, text: str, wrong: Sequence[str]) -> Figure:
    shown = "".join(f"\n{'':9}{line}" for line in wrong[:5])
    more = f"\n{'':9}and {len(wrong) - 5:,} more" if len(wrong) > 5 else ""
    return Figure(name, text + shown + more, not wrong)
