"""200 kills at random moments: 25 in each of 8 runs."""

import random
import time
from collections import Counter

import pytest

from tests.crashes.tasks.marathon import ROUNDS_PER_COMMAND, async_marathon, def_marathon
from tests.support.seeds import seeds
from tests.support.world import SANDBOX_PROBLEM

pytestmark = pytest.mark.stores
KILLS = 25
SANDBOX = "none" if SANDBOX_PROBLEM else "bubblewrap"


@pytest.mark.long
@pytest.mark.parametrize("seed", seeds(8, in_ci=2))
def test_random_kills_lose_nothing_and_repeat_nothing(world, seed):
    chance = random.Random(seed)
    run = world.start([async_marathon, def_marathon][seed % 2]())
    for _ in range(KILLS):
        kill_at_work(world.worker(run, sandbox=SANDBOX), chance)
        if chance.random() < 0.3 and world.workdir.exists():
            world.lose_working_copies()

    (world.directory / "stop").touch()
    rounds = world.worker(run, sandbox=SANDBOX).result()

    assert run.recoveries() == ["crash"] * KILLS
    outcomes = check_that_returned_calls_stay_finished(world.trace.lines())
    check_files(run.files(), rounds)
    check_payments(world.bank, outcomes, rounds)


def kill_at_work(worker, chance):
    """Counting points, not time, spreads the kills alike on a fast machine and a slow one."""
    points = chance.randint(1, 12)
    worker.wait_until(lambda: sum(map(is_in_a_body, worker.points)) >= points, "it was at work")
    time.sleep(chance.uniform(0, 0.004))
    worker.kill()


def is_in_a_body(point):
    return point not in ("returned", "following", "draining")


def check_that_returned_calls_stay_finished(lines):
    outcomes = {}
    for line in lines:
        if line.what == "returned":
            label, outcome = line.value
            assert outcomes.setdefault(label, outcome) == outcome, f"{label} changed on replay"
        else:
            assert line.what.split()[-1] not in outcomes, f"{line} came after the call returned"
    return outcomes


def check_files(files, rounds):
    edits = "".join(f"edit-{round}\n" for round in range(rounds))
    commands = "".join(f"{round}\n" for round in range(0, rounds, ROUNDS_PER_COMMAND))
    assert files == {"notes.txt": edits, "copy.txt": edits, "shell.txt": commands}


def check_payments(bank, outcomes, rounds):
    requests, payments = Counter(bank.requests), Counter(bank.payments)
    for round in range(rounds):
        assert payments[f"idempotent-{round}"] == 1
        assert requests[f"reconciled-{round}"] == 1
        in_doubt = outcomes[f"raising-{round}"] == "in doubt"
        assert requests[f"raising-{round}"] in ((0, 1) if in_doubt else (1,))
