"""A damaged store, and a disk that is really full."""

import json
import os
import random
import subprocess
import zlib
from contextlib import closing
from pathlib import Path

import apsw
import pytest

from outlast.sandbox import sandbox_problem
from tests.cli.terminal import OUTLAST, finished, read_until

DATABASE = Path(".outlast/store.db")
PROBLEM = sandbox_problem()
needs_bubblewrap = pytest.mark.skipif(bool(PROBLEM), reason=f"{PROBLEM}")


def test_check_names_the_run_whose_journal_is_damaged(outlast):
    outlast("""run app.py:echo --id hurt --input '{"value": 1}'""")
    outlast("run app.py:squares --id whole")
    assert outlast("check --json").json == {"ok": True, "runs": 2, "pruned": 0, "problems": []}
    with closing(apsw.Connection(str(DATABASE))) as database:
        database.execute("UPDATE journal SET value = x'00' WHERE name = 'same'")

    checked = outlast("check --json")
    assert checked.code == 1
    assert [problem["run"] for problem in json.loads(checked.out)["problems"]] == ["hurt"]
    outlast("show hurt").refused("damaged", "outlast check", code=1)
    outlast("run app.py:echo --id hurt").refused("damaged", code=1)
    assert outlast.state("whole")["result"] == 5


@pytest.mark.parametrize("kept", [0, 4096])
def test_an_overwritten_database_is_reported_and_left_as_it_is(outlast, kept):
    outlast("run app.py:squares --id a")
    stored = DATABASE.read_bytes()
    DATABASE.write_bytes(damaged := stored[:kept].ljust(len(stored), b"\xff"))

    for line in "ls", "show a", "run app.py:squares --id a":
        outlast(line).refused("damaged", "outlast check", code=1)
    checked = outlast("check")
    assert (checked.code, checked.err) == (1, "")
    assert "is damaged" in checked.out
    assert DATABASE.read_bytes() == damaged


def on_a_small_disk(outlast, script):
    """Runs a script in which `disk` holds 16 MB, and "$@" is outlast with its store there."""
    disk = Path("disk").absolute()
    disk.mkdir()
    mount = [
        "bwrap",
        "--unshare-pid",
        "--die-with-parent",
        "--dev-bind",
        "/",
        "/",
        "--size",
        "16000000",
    ]
    process = subprocess.Popen(
        [*mount, "--tmpfs", disk, "sh", "-c", script, "sh", *OUTLAST],
        env={**os.environ, "OUTLAST_STORE": "disk/store"},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    )
    outlast.enter_context(process)
    outlast.callback(process.kill)
    return process


@needs_bubblewrap
def test_a_run_waits_out_a_full_disk_and_repeats_nothing(outlast):
    process = on_a_small_disk(
        outlast,
        """head -c 14500000 /dev/zero > disk/ballast
        "$@" run app.py:bulky --id a &
        read -r _; rm disk/ballast; wait $!""",
    )
    assert "Traceback" not in read_until(process.stderr, "is full")
    assert finished(process).json == 3_000_000
    assert Path("calls.txt").read_text().split() == [*"012345"]


@needs_bubblewrap
@pytest.mark.parametrize(
    ("before", "input"),
    [("head -c 14500000 /dev/zero > disk/ballast", "{}"), ("", '{"ballast": "disk/ballast"}')],
    ids=["waking", "rolling back"],
)
def test_a_run_waits_for_room_for_its_working_copy(outlast, before, input):
    Path("source").mkdir()
    Path("source/data").write_bytes(data := random.Random(0).randbytes(1000) * 9000)
    process = on_a_small_disk(
        outlast,
        f"""{before}
        export OUTLAST_STORE=store OUTLAST_WORKDIR=disk/work
        "$@" run app.py:reads_data --id a --source source --input '{input}' &
        read -r _; rm disk/ballast; wait $!""",
    )
    assert "Traceback" not in read_until(process.stderr, "(--workdir) is full")
    assert finished(process).json == zlib.crc32(data)


@pytest.mark.long
@needs_bubblewrap
def test_a_run_cannot_start_on_a_full_disk_and_starts_once_there_is_room(outlast):
    process = on_a_small_disk(
        outlast,
        """cat /dev/zero > disk/ballast 2> /dev/null
        "$@" run app.py:squares --id a || { rm disk/ballast; "$@" run app.py:squares --id a; }""",
    )
    result = finished(process)
    assert result.json == 5
    assert "full" in result.err
    assert "Traceback" not in result.err
