"""The agent's own tools, called as a model calls them."""

import codecs
import os

import pytest

import outlast
from outlast.agent import coding_agent
from outlast.state.errors import UsageError
from tests.support.model_server import OPENAI, Call, Reply
from tests.support.world import needs_sandbox


def use(world, *calls):
    world.script(Reply(calls=list(calls)), Reply("Done."))
    assert world.run() == "Done."
    return world.results


def test_a_long_note_is_refused_though_no_schema_has_a_length_that_llama_cpp_rejects(world):
    [refusal] = use(world, Call("rewind", checkpoint=1, note="x" * 4001))
    tools = str(world.server.requests[0].body["tools"])

    assert "at most 4000 characters" in refusal
    assert "What you tried" in tools
    assert "maxLength" not in tools


FORMS = {
    "lf": lambda text: text.encode(),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: codecs.BOM_UTF16_LE + text.replace("\n", "\r\n").encode("utf-16-le"),
    "mixed": lambda text: text.encode() + b"tail\r\nend",
}


def test_files_keep_their_encoding_and_line_endings(world):
    before, after = "café\none\ntwo\n", "café\nün\n\ndeux\n"
    for name, encode in FORMS.items():
        (world.source / name).write_bytes(encode(before))
    whole = ["crlf", "bom", "utf-16"]
    for name in whole:
        (world.source / f"whole-{name}").write_bytes(FORMS[name](before))

    results = use(
        world,
        *(Call("read_file", path=name) for name in FORMS),
        *(Call("edit_file", path=name, old="one\ntwo", new="ün\n\ndeux") for name in FORMS),
        *(Call("write_file", path=f"whole-{name}", content=after) for name in whole),
    )

    assert all(result.startswith("1\tcafé\n2\tone\n3\ttwo") for result in results[: len(FORMS)])
    assert world.files() == {
        **{name: encode(after) for name, encode in FORMS.items()},
        **{f"whole-{name}": FORMS[name](after) for name in whole},
    }


def test_a_failed_call_changes_nothing_and_says_what_to_do(world):
    files = {"a.py": b"x = 1\n\ty = 2\nx = 1\n", "old.txt": b"caf\xe9\n", "dir/b.bin": b"\0\1"}
    (world.source / "dir").mkdir()
    for name, data in files.items():
        (world.source / name).write_bytes(data)
    cases = {
        "lines 1, 3": Call("edit_file", path="a.py", old="x = 1", new="x = 2"),
        "other whitespace": Call("edit_file", path="a.py", old="    y = 2", new="y"),
        "Read the file again": Call("edit_file", path="a.py", old="z", new="y"),
        "must be text that is in": Call("edit_file", path="a.py", old="", new="y"),
        "not in UTF-8, so": Call("edit_file", path="old.txt", old="caf", new="é caf"),
        "Nothing was changed": Call("write_file", path="old.txt", content="naïve"),
        "shown as Latin-1": Call("read_file", path="old.txt"),
        "No such file": Call("read_file", path="missing"),
        "lines 1 to 3": Call("read_file", path="a.py", start=9),
        "not a text file": Call("read_file", path="dir/b.bin"),
        "is a directory": Call("write_file", path="dir", content=""),
        "Not a directory": Call("write_file", path="a.py/b/c", content=""),
        "not a usable path": Call("read_file", path="a\0"),
        "NUL": Call("shell", command="echo \0"),
        "Field required": Call("write_file", path="a.py"),
        "Unknown tool": Call("delete_file", path="a.py"),
    }

    results = use(world, *cases.values())

    assert [(a, r) for a, r in zip(cases, results, strict=True) if a not in r] == []
    assert str(world.directory) not in "".join(results)
    assert world.files() == files


