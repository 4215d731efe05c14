import json
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path
from unittest import mock

import pytest

import outlast
from outlast.state.errors import UsageError
from tests.crashes.tasks import workspaces
from tests.support.sandboxes import python_for_all
from tests.support.world import World, needs_sandbox
from tests.workspace.bench import NOBODY, write

pytestmark = pytest.mark.stores
SYSTEM_PYTHON = shutil.which("python3", path="/usr/local/bin:/usr/bin")
needs_python = pytest.mark.skipif(not SYSTEM_PYTHON, reason="The sandbox has no Python.")
INSTALLED = "from env\nlinked\nmore\n/workspace/a\nfifo\n"
_for_good = ExitStack()
FILES = int(os.environ.get("TREE_FILES", 600))
"""Enough for change events and an index. TREE_FILES=100000 gives the full size."""


@pytest.fixture
def large(world):
    write(world.directory / "source", {f"{n // 100}/{n}": str(n) for n in range(FILES)})
    return world.start(workspaces.appends("0/7"), source=world.directory / "source")


def text_at(run, name, **options):
    directory = Path(tempfile.mkdtemp(dir=run._world.directory))
    run.handle.files(directory, **options)
    return (directory / name).read_text()


def test_a_large_source_is_captured_before_the_first_edit_and_after_each(world, large):
    world.worker(large, kill_at="appended a").work_until_killed()
    world.worker(large).result()

    assert [text_at(large, "0/7", at=at) for at in range(4)] == ["7", "7a", "7ab", "7abc"]
    assert large.state().workspace.files == FILES


def test_a_kill_during_a_capture_leaves_nothing_to_clean_up(world, large):
    world.worker(large, kill_at="capturing b").work_until_killed()
    [untouched] = world.in_working_copies("1/100")
    before = untouched.stat()
    world.worker(large, kill_at="appended c").work_until_killed()
    assert text_at(large, "0/7") == "7ab"

    large.handle.rewind(1)
    world.worker(large, kill_at="appended b").work_until_killed()
    assert [path.read_text() for path in world.in_working_copies("0/7")] == ["7ab"]
    assert untouched.stat().st_ctime_ns == before.st_ctime_ns
    world.worker(large).result()
    assert text_at(large, "0/7") == "7abc"


def test_the_files_that_a_crash_left_half_done_are_saved_on_resume(world):
    run = world.start(workspaces.appends("notes"))
    world.worker(run, kill_at="appended b").work_until_killed()
    with pytest.raises(UsageError, match="no half-done files"):
        text_at(run, "notes", half_done=True)
    world.worker(run).result()

    assert (text_at(run, "notes", half_done=True), text_at(run, "notes")) == ("ab", "abc")
    [saved] = [line.value for line in run.handle.log() if line.name == "run.half_done"]
    assert (saved["name"], saved["of"]) == ("append", run.state().outputs[1].call)


def test_each_failed_calls_files_can_be_had_from_the_command_line(world):
    run = world.start(workspaces.fails_twice())
    world.worker(run).result()
    command = [sys.executable, "-m", "outlast", "files", run.id, world.directory / "out"]
    shown = subprocess.check_output([*command, "--half-done", "--json", "--store", world.store])

    assert (json.loads(shown)["name"], json.loads(shown)["bytes"]) == ("append", 2)
    assert (world.directory / "out/notes").read_text() == "13"
    assert (text_at(run, "notes", at=2, half_done=True), text_at(run, "notes")) == ("12", "1")


@needs_python
def test_a_rewind_is_not_taken_for_half_done_work(world):
    run = world.start(workspaces.installs(SYSTEM_PYTHON))
    world.worker(run, kill_at="installed", sandbox="none").work_until_killed()
    run.handle.rewind(0)
    world.worker(run, kill_at="installed", sandbox="none").work_until_killed()

    assert "run.half_done" not in [line.name for line in run.handle.log()]


@needs_sandbox
@needs_python
def test_an_environment_and_the_home_work_on_another_machine(world):
    run = world.start(workspaces.installs(SYSTEM_PYTHON))
    first = world.worker(run, kill_at="installed", lease=1)  # Another machine has to wait for it.
    first.work_until_killed()
    world.lose_working_copies()

    assert "Not kept in the workspace's snapshot: socket (socket)" in first.stderr
    assert world.worker(run, workdir=world.directory / "elsewhere").result()[0] == INSTALLED
    assert b".local/bin" not in run.handle.patch()


def become_an_ordinary_user():
    """Runs the task once first, since that user may be unable to read the modules that it needs."""
    reach, workspaces.reach = workspaces.reach, lambda _: None
    with tempfile.TemporaryDirectory() as store, mock.patch.dict(os.environ, OUTLAST_WORKDIR=""):
        outlast.run(workspaces.installs(SYSTEM_PYTHON), id="first", store=store)
    workspaces.reach = reach
    if os.geteuid() == 0:
        _for_good.enter_context(python_for_all(Path(tempfile.mkdtemp(dir=Path.cwd()))))
        for path in Path().iterdir():
            os.chown(path, NOBODY, NOBODY)
        os.setgroups([])
        os.setgid(NOBODY)
        os.setuid(NOBODY)


@needs_sandbox
@needs_python
def test_they_also_work_for_a_user_who_is_not_root(open_world):
    world = open_world
    run = world.start(workspaces.installs(SYSTEM_PYTHON))
    world.worker(run, kill_at="installed", prepare=become_an_ordinary_user).work_until_killed()
    world.lose_working_copies()
    output, user = world.worker(run, prepare=become_an_ordinary_user).result()

    assert (output, user != 0) == (INSTALLED, True)


@pytest.fixture
def open_world():
    """One that every user can write to."""
    with tempfile.TemporaryDirectory(dir="/tmp") as top:
        os.chmod(top, 0o777)
        with closing(World(Path(top), Path(top, "store"))) as world:
            yield world


HOLD_24M = "{ head -c 24M /dev/zero; sleep 50; } | tail"


@pytest.mark.parametrize(
    ("sandbox", "command"),
    [
        pytest.param("bubblewrap", f"{HOLD_24M} & {HOLD_24M}", marks=needs_sandbox),
        pytest.param("bubblewrap", "head -c 48M /dev/zero >/tmp/f; sleep 50", marks=needs_sandbox),
        ("none", f"{HOLD_24M} & {HOLD_24M}"),
    ],
)
def test_a_command_past_the_memory_limit_is_killed_and_says_so(world, sandbox, command):
    run = world.start(workspaces.runs(f"echo kept >before; {command}"))
    code, stderr, before = world.worker(run, sandbox=sandbox, memory="40M").result()

    assert (code, before) == (137, "kept\n")
    assert "more than 40 MiB of memory" in stderr


def test_memory_that_forks_share_counts_once(world):
    command = (
        "x=$(head -c 8M /dev/zero | tr '\\0' x); for _ in {1..9}; do (sleep 0.3; :) & done; wait"
    )
    run = world.start(workspaces.runs(command))

    assert world.worker(run, sandbox="none", memory="64M").result()[0] == 0
