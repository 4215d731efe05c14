"""Memory through pauses, rollbacks and upkeep. tests/crashes has it through kills."""

import itertools
import threading
from contextlib import suppress

import pytest
from pydantic import SecretStr

import outlast
from outlast.runtime.execution import sandboxes
from outlast.sandbox.gvisor import GVisor
from outlast.sandbox.memory_images import MemoryImages
from outlast.state.errors import StoreAway
from outlast.store.store import Store
from tests.support.sandboxes import make_tiny_root, require

pytestmark = pytest.mark.long
# It counts in memory alone, and answers a question in a file by replacing that.
COUNTER = "n=0; while :; do [ -e ask ] && echo $((++n)) >ask && mv ask answer; sleep 0.01; done"
ASK = "rm -f answer; touch ask; until [ -e answer ]; do sleep 0.01; done; cat answer"


@pytest.fixture(autouse=True)  # So that it comes before the fleet reads its settings.
def image(tmp_path, monkeypatch):
    monkeypatch.setenv("OUTLAST_SANDBOX", require("gvisor"))
    return make_tiny_root(tmp_path / "root")


async def count():
    return int((await outlast.shell(ASK)).stdout)


@outlast.task
async def counts_around_a_wait():
    await outlast.service("counter", COUNTER)
    before = [await count(), await count()]
    await outlast.receive("go")
    return [*before, await count()]


def messages(run):
    return [line.value["message"] for line in run.log() if line.name == "run.service"]


def waiting(fleet, **options):
    fleet.work(counts_around_a_wait)
    run = fleet.queue(counts_around_a_wait(), **options)
    fleet.until(run, "waiting")
    return run


@pytest.mark.stores
def test_a_suspension_keeps_memory_but_a_fork_and_an_export_do_not(fleet, image, tmp_path):
    run = waiting(fleet, image=image, ram="pause")
    fork = run.fork(run.state().checkpoint, "fork")
    run.export(tmp_path / "archive")
    fleet.client.gc(keep=1)
    for each in run, fork:
        each.signal("go")

    assert (run.result(), fork.result()) == ([1, 2, 3], [1, 2, 1])
    assert messages(run) == ["The service 'counter' goes on from its memory."]
    assert (
        "restarted from its command, since this checkpoint has no saved memory" in messages(fork)[0]
    )
    with outlast.sync.connect(tmp_path / "other") as client:
        client.import_(tmp_path / "archive").signal("go")
        assert client.run(counts_around_a_wait(), "r") == [1, 2, 1]


def test_memory_that_does_not_fit_this_machine_is_not_used(fleet, image, monkeypatch):
    run = waiting(fleet, image=image, ram="pause")
    monkeypatch.setattr(sandboxes, "fingerprint", lambda: b"another")
    run.signal("go")

    assert run.result() == [1, 2, 1]
    assert "another Python" in messages(run)[0]


def test_a_failed_save_fails_no_call_and_leaves_no_older_memory_in_force(fleet, image, monkeypatch):
    save, saves = GVisor.save_memory, []

    def save_only_twice(backend, directory):
        saves.append(directory)
        save(backend, directory if len(saves) <= 2 else "/proc/nowhere")

    monkeypatch.setattr(GVisor, "save_memory", save_only_twice)
    run = waiting(fleet, image=image, ram="call")
    run.signal("go")

    assert run.result() == [1, 2, 1]
    assert "memory was not saved" in messages(run)[0]


@pytest.mark.parametrize(
    ("owner", "method"),
    [(Store, "_commit"), (Store, "has_snapshot"), (MemoryImages, "stage"), (MemoryImages, "write")],
)
def test_an_outage_of_the_store_costs_no_memory(fleet, image, monkeypatch, owner, method):
    works, fails = getattr(owner, method), itertools.cycle([False, True, False])
    if method != "_commit":
        next(fails)

    def flaky(*args):
        if threading.current_thread() is not threading.main_thread() and next(fails):
            raise StoreAway("The store is away.")
        return works(*args)

    run = fleet.queue(counts_around_a_wait(), image=image, ram="call")
    monkeypatch.setattr(owner, method, flaky)
    fleet.work(counts_around_a_wait)
    fleet.until(run, "waiting")
    run.signal("go")

    assert run.result() == [1, 2, 3]


def test_the_secrets_of_a_service_that_a_step_started_stay_masked(here, image, monkeypatch):
    @outlast.step
    async def start() -> None:
        command = COUNTER.replace("$((++n))", "$KEY")
        await outlast.service("teller", command, env={"KEY": SecretStr("hunter2")})

    @outlast.task
    async def asks():
        await start()
        here.crash_once()
        return (await outlast.shell(ASK)).stdout

    monkeypatch.setenv("KEY", "hunter2")
    here.run_to_crash(asks(), image=image, ram="call")

    assert here.run(asks()) == "**********\n"
    assert [line["change"] for line in here.events("run.service")] == ["restored"]


def test_a_rollback_takes_memory_back_and_gc_keeps_only_the_latest(here, image):
    @outlast.step(workspace=True)
    async def count_and_fail() -> None:
        await count()
        raise ValueError

    @outlast.task
    async def counts():
        await outlast.service("counter", COUNTER)
        first = await count()
        with suppress(ValueError):
            await count_and_fail()
        second = await count()
        here.crash_once()
        return first, second, await count()

    here.run_to_crash(counts(), image=image, ram="call")
    with outlast.sync.connect(here.store) as client:
        assert client.gc().blobs > 0
        assert client.run(counts(), "r") == [1, 2, 3]
        collected = client.gc()

    assert collected.bytes_after < collected.bytes_before - 1_000_000
