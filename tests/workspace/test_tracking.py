"""A capture looks only where something changed, and everywhere when it cannot be sure."""

import errno
import gc
import mmap
import os
import subprocess
import sys

import pytest
from inotify_simple import INotify

from outlast.state.errors import WorkspaceError
from outlast.workspace import events, index
from tests.workspace.bench import describe, write

pytestmark = pytest.mark.usefixtures("watching")
FILES = {f"dir{d}/file{f}": f"{d} {f}" for d in range(4) for f in range(4)}


@pytest.fixture
def copy(bench):
    copy = bench.open(uid="run")
    write(copy.path, FILES)
    settle(copy)
    bench.checkpoint(copy)
    return copy


def settle(copy):
    """Waits for the clock's next tick, so that no file is read again merely for being new."""
    now = copy._now()
    while copy._now() <= now + 10_000_000:
        pass


def spy(monkeypatch, name):
    """Collects the files of `FILES` that a function of `os` is called on."""
    real, seen = getattr(os, name), set()

    def watched(path, *args, **kwargs):
        seen.update(file for file in FILES if os.fsdecode(path).endswith(file))
        return real(path, *args, **kwargs)

    monkeypatch.setattr(os, name, watched)
    return seen


def assert_captured(bench, copy):
    assert describe(bench.open(bench.checkpoint(copy)).path) == describe(copy.path)


@pytest.mark.parametrize("verb", ["capture", "rollback"])
def test_only_the_changed_file_is_looked_at(copy, monkeypatch, verb):
    write(copy.path, {"dir1/file2": "edited"})
    looked_at, opened = spy(monkeypatch, "lstat"), spy(monkeypatch, "open")
    getattr(copy, verb)()

    assert looked_at == opened == {"dir1/file2"}


def test_a_moved_directory_is_not_read_again_and_is_still_watched(bench, copy, monkeypatch):
    (copy.path / "dir1").rename(copy.path / "dir0/dir1")
    opened = spy(monkeypatch, "open")
    bench.checkpoint(copy)
    assert not opened
    write(copy.path, {"dir0/dir1/file1": "edited"})
    assert_captured(bench, copy)


def test_writes_through_a_map_that_stays_open_are_captured(bench, copy, either_mode):
    with (copy.path / "dir0/file0").open("r+b") as file, mmap.mmap(file.fileno(), 0) as memory:
        for byte in b"xyz":
            memory[0] = byte
            settle(copy)
            assert_captured(bench, copy)
        memory[0] = 0
    assert_captured(bench, copy)


def test_writes_through_a_map_in_a_child_process_are_captured(bench, copy):
    code = "import mmap,os;m=mmap.mmap(os.open('dir0/file0',2),0)\nwhile b:=os.read(0,1):"
    code += "m[:1]=b;os.write(1,b)"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen([sys.executable, "-Sc", code], cwd=copy.path, **pipes) as child:
        for byte in (b"x", b"y"):
            child.stdin.write(byte)
            assert child.stdout.read(1) == byte
            settle(copy)
            assert_captured(bench, copy)


def test_a_change_after_the_queue_has_overflowed_is_captured(bench, copy):
    for number in range(int((events.LIMITS / "max_queued_events").read_text())):
        os.utime(f"{copy.path}/dir0/file{number % 2}")
    write(copy.path, {"dir3/file3": "unseen", "dir2/new/file": "unseen"})
    assert_captured(bench, copy)
    write(copy.path, {"dir2/new/file": "watched"})
    assert_captured(bench, copy)


def test_running_out_of_watches_gives_them_all_back_and_misses_nothing(bench, copy, monkeypatch):
    def no_space(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(INotify, "add_watch", no_space)
    for text in ("one", "two"):
        write(copy.path, {"new/file": text})
        assert_captured(bench, copy)
    assert not copy._mirror.events.is_open


@pytest.mark.parametrize(("watches", "instances"), [(40, 100), (1000, 2)])
def test_copies_past_a_workers_share_walk(bench, copy, monkeypatch, tmp_path, watches, instances):
    write(tmp_path, {"max_user_watches": str(watches), "max_user_instances": str(instances)})
    monkeypatch.setattr(events, "LIMITS", tmp_path)
    other = bench.open(bench.checkpoint(copy))
    for text in ("one", "two"):
        write(other.path, {"dir0/file0": text})
        assert_captured(bench, other)
    assert (copy._mirror.events.is_open, other._mirror.events.is_open) == (True, False)


def test_a_scan_that_fails_loses_no_change(bench, copy, monkeypatch):
    def listdir(path):
        raise OSError(errno.EIO, "Input/output error", path)

    write(copy.path, {"dir0/file0": "edited", "new/file": "new"})
    with monkeypatch.context() as patched:
        patched.setattr(copy._mirror, "names", listdir)
        with pytest.raises(WorkspaceError):
            copy.capture()
    assert_captured(bench, copy)


@pytest.mark.parametrize("fate", ["kept", "torn", "rebooted"])
def test_an_index_spares_reading_only_if_it_can_be_trusted(bench, copy, monkeypatch, fate):
    snapshot, files = bench.checkpoint(copy), describe(copy.path)
    copy.update_index()
    copy.close()
    write(copy.path, {"dir1/file2": "9 9"})
    os.utime(copy.path / "dir1/file2", ns=(0, files["dir1/file2"][1]))
    if fate == "torn":
        copy._index.write_bytes(copy._index.read_bytes()[:-9])
    if fate == "rebooted":
        monkeypatch.setattr(index, "BOOT_ID", copy.path / "dir0/file0")
    opened = spy(monkeypatch, "open")
    bench.open(snapshot, uid="run")

    assert opened == ({"dir1/file2"} if fate == "kept" else set(FILES))
    assert describe(copy.path) == files


@pytest.mark.parametrize("collecting", [True, False])
def test_an_index_keeps_the_totals_true_and_the_collector_as_it_was(bench, copy, collecting):
    snapshot = bench.checkpoint(copy)
    copy.update_index()
    copy.close()
    (gc.enable if collecting else gc.disable)()
    try:
        copy = bench.open(snapshot, uid="run")
        assert gc.isenabled() == collecting
    finally:
        gc.enable()
    write(copy.path, {"dir1/new": "text"})
    after = bench.checkpoint(copy)

    assert after[1:] == (snapshot[1] + 1, snapshot[2] + len("text"))


def test_content_known_only_from_another_snapshot_is_stored_again(bench, copy):
    copy.update_index()
    copy.begin(b"call")
    copy.close()
    bench.sql("DELETE FROM blobs")
    saved = []
    bench.open(None, uid="run", save=lambda _, capture: saved.append(capture))
    bench.commit(saved[0].staged)

    assert saved[0].snapshot.files == len(FILES)
    assert bench.damaged(saved[0].snapshot.digest) == {}


def test_a_capture_can_be_staged_again_unless_the_files_have_changed(bench, copy):
    write(copy.path, {"new": "text"})
    capture = copy.capture()
    bench.commit(capture.staged.again())
    assert bench.damaged(capture.snapshot.digest) == {}
    write(copy.path, {"new": "other"})
    with pytest.raises(WorkspaceError, match="changed while"):
        capture.staged.again()


def test_a_failure_to_save_half_done_files_does_not_stop_the_rollback(copy, caplog):
    def save(*_):
        raise OSError("the disk is full")

    files = describe(copy.path)
    copy.begin(b"call")
    write(copy.path, {"dir0/file0": "half"})
    copy.rollback(save)

    assert describe(copy.path) == files
    assert "without being saved: the disk is full" in caplog.text
