"""The chaos was real: each kind of fault struck runs in flight, and left its mark on them."""

from collections import Counter

from soak.chaos.checker.reading import Tenure, finding, processes, tenures
from soak.chaos.evidence import FAULTS, Evidence, Fault
from soak.figures import Figure

_CAUSES = {"kill": ("crash", "lease_expired"), "drain": ("drain",)}
"""How the journal should say that a lease ended, where it is not just `lease_expired`."""


def faults(evidence: Evidence) -> Figure:
    names = processes(evidence)
    held = [tenure for run in evidence.runs.values() for tenure in tenures(run)]
    dealt = Counter(fault.kind for fault in evidence.faults)
    told = {
        fault.kind
        for fault in evidence.faults
        if any(_struck(fault, tenure, names[tenure.worker]) for tenure in held)
    }
    wrong = [f"no {kind} struck a run in flight" for kind in FAULTS if kind not in told]
    wrong += [] if evidence.packs else ["nothing went to the bucket"]
    return finding("faults", ", ".join(f"{dealt[kind]} {kind}" for kind in FAULTS), wrong)


def _struck(fault: Fault, tenure: Tenure, names: set[str]) -> bool:
    if fault.kind == "bucket crash":
        return _waited_for_the_bucket(fault, tenure)
    if not (tenure.end and tenure.start.time <= fault.began <= tenure.end.time):
        return False
    causes = _CAUSES.get(fault.kind, ("lease_expired",))
    return fault.process is None or (fault.process in names and tenure.cause in causes)


def _waited_for_the_bucket(fault: Fault, tenure: Tenure) -> bool:
    """A step began to write bulk while it was away, and committed only when it was back."""
    builds = [entry for entry in tenure.entries if entry.name == "build"]
    begun = {entry.call for entry in builds if fault.began <= entry.time <= fault.ended}
    return any(e.kind == "result" and e.call in begun and e.time > fault.ended for e in builds)


def recoveries(evidence: Evidence) -> Figure:
    """For the reader: there is no right number of these."""
    entries = [entry for run in evidence.runs.values() for entry in run.journal]
    causes = Counter(entry.meta.get("cause") for entry in entries if entry.kind == "queued")
    parked = Counter(entry.meta["reason"] for entry in entries if entry.kind == "parked")
    raised = sum(entry.kind == "failure" and entry.name == "charge" for entry in entries)
    looks = sum(r.verb == "find" and r.process != "operator" for r in evidence.requests)
    text = (
        f"{causes['lease_expired']} after a lease, {causes['crash']} at once, "
        f"{causes['drain']} drained; {looks} reconciled, {raised} InDoubt raised; parked "
        + ", ".join(f"{parked[why]} {why}" for why in ("in_doubt", "budget", "crash_loop"))
    )
    return Figure("recoveries", text, right=True)
