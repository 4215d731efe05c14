"""Starts a fleet on loopback, destroys a machine in the middle of a run, and tells what follows."""

import signal
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import outlast
from soak.fleet_demo import task
from soak.machine import Machine, machine_of, use_only
from soak.script import read_files
from tests.support.servers import MinIO, Postgres
from tests.support.worker import wait_until

MACHINES = ("ash", "birch", "cedar")
RUN = "invoice-17"


def say(line: str, if_true: object = True) -> None:
    if not if_true:
        sys.exit(f"The demo failed. This should have been true, and is not: {line}")
    print(line, flush=True)


def start_fleet(stack: ExitStack, top: Path) -> dict[str, Machine]:
    use_only({task.OUTSIDE: str(top)})
    db, bucket = stack.enter_context(Postgres()), stack.enter_context(MinIO())
    use_only({"OUTLAST_STORE": db.url, "OUTLAST_BLOBS": bucket.url, **bucket.environment})
    machines = {name: Machine(name, top, top, [task.__file__]) for name in MACHINES}
    for machine in machines.values():
        stack.callback(machine.kill)
        machine.start()
    for machine in machines.values():
        wait_until(_ready(machine), f"the worker on {machine.name}")
    say("Started PostgreSQL, MinIO and three workers, each with its own disk: ash, birch, cedar.")
    return machines


def _ready(machine: Machine) -> Callable[[], bool]:
    def is_ready() -> bool:
        if machine.exit_code is not None:
            sys.exit(f"The worker on {machine.name} did not start:\n{machine.log.read_text()}")
        return machine.is_ready()

    return is_ready


def destroy_the_payer(machines: dict[str, Machine]) -> Machine:
    [(process, _)] = wait_until(lambda: task.lines("bank"), "the payment")
    victim = machines[machine_of(process)]
    say(
        f"Run {RUN} is on {victim.name}. It has saved a 2 MB scan and edited its notes twice.",
        task.lines("steps") == [[process, step] for step in ("download", *task.STAGES[:2])],
    )
    say("It has just paid $120. The bank has taken the money, but has not replied yet.")
    victim.kill()
    victim.wipe()
    say(f"\nDestroyed {victim.name}: SIGKILL, and its disk deleted.\n", not victim.disk.exists())
    return victim


def watch_recovery(run: Any, victim: Machine) -> None:
    lost_at = time.monotonic()
    wait_until(lambda: run.state().recoveries, "another worker to take the run")
    taken_s = time.monotonic() - lost_at
    wait_until(lambda: run.state().status in ("done", "failed", "parked"), "the run to end")
    done_s, state = time.monotonic() - lost_at, run.state()
    heir = machine_of(task.lines("steps")[-1][0])
    say(
        f"{taken_s:4.1f} s  The lease has run out, and {heir} has the run, "
        f"from checkpoint {state.recoveries[0].checkpoint}.",
        heir != victim.name and state.recoveries[0].cause == "lease_expired",
    )
    say(
        f"{done_s:4.1f} s  It has waited one more lease in case {victim.name} was still sending, "
        "found the payment\n        at the bank, and finished the run.",
        state.status == "done" and [effect.status for effect in state.effects] == ["done"],
    )


def audit(run: Any, directory: Path) -> None:
    run.files(directory)
    notes = "".join(f"{stage}\n" for stage in task.STAGES).encode()
    say(
        "\nFiles intact: the scan and all four notes, byte for byte.",
        read_files(directory) == {"invoice.scan": task.SCAN, "notes.txt": notes},
    )
    say("No step ran twice.", [s for _, s in task.lines("steps")] == ["download", *task.STAGES])
    say("Paid once, by the bank's own record.", len(task.lines("bank")) == 1)


def main() -> None:
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # So that it cleans up.
    with ExitStack() as stack:
        top = Path(stack.enter_context(TemporaryDirectory(prefix="outlast-fleet-demo-")))
        machines = start_fleet(stack, top)
        client = stack.enter_context(outlast.sync.connect(workdir=top / "client"))
        run = client.start(task.settle(120), RUN)
        watch_recovery(run, destroy_the_payer(machines))
        audit(run, top / "files")


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
