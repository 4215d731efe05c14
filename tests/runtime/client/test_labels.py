"""Labels, `start_at`, and the filters of `list`."""

from contextlib import suppress

import pytest

import outlast

pytestmark = pytest.mark.stores


@outlast.task
async def leaf(fails: bool = False) -> None:
    if fails:
        raise ValueError("no")


@outlast.task
async def trunk(again: bool = True) -> None:
    if again:
        await outlast.continue_with(trunk(False))
    await (await outlast.spawn(leaf(), id="leaf")).result()


def ids(fleet, **wanted):
    return [run.id for run in fleet.client.list(**wanted)]


def test_runs_are_found_by_all_of_their_labels_and_by_task_a_page_at_a_time(fleet):
    for n in range(6):
        job = trunk() if n == 4 else leaf()
        fleet.queue(job, f"r{n}", labels={"odd": str(n % 2), "low": str(n < 3)})
    assert ids(fleet, labels={"odd": "0"}) == ["r0", "r2", "r4"]
    assert ids(fleet, labels={"odd": "0", "low": "True"}) == ["r0", "r2"]
    assert ids(fleet, labels={"odd": "0"}, task=trunk) == ids(fleet, task="trunk") == ["r4"]
    assert ids(fleet, labels={"odd": "1"}, count=2) == ["r5", "r3"]
    assert ids(fleet, labels={"odd": "1"}, count=2, before="r3") == ["r1"]


def test_labels_go_with_children_forks_and_archives(fleet, tmp_path):
    run = fleet.start(trunk(), labels={"customer": "Åse=1"})
    assert fleet.until(run, "done").labels == {"customer": "Åse=1"}
    run.fork(0, "copy")
    assert ids(fleet, labels={"customer": "Åse=1"})[:3] == ["r", "r/leaf", "copy"]
    run.export(tmp_path / "r.outlast")
    with outlast.sync.connect(tmp_path / "other") as other:
        other.import_(tmp_path / "r.outlast")
        assert [run.id for run in other.list(labels={"customer": "Åse=1"})] == ["r", "r/leaf"]


def test_a_failed_run_needs_attention_but_no_person(fleet):
    fleet.until(fleet.start(leaf(), "good"), "done")
    fleet.until(fleet.queue(leaf(True), "bad"), "failed")
    [bad] = fleet.client.list(needs_attention=True)
    assert (bad.id, bad.needs_attention, bad.needs_person) == ("bad", True, False)


def test_a_failed_child_needs_attention_unless_its_parent_has_received_the_failure(fleet, tmp_path):
    @outlast.task
    async def parent():
        await outlast.spawn(leaf(True), id="forgotten")
        with suppress(Exception):
            await (await outlast.spawn(leaf(True), id="handled")).result()

    run = fleet.start(parent())
    fleet.until(run, "done")
    fleet.until(fleet.client.get("r/forgotten"), "failed")
    assert ids(fleet, needs_attention=True) == ["r/forgotten"]
    assert ids(fleet, status="failed") == ["r/forgotten", "r/handled"]
    run.export(tmp_path / "r.outlast")
    with outlast.sync.connect(tmp_path / "other") as other:
        other.import_(tmp_path / "r.outlast")
        assert [one.id for one in other.list() if one.needs_attention] == ["r/forgotten"]

    handled = fleet.client.get("r/handled")
    handled.resume()
    fleet.until(handled, "failed")
    assert ids(fleet, needs_attention=True) == ["r/forgotten", "r/handled"]


def test_a_run_and_its_fork_wait_for_start_at_through_a_pause(fleet):
    run = fleet.start(leaf(), start_at=3600)
    run.pause()
    run.resume()
    copy = run.fork(0, "copy")
    fleet.until(fleet.queue(leaf(), "now"), "done")
    for state in (run.state(), copy.state()):
        assert (state.status, state.wake_at) == ("queued", state.start_at)
    fleet.advance(3601)
    fleet.until(run, "done")
    fleet.until(copy, "done")


@pytest.mark.parametrize("labels", [{"a b": "c"}, {"a": 1}, {"a": "\0"}, {"": "c"}, ["a=b"]])
def test_a_bad_label_is_refused_with_a_good_one(fleet, labels):
    with pytest.raises(outlast.UsageError, match="customer=acme"):
        fleet.queue(leaf(), labels=labels)
