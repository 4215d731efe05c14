"""Takes a long engineering task through random kills and power cuts, and checks what is left."""

import argparse
import math
import os
import shutil
import signal
import sys
import time
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import outlast
from outlast.drill.disk import Disk, power_problem
from soak import figures, outside, script
from soak.figures import Figure
from soak.outside import Record
from soak.stops import Stops
from soak.task import engineer

RUN = "soak"
LEASE_S = 0.3
"""A power cut may leave no sign that the worker died, and then the next waits this long."""


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m soak", description=__doc__)
    parser.add_argument("--checkpoints", type=int, default=5501, help="at least this many")
    parser.add_argument("--gap", type=int, default=120, help="checkpoints between stops, about")
    parser.add_argument("--seed", type=int, default=0, help="of the edits and the stops")
    options = parser.parse_args()
    if min(options.checkpoints, options.gap) < 1:
        parser.error("--checkpoints and --gap are 1 or more")
    return options


def isolate(top: Path, machine: Path) -> None:
    """The store and the working copy are on the machine, and nothing else is."""
    for name in [name for name in os.environ if name.startswith("OUTLAST_")]:
        del os.environ[name]
    os.environ.update(OUTLAST_STORE=str(machine / "store"), OUTLAST_LEASE=str(LEASE_S))
    outside.set_up(top / "outside")


def copy_source(directory: Path) -> script.Files:
    """The task works on a copy of outlast's own code."""
    package = Path(outlast.__file__).parent
    for path in package.rglob("*.py"):
        target = directory / path.relative_to(package)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, target)
    return script.read_files(directory)


def soak(top: Path, disk: Disk | None, options: argparse.Namespace) -> list[Figure]:
    isolate(top, disk.path if disk else top)
    source = copy_source(top / "source")
    turns = math.ceil(options.checkpoints / script.CALLS_A_TURN)
    job = engineer(options.seed, turns, sorted(source))
    stops = Stops(partial(outlast.run, job, RUN, source=top / "source"), disk, options.seed)
    trouble = stops.see_through(options.gap)
    expected = script.expected_files(source, options.seed, turns)
    try:
        return judge(stops.record, trouble, turns, expected, top / "files")
    except outlast.OutlastError as error:
        return [Figure("the run", f"cannot be read. {error}", right=False)]


def judge(
    record: Record, trouble: str | None, turns: int, expected: script.Files, files: Path
) -> list[Figure]:
    with outlast.sync.connect() as client:
        run = client.get(RUN)
        state = run.state()
        run.files(files)
    stored = {output.result["receipt"] for output in state.outputs}
    ending = f"{state.status} at checkpoint {state.checkpoint:,}. {trouble or ''}".strip()
    return [
        Figure("the run", ending, state.status == "done" and not trouble),
        figures.stops(record.marks),
        figures.checkpoints_kept(record.receipts, stored, turns * script.CALLS_A_TURN),
        figures.effects_repeated(
            outside.deliveries(), script.expected_effects(turns), record.marks
        ),
        figures.work_redone(record.marks),
        figures.final_files(script.read_files(files), expected),
    ]


def main() -> int:
    options, began = parse(), time.monotonic()
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # So that it unmounts.
    print(f"Soaking through {options.checkpoints:,} checkpoints, seed {options.seed}.", flush=True)
    if problem := power_problem():
        print(f"Kills only. The power cannot be cut here: {problem}.", flush=True)
    with ExitStack() as stack:
        top = Path(stack.enter_context(TemporaryDirectory(prefix="outlast-soak-")))
        disk = None if problem else stack.enter_context(closing(Disk(top)))
        found = soak(top, disk, options)
    return figures.show(found, time.monotonic() - began)


if __name__ == "__main__":
    sys.exit(main())
