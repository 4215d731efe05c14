import errno
import multiprocessing
import os
import random
import signal
import socket
import subprocess
import venv

import pytest

from outlast.state.errors import UsageError, WorkspaceError
from outlast.workspace import scan, write_files
from outlast.workspace.index import save_index
from tests.support.seeds import seeds
from tests.workspace.bench import Bench, as_ordinary_user, describe, git, make_repository, write
from tests.workspace.edits import edit

pytestmark = pytest.mark.usefixtures("either_mode")


def both(copy):
    return describe(copy.path), describe(copy.home)


@pytest.mark.long
@pytest.mark.parametrize("seed", seeds(int(os.environ.get("SEEDS", 20)), in_ci=5))
def test_random_edits_are_captured_rolled_back_and_restored_exactly(bench, seed, either_mode):
    rng = random.Random(seed)
    copy = bench.open(uid="run")
    history = [current := (None, both(copy))]

    def save(_, capture):
        bench.commit(capture.staged)
        history.append((capture.snapshot, files))

    for _ in range(12):
        copy.begin(b"call")
        edit(rng, copy.path, rng.randrange(16), elsewhere=[copy.home, bench.outside])
        edit(rng, copy.home, rng.randrange(3))
        files, choice = both(copy), rng.random()
        if choice < 0.6:
            history.append(current := (bench.checkpoint(copy), files))
            assert copy._mirror.events.is_open == (either_mode == "events")
            if rng.random() < 0.5:
                save_index(copy._mirror, copy._index)
        elif choice < 0.85:
            if rng.random() < 0.5:
                copy.capture()
            copy.rollback(rng.choice([save, None]))
        else:
            copy.close()
            current = rng.choice(history)
            copy = bench.open(current[0], uid="run", save=save)
        assert both(copy) == current[1]

    for snapshot, files in rng.sample(history, len(history)):
        copy.close(delete=rng.random() < 0.5)
        copy = bench.open(snapshot, uid="run")
        assert both(copy) == files
        assert snapshot in (None, copy.capture().snapshot)


def test_a_dropped_capture_is_not_relied_on(bench, monkeypatch):
    copy = bench.open()
    monkeypatch.setattr(copy, "_now", lambda: 1 << 63)
    write(copy.path, {"small": "text", "bulk": random.Random(0).randbytes(500_000)})
    copy.capture()

    assert both(bench.open(bench.checkpoint(copy))) == both(copy)


def test_an_edit_within_one_tick_of_a_coarse_clock_is_seen(bench, monkeypatch):
    copy = bench.open()
    monkeypatch.setattr(copy, "_now", lambda: 7)
    monkeypatch.setattr(scan, "status_of", lambda s: (s.st_mode, s.st_size, 7, 7, 1, 0, s.st_ino))
    for text in ("one", "two"):
        write(copy.path, {"file": text})
        snapshot = bench.checkpoint(copy)

    assert (bench.open(snapshot).path / "file").read_text() == "two"


def test_a_rollback_leaves_unchanged_files_alone(bench):
    copy = bench.open()
    write(copy.path, {"dir/same": "1", "dir/edited": "2"})
    bench.checkpoint(copy)
    before = (copy.path / "dir/same").stat()
    write(copy.path, {"dir/edited": "3"})
    copy.rollback()

    after = (copy.path / "dir/same").stat()
    assert (after.st_ino, after.st_ctime_ns) == (before.st_ino, before.st_ctime_ns)


@pytest.mark.parametrize("umask", [0, 0o077])
def test_restored_modes_do_not_depend_on_the_umask(bench, umask):
    copy = bench.open()
    for mode in (0o400, 0o644, 0o666, 0o755, 0o4755):
        write(copy.path, {oct(mode): "text"})
        (copy.path / oct(mode)).chmod(mode)
    snapshot = bench.checkpoint(copy)
    usual = os.umask(umask)
    try:
        restored = bench.open(snapshot)
    finally:
        os.umask(usual)

    assert describe(restored.path) == describe(copy.path)


def test_a_rollback_does_not_write_through_links(bench, tmp_path):
    write(tmp_path, {"outside/file": "theirs"})
    copy = bench.open()
    write(copy.path, {"dir/file": "ours", "soft": "ours", "hard": "ours"})
    bench.checkpoint(copy)
    files, outside = describe(copy.path), describe(tmp_path / "outside")
    links = 'rm -r *; ln -s "$0" dir; ln -s "$0/file" soft; ln "$0/file" hard'
    subprocess.run(["sh", "-ec", links, tmp_path / "outside"], cwd=copy.path, check=True)
    copy.rollback()

    assert (describe(copy.path), describe(tmp_path / "outside")) == (files, outside)


