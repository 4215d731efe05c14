"""The chaos was real: each kind of fault struck runs in flight, and left its mark on them."""

from collections import Counter
from statistics import median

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


def takeovers(evidence: Evidence) -> Figure:
    """For the reader, as are the doubts: there is no right number of these."""
    ended = [tenure for run in evidence.runs.values() for tenure in tenures(run) if tenure.cause]
    causes = Counter(tenure.cause for tenure in ended)
    ends = [tenure.end for tenure in ended if tenure.end and tenure.cause != "drain"]
    delays = [end.time - end.meta.get("seen_at", end.time) for end in ends] or [0]
    text = (
        f"{causes['lease_expired']} after a lease and {causes['crash']} on the same disk, in "
        f"{median(delays):.1f} s (median) to {max(delays):.1f} s; {causes['drain']} after a drain"
    )
    return Figure("takeovers", text, right=True)


def doubts(evidence: Evidence) -> Figure:
    entries = [entry for run in evidence.runs.values() for entry in run.journal]
    parked = Counter(entry.meta["reason"] for entry in entries if entry.kind == "parked")
    raised = sum(entry.kind == "failure" and entry.name == "charge" for entry in entries)
    looks = sum(r.verb == "find" and r.process != "operator" for r in evidence.requests)
    parkings = ", ".join(f"{parked[why]} {why}" for why in ("in_doubt", "budget", "crash_loop"))
    text = f"{looks} reconciled, {raised} InDoubt raised; parked {parkings}"
    return Figure("doubts and parks", text, right=True)
