"""No write through a memory map escapes a capture or a rollback, on a disk or on tmpfs."""

import mmap
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from outlast.workspace import events, working_copy
from tests.workspace.bench import Bench, describe, write
from tests.workspace.test_tracking import FILES, assert_captured, settle, spy

FILE = "dir0/file0"


@pytest.fixture(params=[None, "/dev/shm"], ids=["disk", "tmpfs"])
def bench(request):
    with tempfile.TemporaryDirectory(dir=request.param) as root, Bench(Path(root)) as bench:
        yield bench


@pytest.fixture(params=["small", "large", "no inotify"])
def copy(request, bench, monkeypatch):
    if request.param != "small":
        monkeypatch.setattr(working_copy, "SMALL_TREE", 0)
    if request.param == "no inotify":
        monkeypatch.setattr(events, "LIMITS", bench.root / "missing")
    copy = bench.open(uid="run")
    write(copy.path, FILES)
    checkpoint_when_settled(bench, copy)
    return copy


def checkpoint_when_settled(bench, copy):
    settle(copy)
    return bench.checkpoint(copy)


def mapped(path):
    with path.open("r+b") as file:
        return mmap.mmap(file.fileno(), 0)


def change(memory):
    memory[0] += 1  # It reads first, which on tmpfs keeps the write from changing the times.


def test_a_map_that_is_closed_again_is_captured(bench, copy):
    with mapped(copy.path / FILE) as memory:
        change(memory)
    assert_captured(bench, copy)


def test_it_is_rolled_back_in_a_file_that_was_just_restored(bench, copy):
    files, other = describe(copy.path), bench.open(bench.checkpoint(copy))
    for _ in range(2):
        other._mirror.racy.clear()  # As when the restore took longer than a tick of the clock.
        settle(other)
        with mapped(other.path / FILE) as memory:
            change(memory)
        other.rollback()
        assert describe(other.path) == files


def test_it_is_rolled_back_by_the_next_worker(bench, copy):
    files, snapshot = describe(copy.path), bench.checkpoint(copy)
    copy.update_index()
    with mapped(copy.path / FILE) as memory:
        change(memory)
    copy.close()

    assert describe(bench.open(snapshot, uid="run").path) == files


def test_a_map_of_a_descriptor_that_stays_open_is_captured(bench, copy):
    with (copy.path / FILE).open("r+b") as file:
        for _ in range(2):
            checkpoint_when_settled(bench, copy)
            with mmap.mmap(file.fileno(), 0) as memory:
                change(memory)
            assert_captured(bench, copy)


@pytest.mark.parametrize("name", ["outside", "deleted"])
def test_a_map_through_another_name_is_captured(bench, copy, name):
    link = bench.outside / "link" if name == "outside" else copy.path / "link"
    os.link(copy.path / FILE, link)
    with mapped(link) as memory:
        if name == "deleted":
            link.unlink()
        for _ in range(2):
            checkpoint_when_settled(bench, copy)
            change(memory)
            assert_captured(bench, copy)


def test_a_mapped_file_whose_directory_moves_is_captured(bench, copy):
    with mapped(copy.path / FILE) as memory:
        change(memory)
        (copy.path / "dir0").rename(copy.path / "moved")
        assert_captured(bench, copy)


def test_a_daemons_map_is_captured(bench, copy):
    code = "import mmap,os,sys\nif os.fork():os._exit(0)\nm=mmap.mmap(os.open(sys.argv[1],2),0)\n"
    code += "while os.read(0,1):m[0]+=1;os.write(1,b'.')"
    command = [sys.executable, "-Sc", code, copy.path / FILE]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen(command, start_new_session=True, **pipes) as daemon:
        for _ in range(3):
            daemon.stdin.write(b".")
            assert daemon.stdout.read(1) == b"."
            settle(copy)
            assert_captured(bench, copy)


@pytest.mark.parametrize("copy", ["small", "large"], indirect=True)
def test_a_capture_with_no_change_reads_no_file(bench, copy, monkeypatch):
    with (copy.path / FILE).open("ab"), (copy.path / "dir1/file1").open("rb"):
        opened = spy(monkeypatch, "open")
        bench.checkpoint(copy)

    assert not opened
