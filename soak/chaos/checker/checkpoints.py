"""Every acknowledged checkpoint is kept, and so are the files that came with it."""

from collections import Counter

from soak.chaos import script
from soak.chaos.checker.reading import finding, outcomes, turns
from soak.chaos.evidence import Evidence
from soak.figures import Figure


def kept(evidence: Evidence) -> Figure:
    stored = [(id, *outcome) for id, run in evidence.runs.items() for outcome in outcomes(run)]
    acknowledged = set(evidence.tapes)
    lost = acknowledged - set(stored)
    records = Counter((run, call) for run, call, _ in stored)
    heard = {(run, call) for run, call, _ in acknowledged}
    done = [(run, call) for run, call in records if evidence.runs[run].status == "done"]
    wrong = [
        *(f"{run} {call}: {receipt} was acknowledged, and is lost" for run, call, receipt in lost),
        *(f"{run} {call}: recorded {n} times" for (run, call), n in records.items() if n > 1),
        # Or tapes that had stopped working would pass for a fleet that loses nothing.
        *(f"{run} {call}: on no tape" for run, call in done if (run, call) not in heard),
    ]
    text = f"{len(acknowledged) - len(lost):,} of {len(acknowledged):,} acknowledged"
    return finding("checkpoints kept", text, sorted(wrong))


def final_files(evidence: Evidence) -> Figure:
    done = {id: run for id, run in evidence.runs.items() if run.status == "done"}
    wrong = [
        f"{id}: has {run.files}, not {expected}"
        for id, run in done.items()
        if run.files != (expected := script.expected_files(id, turns(run)))
    ]
    text = f"right in {len(done) - len(wrong)} of {len(done)} runs"
    return finding("final files", f"{text}, with {evidence.packs:,} packs in the bucket", wrong)
