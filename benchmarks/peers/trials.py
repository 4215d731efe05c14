"""Each function is one trial on an empty store, and returns its figures by name."""

import itertools
import json
import statistics
import time
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from benchmarks.peers import systems
from benchmarks.peers.job import Job
from benchmarks.peers.lab import TEXTS, Child, Lab, Store, TrialFailed

Figures = dict[str, float | str | None]

# Steps a second. A machine that cannot carry the full load shows only how fast its queue grows.
FULL_LOAD, LIGHT_LOAD = 5000, 1000


class Sizes(NamedTuple):
    warm_s: float = 0.4
    window_s: float = 1.0
    rounds: int = 3
    runs: int = 64
    turns: int = 1000
    depth: int = 10_000


QUICK = Sizes(warm_s=0.05, window_s=0.2, rounds=1, runs=4, turns=20, depth=400)


def step(lab: Lab, sizes: Sizes, job: Job, delay: float = 0) -> Figures:
    with lab.store(job, delay) as store, lab.child(store.job) as child:
        first, syncs = _watch(store, [child], sizes.warm_s, sizes.window_s)[1:]
        return {"ms": _median_ms(child.tape.times()[first:]), "syncs": syncs}


def rate(lab: Lab, sizes: Sizes, job: Job, delay: float = 0) -> Figures:
    with lab.store(job._replace(runs=sizes.runs), delay) as store, lab.child(store.job) as child:
        per_second, _, syncs = _watch(store, [child], sizes.warm_s, 1.5 * sizes.window_s)
        return {"rate": per_second, "syncs": syncs}


def cpu(lab: Lab, sizes: Sizes, job: Job) -> Figures:
    """Microseconds of CPU a step, over all of the process's threads."""
    with lab.store(job._replace(runs=sizes.runs)) as store, lab.child(store.job) as child:
        child.wait(lambda: child.tape.runs[sizes.runs - 1])
        time.sleep(sizes.warm_s)
        used, first = child.cpu_seconds(), child.tape.count()
        time.sleep(1.5 * sizes.window_s)
        steps = len(child.reach(first + sizes.runs)) - first
        return {"us": 1e6 * (child.cpu_seconds() - used) / steps}


def peak(lab: Lab, sizes: Sizes, job: Job, processes: int, stores: int) -> Figures:
    with ExitStack() as stack:
        opened = [stack.enter_context(lab.store(job)) for _ in range(stores)]
        jobs = [opened[n % stores].job._replace(first_run=n * job.runs) for n in range(processes)]
        children = [stack.enter_context(lab.child(each)) for each in jobs]
        return {"rate": _watch(opened[0], children, sizes.warm_s, 2 * sizes.window_s)[0]}


def _watch(
    store: Store, children: Sequence[Child], warm_s: float, seconds: float
) -> tuple[float, int, float | None]:
    """Once every run is under way: steps a second, the steps before that, and syncs a step."""

    def read() -> tuple[float, int, int | None]:
        return time.monotonic(), sum(child.tape.count() for child in children), store.syncs()

    for child in children:
        child.wait(lambda child=child: child.tape.runs[store.job.runs - 1])
    time.sleep(warm_s)
    began, first, synced = read()
    time.sleep(seconds)
    # Runs move in waves, so a slow system needs longer for a fair count.
    children[0].wait(lambda: read()[1] >= first + max(3 * store.job.runs, 10))
    ended, last, syncs = read()
    if any(child.process.poll() is not None for child in children):
        raise TrialFailed("It exited while it was measured.")
    steps = last - first
    return steps / (ended - began), first, None if syncs is None else (syncs - synced) / steps


def _median_ms(times: Sequence[float]) -> float:
    """From the start of one step's body to the start of the next one's."""
    return 1000 * statistics.median(b - a for a, b in itertools.pairwise(times))


def paced(lab: Lab, sizes: Sizes, job: Job, offered: int) -> Figures:
    job = job._replace(mode="paced", runs=sizes.runs, style=f"{offered} {4 * sizes.window_s}")
    with lab.store(job) as store, lab.child(store.job) as child:
        child.wait((left := Path(store.job.directory, "paced")).exists)
        due, called, returned = zip(*json.loads(left.read_text()), strict=True)
    return {
        "ms": _p99_ms(due, returned),
        "call_ms": _p99_ms(called, returned),
        "rate": (len(returned) - 1) / (max(returned) - min(returned)),
    }


def _p99_ms(starts: Sequence[float], ends: Sequence[float]) -> float:
    waits = [end - start for start, end in zip(starts, ends, strict=True)]
    return 1000 * statistics.quantiles(waits, n=100)[-1]


def history(lab: Lab, sizes: Sizes, job: Job) -> Figures:
    """Kills a run about halfway to its last turn, `rounds` times, then weighs it at the end."""
    holds = [0, *range(sizes.turns, sizes.turns + sizes.rounds), 2 * sizes.turns]
    starts = []
    with lab.store(job._replace(hasty=True)) as store:
        for first, last in itertools.pairwise(holds):
            with lab.child(store.job._replace(hold_at=last)) as child:
                starts.append(child.reach(last - first + 1)[0] - child.began)
        raw = sum(len(text.encode()) for text in TEXTS[: holds[-1]])
        return {"restart_ms": 1000 * statistics.median(starts[1:]), "stored": store.size() / raw}


def depth(lab: Lab, sizes: Sizes, job: Job) -> Figures:
    with lab.store(job) as store, lab.child(store.job) as child:
        times = child.reach(sizes.depth + 100)
    early, late = _median_ms(times[:200]), _median_ms(times[sizes.depth - 100 : sizes.depth + 100])
    return {"early_ms": early, "late_ms": late, "ratio": late / early}


def agent(lab: Lab, sizes: Sizes, job: Job) -> Figures:
    with lab.store(job._replace(mode="agent")) as store, lab.child(store.job) as child:
        turns = child.reach(2 * sizes.turns + 12)[::2]
    early, late = turns[5:16], turns[sizes.turns - 5 : sizes.turns + 6]
    return {"early_ms": _median_ms(early), "late_ms": _median_ms(late)}


def crash(lab: Lab, sizes: Sizes, job: Job) -> Figures:
    """One kill in the step that has just edited a file, and one in the step that has just paid."""
    with lab.store(job._replace(mode="pay", hasty=True)) as store:
        job, stopped = store.job, Path(store.job.directory, "stopped")
        for hold in (0, 1):
            with lab.child(job._replace(hold_at=hold)) as child:
                child.reach(hold + 1)
        with lab.child(job._replace(hold_at=2)) as child:
            child.wait(lambda: child.tape.runs[0] or (stopped.exists() and stopped.read_text()))
        find = getattr(systems.load(job.system), "edited_file", None)
        edits = find(job) if find else Path(job.directory, "edits")
        return {
            "payments": Path(job.directory, "payments").read_text().count("\n"),
            "edits": edits.read_text().count("\n"),
            "then": stopped.read_text() if stopped.exists() else "went on",
        }
