import pytest

from outlast.state.errors import WorkspaceError
from tests.crashes.tasks import files

pytestmark = pytest.mark.stores


def test_a_kill_during_a_checkpoint_leaves_nested_repositories_alone(world):
    run = world.start(files.nested_repositories())
    world.worker(run, kill_at="capturing two").work_until_killed()

    [repository] = world.in_working_copies(".git")
    assert [files.listing(repository.parent)] == world.trace.values("committed two")
    check_repositories(repository.parent, ["two", "one"])
    check_repositories(run.checkout(), ["one"])

    world.worker(run).result()
    check_repositories(run.checkout(), ["two", "one"])


def check_repositories(top, messages):
    for name in files.REPOSITORIES:
        assert files.git(top / name, "log", "--format=%s").split() == messages
        assert files.git(top / name, "status", "--porcelain") == ""
        files.git(top / name, "fsck", "--strict")


def test_a_capture_that_cannot_read_a_file_is_reported_and_is_no_checkpoint(world):
    run = world.start(files.edit_on_a_bad_disk())

    with pytest.raises(WorkspaceError, match=r"Input/output error.*notes\.txt"):
        world.worker(run).result()
    state = run.state()
    assert (state.status, state.checkpoint) == ("failed", 1)
    assert "notes.txt" in state.error.message
    assert run.files()["notes.txt"] == "a\n"

    assert world.worker(run).result() == {"notes.txt": "a\nb\n", "copy.txt": "a\nb\n"}


def test_a_half_made_edit_is_dropped_and_on_record_and_those_before_it_are_kept(world):
    run = world.start(files.three_edits())
    world.worker(run, kill_at="half edited c").work_until_killed()

    assert [path.read_text() for path in world.in_working_copies("notes.txt")] == ["a\nb\nc\n"]
    assert run.files() == {"notes.txt": "a\nb\n", "copy.txt": "a\nb\n"}
    assert [output.result for output in run.state().outputs] == ["a", "b"]
    assert run.pending() == [("edit", "interrupted")]

    assert world.worker(run).result() == {"notes.txt": "a\nb\nc\n", "copy.txt": "a\nb\nc\n"}
    assert [world.trace.count(f"edit {line}") for line in "abc"] == [1, 1, 2]
    [recovery] = run.state().recoveries
    assert (recovery.cause, recovery.checkpoint) == ("crash", 2)
    assert (recovery.interrupted, recovery.first_action) == (["edit"], "edit")