def test_file_tools_cannot_leave_the_workspace(world):
    private = world.directory / "private"
    private.mkdir()
    (private / "secret").write_text("hidden")
    links = {
        "file": private / "secret",
        "directory": private,
        "dangling": private / "new",
        "chain": "directory/secret",
        "loop": "loop",
        "up": "..",
    }
    for name, target in links.items():
        os.symlink(target, world.source / name)
    paths = [*links, "directory/new", "loop/../file", "loop/../directory/new", "up/new", "../new"]
    paths += [str(private / "secret"), "/workspace/../new"]
    calls = [
        call
        for path in paths
        for call in (
            Call("read_file", path=path),
            Call("write_file", path=path, content="changed"),
            Call("edit_file", path=path, old="hidden", new="changed"),
        )
    ]

    results = use(world, *calls)

    assert all("out of the workspace" in r or "symbolic links" in r for r in results)
    assert [(file.name, file.read_text()) for file in private.iterdir()] == [("secret", "hidden")]
    assert not list(world.directory.rglob("new"))


@needs_sandbox
def test_the_shell_and_the_file_tools_see_the_same_files_in_the_order_asked(world):
    results = use(
        world,
        Call("write_file", path="/workspace/src/a.sh", content="echo one one"),
        Call("shell", command="ln -s src/a.sh link; chmod +x link; mkfifo pipe; ./link"),
        Call("edit_file", path="link", old="one", new="two", replace_all=True),
        Call("shell", command="rm pipe; src/a.sh >&2; printf '\\377'; exit 3"),
    )

    assert results[1] == "exit code 0\nstdout:\none one"
    assert results[3] == "exit code 3\nstdout:\n\ufffd\nstderr:\ntwo two"


@needs_sandbox
def test_long_output_is_cut_for_the_model_and_kept_whole_in_the_store(world):
    command, page, rest = use(
        world,
        Call("shell", command="seq 100000 | tee numbers"),
        Call("read_file", path="numbers"),
        Call("read_file", path="numbers", start=99_999),
    )

    assert len(command) < 13_000
    assert all(text in command for text in ("\n1\n2\n", "characters left out", "\n100000"))
    [stored] = [output.result for output in world.state().outputs if output.name == "shell"]
    assert stored["stdout"].split() == [str(n) for n in range(1, 100_001)]
    assert page.endswith("1000\t1000\n[numbers has 100000 lines. Read on with start=1001.]")
    assert rest == "99999\t99999\n100000\t100000"


@needs_sandbox
def test_a_command_sees_only_the_named_variables_and_is_killed_at_its_timeout(world, monkeypatch):
    monkeypatch.setenv("HANG", "named")

    shown, slow = use(
        world,
        Call("shell", command='echo "$HANG/$OPENAI_API_KEY"'),
        Call("shell", command="sleep 600", timeout=1),
    )

    assert shown.endswith("\nnamed/")
    assert slow.startswith("killed after 1 seconds")


def test_the_error_of_an_added_tool_goes_to_the_model_and_the_call_is_not_repeated(world):
    pay = Reply(calls=[Call("pay", order="unconfirmed")])
    world.script(pay, pay, Reply("Done."))

    assert world.run() == "Done."
    assert "ConnectionResetError: The bank hung up." in world.results[0]
    assert "may or may not have happened" in world.results[1]
    assert world.outside == ["paid unconfirmed"]


def test_a_structured_result_is_cleaned_and_cut_for_the_model_and_kept_whole(world):
    @outlast.step
    def rows() -> list[str]:
        return ["caf\udce9"] * 20_000

    world.script(Reply(calls=[Call("rows")]), Reply("Done."))

    world.run(coding_agent(OPENAI, [rows]))

    assert len(world.results[0]) < 41_000
    assert all(text in world.results[0] for text in ("caf\ufffd", "characters left out"))
    assert ["caf\udce9"] * 20_000 in [output.result for output in world.state().outputs]


def test_an_unset_variable_or_a_taken_tool_name_is_a_usage_error(world):
    def shell() -> None: ...

    with pytest.raises(UsageError, match="NEVER_SET is not set"):
        coding_agent(OPENAI, env=["NEVER_SET"])
    with pytest.raises(UsageError, match="shell"):
        coding_agent(OPENAI, [shell])
