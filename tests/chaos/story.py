"""Evidence written out in full: a run whose first worker freezes, and sends its effect late."""

from itertools import count

from soak.chaos import script
from soak.chaos.evidence import Acknowledgement, Entry, Evidence, Fault, Request, Run

OLD, NEW = "ash.1", "birch.1"


def run_that_does(effect):
    ids = (f"r{number}" for number in count())
    calls = ["think 0", "edit 0", f"{effect} 0"]
    return next(id for id in ids if script.calls(id, 0) == calls and not script.children(id))


def _journal(effect):
    def result(call, process):
        value = {"call": call, "receipt": f"for {call}", "by": f"{process} 1"}
        return "result", call.split()[0], {}, value

    lines = [
        (0, "created", "labour", {}, None),
        (1, "began", "", {"worker": "old"}, None),
        (2, *result("think 0", OLD)),
        (3, "intent", effect, {"key": "k"}, {"call": f"{effect} 0"}),
        (5, "queued", "", {"cause": "lease_expired"}, None),
        (5, "resumed", "", {"worker": "new"}, None),
        (6, *result("edit 0", NEW)),
        (7, "intent", effect, {"key": "k"}, None),
        (8, *result(f"{effect} 0", NEW)),
        (9, "done", "", {}, 1),
    ]
    checkpoints = count()
    for seq, (time, kind, name, meta, value) in enumerate(lines, start=1):
        checkpoint = next(checkpoints) if kind in ("created", "result") else None
        yield Entry(seq, time, kind, name, 4 if name == effect else None, checkpoint, meta, value)


def story(effect="notify"):
    id, call = run_that_does(effect), f"{effect} 0"
    return Evidence(
        lease=1,
        started=[id],
        runs={id: Run("done", list(_journal(effect)), 1, script.expected_files(id, 1))},
        tapes=[Acknowledgement(id, call, f"for {call}") for call in script.calls(id, 0)],
        requests=[
            Request(6.5, "find", id, call, "k", NEW, False),
            Request(7.5, "send", id, call, "k", NEW, False),
            Request(10.5, "send", id, call, "k", OLD, True),
        ],
        faults=[Fault("freeze", OLD, 3.5, 10)],
        packs=1,
        trouble=[],
    )
