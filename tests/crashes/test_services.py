"""What services have written, and what they have in memory, through real kills."""

import signal

import pytest

from bootstrap import debian_image
from tests.crashes.tasks import services
from tests.support.sandboxes import needs_debian, require
from tests.support.world import needs_sandbox

pytestmark = needs_sandbox
# Freeze 3 comes between the first two orders, and freeze 4 ends the second.
FREEZES = [f"{point} {n}" for n in (3, 4) for point in ("frozen", "captured", "durable")]
POINTS = ["before b", "began b", "served b", "committed b", *FREEZES]
QUICK = "served b", "captured 4"


def changes(run):
    return [line.value["change"] for line in run.handle.log() if line.name == "run.service"]


def assert_counts_from_one(text):
    assert text
    assert text == "".join(f"{n + 1}\n" for n in range(text.count("\n")))


def assert_goes_on_from_its_checkpoint(world, run, **settings):
    saved = run.files()
    world.worker(run, **settings).result()
    files = run.files()

    assert files["ledger"] == "a\nb\nc\n"
    assert_counts_from_one(files["ticks"])
    assert files["ticks"].startswith(saved["ticks"])
    assert changes(run) == ["restarted"]


@pytest.mark.parametrize("disk", ["kept", "lost"])
@pytest.mark.parametrize(
    "point", [p if p in QUICK else pytest.param(p, marks=pytest.mark.long) for p in POINTS]
)
def test_a_services_writes_are_neither_lost_nor_repeated_by_a_kill(world, point, disk):
    run = world.start(services.orders())
    world.worker(run, kill_at=point, prepare=services.report_freezes).work_until_killed()
    if disk == "lost":
        world.lose_working_copies()

    is_committed = point in ("durable 4", "committed b")
    assert run.files()["ledger"] == ("a\nb\n" if is_committed else "a\n")
    assert_goes_on_from_its_checkpoint(world, run)


def test_a_service_writes_nothing_from_a_capture_until_it_is_durable(world):
    run = world.start(services.orders())
    worker = world.worker(
        run, hold_at="captured 4", kill_at="durable 4", prepare=services.report_freezes
    )
    worker.wait_at("captured 4")
    world.worker(
        world.start(services.orders(), id="slow"), workdir=world.directory / "own"
    ).result()
    worker.release()  # That other run gave this one's service ample time to write.
    worker.work_until_killed()

    assert [path.read_text() for path in world.in_working_copies("ticks")] == [run.files()["ticks"]]


@pytest.mark.long
@pytest.mark.stores
@pytest.mark.parametrize("sandbox", ["bubblewrap", "gvisor", "none"])
def test_a_frozen_service_dies_with_its_worker_in_every_back_end(world, sandbox):
    run, settings = world.start(services.orders()), {"sandbox": require(sandbox)}
    first = world.worker(run, kill_at="frozen 4", prepare=services.report_freezes, **settings)
    first.work_until_killed()

    assert_goes_on_from_its_checkpoint(world, run, **settings)


@pytest.mark.long
@pytest.mark.parametrize("point", ["served b", "frozen 3", "captured 4"])
def test_the_services_of_a_worker_that_lost_its_lease_change_nothing(world, point):
    run = world.start(services.orders())
    zombie = world.worker(run, hold_at=point, prepare=services.report_freezes, lease=1)
    world.freeze(zombie.wait_at(point))
    assert_goes_on_from_its_checkpoint(world, run)
    files, checkpoint = run.files(), run.state().checkpoint

    zombie.release()
    zombie.signal(signal.SIGCONT)
    zombie.result()
    assert (run.files(), run.state().checkpoint) == (files, checkpoint)


@pytest.mark.long
@needs_debian
def test_a_process_with_200_mb_and_an_open_file_goes_on_after_its_machine_is_lost(world):
    run = world.start(services.hoards(), image=str(debian_image.ROOT), ram="call")
    settings = {"sandbox": require("gvisor"), "lease": 3}
    world.worker(run, kill_at="answered 2", **settings).work_until_killed()
    world.lose_working_copies()
    before, after = world.worker(run, workdir=world.directory / "elsewhere", **settings).result()

    assert changes(run) == ["restored"]
    assert after[:3] == before[:3]  # Its pid, and its dictionary's digest and size.
    assert int(after[2]) == 200 << 20
    assert_counts_from_one(numbers := run.files()["numbers"])
    assert int(before[3]) < int(after[3]) <= numbers.count("\n")


@pytest.mark.long
@pytest.mark.stores
@needs_debian
def test_gc_between_a_capture_and_its_commit_takes_no_memory_away(world):
    run = world.start(services.hoards(megabytes=1), image=str(debian_image.ROOT), ram="call")
    settings = {"sandbox": require("gvisor"), "prepare": services.report_saved_memory}
    first = world.worker(run, hold_at="memory staged", kill_at="answered 2", **settings)
    first.wait_at("memory staged")
    world.client.gc(keep=1)
    first.release()
    first.work_until_killed()
    world.client.gc(keep=1)
    world.lose_working_copies()
    before, after = world.worker(run, sandbox="gvisor").result()

    assert (changes(run), after[:3]) == (["restored"], before[:3])
