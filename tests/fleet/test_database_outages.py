import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from outlast.runtime.scheduling.scheduler import LIMITS_FRESH_S
from tests.fleet.tasks import RECEIPT, either_route, helper, order, punctual, reader

OUTAGE_S = 1.0
LEASE = 3

either_fault = pytest.mark.parametrize(
    ("stop", "start"), [("crash", "start"), ("freeze", "thaw")], ids=["crash", "freeze"]
)


@either_route
def test_a_step_is_recorded_once_though_the_connection_drops_during_it(world, postgres):
    run = world.start(order())
    worker = world.worker(run, hold_at="thinking").wait_at("thinking")
    postgres.drop_connections()
    worker.release()

    assert worker.result() == RECEIPT
    assert world.trace.count("thinking") == 1
    assert [output.name for output in run.state().outputs] == ["think", "parking"]
    assert run.recoveries() == []


@either_route
def test_all_runs_finish_though_the_database_restarts_during_their_takeover(world, postgres):
    ids = [world.queue(order(f"o{number}"), f"o{number}").id for number in range(50)]
    first = world.serve(order, concurrency=50, hold_at="thinking")
    first.wait_until(lambda: world.trace.count("thinking") == 50, "it had them all")
    first.kill()
    second = world.serve(order, concurrency=10).wait_at("thinking")
    postgres.crash()
    assert len(world.bank.requests) < 50
    postgres.start()

    second.wait_until(lambda: len(world.bank.requests) == 50, "all had paid")
    assert [world.client.get(id).result() for id in ids] == [f"receipt for {id}" for id in ids]
    assert sorted(world.bank.requests) == sorted(ids)


@either_route
@pytest.mark.parametrize("point", ["thinking", "planned"])
def test_a_worker_holds_its_result_and_starts_no_effect_and_clients_stay(world, postgres, point):
    run = world.start(order())
    worker = world.worker(run, hold_at=point).wait_at(point)
    follower = world.follower(run)
    with ThreadPoolExecutor() as pool:
        awaited = pool.submit(run.handle.result)
        postgres.crash()
        worker.release()
        time.sleep(OUTAGE_S)
        during = worker.points[-1], world.bank.requests
        postgres.start()

        assert during == ("thought" if point == "thinking" else "planned", [])
        assert worker.result() == follower.result() == awaited.result() == RECEIPT
    assert (world.trace.count("thinking"), world.bank.requests) == (1, ["A17"])
    assert run.recoveries() == []


def test_reads_wait_for_the_database(world, postgres):
    expected = {
        "get": "blue",
        "search": "colour",
        "state": "state",
        "spawn": "spawn/second",
        "child": "helped",
        "budget": "within budget",
    }
    runs = {what: world.queue(reader(what), what, budget={"usd": 1}) for what in expected}
    worker = world.serve(reader, helper, hold_at="about to read")
    worker.wait_until(lambda: world.trace.count("about to read") == len(runs), "all were held")
    postgres.crash()
    time.sleep(LIMITS_FRESH_S)  # Until then, a step trusts the budget that its last commit read.
    worker.release()
    worker.wait_until(lambda: world.trace.count("reading") == len(runs), "all were reading")
    time.sleep(OUTAGE_S)
    assert "thinking" not in worker.points
    postgres.start()

    assert {what: run.handle.result() for what, run in runs.items()} == expected
    assert [run.recoveries() for run in runs.values()] == [[]] * len(runs)


@either_fault
@pytest.mark.parametrize("point", ["thinking", "planned", None], ids=["step", "effect", "idle"])
def test_sigterm_ends_a_worker_during_an_outage(world, postgres, stop, start, point):
    run = world.queue(order())
    worker = world.serve(order, hold_at=point, grace=0.2, lease=LEASE)
    worker.wait_at(point) if point else run.wait_for("done", worker)
    getattr(postgres, stop)()
    worker.release()
    time.sleep(OUTAGE_S)
    worker.signal(signal.SIGTERM)

    assert worker.exit_code() == 128 + signal.SIGTERM
    assert len(world.bank.requests) == (0 if point else 1)


@either_fault
def test_an_outage_longer_than_the_lease_changes_no_runs_hands(world, postgres, stop, start):
    runs = [world.queue(order(id), id) for id in "abcd"]
    options = {"hold_at": "thinking", "lease": LEASE}
    holder = world.serve(order, workdir=world.directory / "first", **options)
    holder.wait_until(lambda: world.trace.count("thinking") == len(runs), "it had them all")
    rival = world.serve(order, helper, workdir=world.directory / "second", **options)
    world.queue(helper(), "proof").wait_for("done", rival)

    getattr(postgres, stop)()
    time.sleep(LEASE + 1)
    holder.signal(signal.SIGSTOP)  # So that the rival is back first.
    getattr(postgres, start)()
    time.sleep(LEASE / 3)
    holder.thaw()
    time.sleep(LEASE)
    holder.release()

    assert "thinking" not in rival.points
    assert [run.handle.result() for run in runs] == [f"receipt for {id}" for id in "abcd"]
    assert [run.recoveries() for run in runs] == [[]] * len(runs)


def test_a_read_from_a_frozen_database_holds_up_no_other_run(world, postgres):
    reading = world.queue(reader("get"), "reading")
    worker = world.serve(reader, helper, punctual, hold_at="about to read").wait_at("about to read")
    other = world.queue(punctual(), "other")
    worker.wait_until(lambda: world.trace.count("about to read") == 2, "both were held")
    postgres.freeze()
    worker.release()
    worker.wait_at("hurried")
    postgres.thaw()

    assert (reading.handle.result(), other.handle.result()) == ("blue", None)
