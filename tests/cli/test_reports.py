"""The verbs that only read."""

import json
import os
import subprocess
from pathlib import Path
from textwrap import dedent

import pytest

from outlast import TaskState
from tests.cli.terminal import finished, read_until

SCHEMA = Path(__file__).parents[2] / "docs/reference/task-state.schema.json"
AWKWARD = "\x1b[2J\x9b\r\0\ud800\u202e [bold]é[/bold]"


@pytest.fixture
def edited(outlast):
    Path("source").mkdir()
    Path("source/old.txt").write_bytes(b"caf\xe9\r\n")
    assert outlast("run app.py:edit --id a --source source").json == "edited"


def test_the_published_schema_is_current(tmp_path):
    schema = TaskState.model_json_schema(mode="serialization")
    (current := tmp_path / SCHEMA.name).write_text(json.dumps(schema, indent=2) + "\n")
    assert json.loads(SCHEMA.read_text()) == schema, f"To publish it: cp {current} {SCHEMA}"


def test_show_json_is_the_whole_task_state(outlast):
    outlast("run app.py:mail --id a")
    state = outlast.state("a")
    assert [*state] == [*TaskState.model_fields]
    parsed = TaskState.model_validate(state)
    assert [output.result for output in parsed.outputs] == [1, "receipt"]
    assert parsed.effects[0].arguments == {"to": "ann"}


def test_show_at_a_checkpoint_is_the_state_as_it_was(outlast):
    outlast("run app.py:squares --id a")
    state = outlast("show a --at 2 --json").json
    assert ([output["result"] for output in state["outputs"]], state["result"]) == ([0, 1], None)
    outlast("show a --at 4").refused("0 to 3")


def test_ls_filters_by_status(outlast):
    outlast("run app.py:squares --id finished")
    outlast("run app.py:squares --id later --detach")
    assert [run["id"] for run in outlast("ls --json").json] == ["finished", "later"]
    assert outlast("ls --status queued").out.splitlines()[1].split()[:3] == [
        "later",
        "squares",
        "queued",
    ]
    outlast("ls --status sleepy").refused("parked")


def test_ls_refuses_a_parent_that_is_not_text(outlast):
    outlast("run waits.py:order --id a --detach")
    outlast("ls --parent", "\udcff").refused("must be ordinary text")


def test_log_is_json_lines_from_any_point(outlast):
    outlast("run app.py:squares --id a")
    lines = [json.loads(line) for line in outlast("log a").out.splitlines()]
    assert [*lines[0]] == ["seq", "time", "name", "call", "attempt", "value"]
    assert [line["value"]["checkpoint"] for line in lines if line["name"] == "checkpoint"] == [
        0,
        1,
        2,
        3,
    ]
    assert outlast(f"log a --after {lines[-2]['seq']}").json["name"] == "done"


def test_log_follows_a_run_to_its_end(outlast):
    outlast("run app.py:squares --id a --detach")
    follower = outlast.start("log a --follow")
    read_until(follower.stdout, "created")
    outlast("run app.py:squares --id a")
    assert json.loads(finished(follower).out.splitlines()[-1])["name"] == "done"


def test_diff_names_what_changed_between_checkpoints(outlast, edited):
    assert outlast("diff a 1 2 --json").json["files"] == [{"path": "new.txt", "change": "added"}]
    assert "modified  old.txt" in outlast("diff a").out
    assert "Nothing changed" in outlast("diff a 1 1").out


def test_a_patch_applies_to_the_source(outlast, edited):
    subprocess.run(
        ["git", "apply"], input=outlast("diff a --patch").stdout, cwd="source", check=True
    )
    assert [Path("source", name).read_text() for name in ("old.txt", "new.txt")] == [
        "one\n",
        "two\n",
    ]


def test_files_go_only_into_a_new_or_empty_directory(outlast, edited):
    assert outlast("files a out --at 1 --json").json["files"] == 1
    outlast("files a out").refused("empty")
    assert os.listdir("out") == ["old.txt"]


@pytest.mark.parametrize(
    "line",
    ["show a", "log a", "diff a", "files a out", "resume a", "resolve a c1 --retry", "check"],
)
def test_no_store_is_made_by_looking_for_one(outlast, line):
    outlast(line).refused("no store")
    assert outlast("ls --json").json == []
    assert sorted(os.listdir()) == ["app.py", "waits.py"]


def test_an_unknown_run_points_to_the_list(outlast):
    outlast("run app.py:squares --id a --store s")
    outlast("show b --store s").refused("outlast ls --store s")


def test_awkward_text_survives_json_and_never_steers_the_terminal(outlast):
    value = {AWKWARD: AWKWARD}
    options = ["--input", json.dumps({"value": value}), "--goal", AWKWARD, "--constraint", AWKWARD]
    ran = outlast("run app.py:echo --id a", *options)
    state = outlast.state("a")
    assert ran.json == state["result"] == state["values"]["done"] == value
    assert state["goal"] == AWKWARD

    failed = outlast("run app.py:complain --id b --input", json.dumps({"text": AWKWARD}))
    assert outlast.state("b")["error"]["message"] == AWKWARD
    reports = ["show a", "show b", "show a --json", "log a", "log b", "diff a", "diff b"]
    for result in (ran, failed, *map(outlast, reports)):
        text = result.out + result.err
        assert text.replace("\n", "").isprintable()
        assert "[bold]é" in text


def test_a_patch_on_a_terminal_is_text(outlast):
    outlast("run app.py:edit --id a --input", json.dumps({"text": "\x1b[2J\n"}))
    assert "+\\u001b[2J" in outlast.on_a_terminal("diff a --patch")


def test_a_closed_pipe_is_quiet(outlast):
    outlast("run app.py:squares --id a")
    reader, writer = os.pipe()
    os.close(reader)
    result = outlast.in_a_process("log a", stdout=writer)
    os.close(writer)
    assert (result.code, result.err) == (141, "")


def test_output_that_cannot_be_written_is_an_error(outlast):
    outlast("run app.py:squares --id a")
    with open("/dev/full", "wb") as full:
        outlast.in_a_process("show a", stdout=full).refused("No space left", code=1)


def test_an_integer_too_long_for_decimal_is_shown_in_hexadecimal(outlast):
    Path("huge.py").write_text(
        dedent("""
            import outlast

            @outlast.effect
            def publish(number):
                outlast.emit("published", [number])
                return number

            @outlast.task
            def power():
                return publish(10**5000)
        """)
    )
    shown = hex(10**5000)
    assert outlast("run huge.py:power --id a").json == shown
    state = outlast.state("a")
    assert (state["result"], state["values"]) == (shown, {"published": [shown]})
    assert state["effects"][0]["arguments"] == {"number": shown}
    for verb in ("show a", "log a", "log a --json", "diff a", "diff a --json"):
        assert outlast(verb).code == 0