def test_a_kill_during_capture_leaves_nested_repositories_working(bench):
    copy = bench.open(uid="run")
    make_repository(copy.path, {"outer": "1"})
    make_repository(copy.path / "nested", {"inner": "2"})
    snapshot, files = bench.checkpoint(copy), both(copy)
    copy.close()

    def die_while_capturing():
        doomed = Bench(bench.root).open(snapshot, uid="run")
        (doomed.path / "nested/inner").chmod((doomed.path / "nested/inner").stat().st_mode)
        os.pread = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
        doomed.capture()

    worker = multiprocessing.get_context("fork").Process(target=die_while_capturing)
    worker.start()
    worker.join()

    assert worker.exitcode == -signal.SIGKILL
    assert both(copy) == files
    assert bench.open(snapshot, uid="run").path == copy.path
    for top in (copy.path, bench.open(snapshot).path):
        assert git(top, "show", "HEAD:outer") + git(top / "nested", "show", "HEAD:inner") == b"12"


def test_a_read_error_fails_the_capture_and_is_not_papered_over(bench, monkeypatch):
    def pread(*_):
        raise OSError(errno.EIO, os.strerror(errno.EIO))

    copy = bench.open()
    write(copy.path, {"file": "old"})
    bench.checkpoint(copy)
    write(copy.path, {"file": "new"})
    with monkeypatch.context() as patched:
        patched.setattr(os, "pread", pread)
        with pytest.raises(WorkspaceError, match=r"Input/output error at .*/file"):
            copy.capture()

    assert (bench.open(bench.checkpoint(copy)).path / "file").read_text() == "new"


def test_a_virtual_environment_and_odd_files_work_elsewhere(bench, monkeypatch):
    copy = bench.open()
    monkeypatch.chdir(copy.path)
    venv.create("env", symlinks=True)
    os.link("env/pyvenv.cfg", "hard")
    os.symlink("/etc/hostname", "absolute")
    os.mkfifo("fifo")
    files = describe(copy.path)
    with socket.socket(socket.AF_UNIX) as server:
        server.bind("env/sock")
    os.utime("env", ns=(0, files["env"][1]))
    capture = copy.capture()
    bench.commit(capture.staged)
    other = bench.open(capture.snapshot).path

    assert capture.skipped == ["env/sock (socket)"]
    assert describe(other) == files
    prefix = subprocess.check_output(
        [other / "env/bin/python", "-c", "import sys;print(sys.prefix)"]
    )
    assert prefix.decode().strip() == str(other / "env")


def test_a_tree_too_deep_to_keep_is_named_and_can_be_rolled_back(bench, monkeypatch):
    copy = bench.open()
    monkeypatch.chdir(copy.path)
    for _ in range(1100):
        os.mkdir("deep")
        os.chdir("deep")
    os.chdir(bench.root)
    capture = copy.capture()
    bench.commit(capture.staged)
    copy.rollback()

    assert capture.skipped == ["/".join(["deep"] * 129) + " (nested too deeply)"]
    assert os.listdir(copy.path) == []
    assert bench.damaged(capture.snapshot.digest) == {}
    assert bench.open(capture.snapshot).capture().snapshot == capture.snapshot


def test_permissions_do_not_shut_out_an_ordinary_user():
    def scenario(bench):
        def shell(copy, script):
            return subprocess.check_output(["sh", "-ec", script], cwd=copy.path).split()

        copy = bench.open()
        write(copy.path, {"shut/in/secret": "s", "fixed/file": "f"})
        shell(copy, "ln shut/in/secret z; chmod 0 shut/in/secret shut/in shut; chmod 555 fixed")
        snapshot = bench.checkpoint(copy)
        assert (copy.path / "shut").stat().st_mode & 0o777 == 0
        shell(copy, "chmod 755 fixed; mkdir -p fixed/a/b/c; chmod 0 fixed/a/b fixed/a fixed")
        copy.rollback()
        for restored in (copy, bench.open(snapshot)):
            assert restored.capture().snapshot == snapshot
            assert shell(restored, "chmod 700 shut shut/in z; cat shut/in/secret") == [b"s"]

    as_ordinary_user(scenario)


def test_a_copy_is_not_reused_while_an_orphan_holds_its_lock(bench):
    first = bench.open(uid="run")
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, pass_fds=[first.lock_fd]):
        first.close(delete=True)
        second = bench.open(uid="run")
        assert first.path.exists()
        assert second.path != first.path
    second.close(delete=True)

    assert os.listdir(bench.root / "work") == []


def test_a_directory_that_outlast_did_not_make_is_left_alone(bench):
    write(bench.root, {"work/run/0/workspace/precious": "mine"})
    bench.open(uid="run").close(delete=True)

    assert (bench.root / "work/run/0/workspace/precious").read_text() == "mine"


def test_counts_and_written_files_leave_out_the_home(bench, tmp_path):
    copy = bench.open()
    write(copy.path, {"dir/program": "12345"})
    write(copy.home, {".cache": "x"})
    (copy.path / "dir/program").chmod(0o4755)
    snapshot = bench.checkpoint(copy)
    write_files(bench.blobs, snapshot, tmp_path / "out")

    assert (snapshot.files, snapshot.size) == (1, 5)
    assert list(describe(tmp_path / "out")) == [".", "dir", "dir/program"]
    assert (tmp_path / "out/dir/program").stat().st_mode == 0o100755
    for taken in ("out", "out/dir/program"):
        with pytest.raises(UsageError, match="new or empty"):
            write_files(bench.blobs, snapshot, tmp_path / taken)
