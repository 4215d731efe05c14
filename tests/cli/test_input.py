"""How tasks are found and flags are read, and what is said when they cannot be."""

import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

from outlast.cli import VERBS
from outlast.cli.options import parse_deadline

NAMED = """
import outlast
from {} import WORD

@outlast.task
async def where():
    return [__name__, WORD]

if __name__ == "__main__":
    raise SystemExit("run as a script")
"""


def write(path, text):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text(text)


def test_a_file_imports_its_neighbours_and_has_its_stem_as_its_name(outlast):
    write("my jobs/neighbour.py", "WORD = 'next door'")
    write("my jobs/night-job.py", NAMED.format("neighbour"))
    assert outlast("run 'my jobs/night-job.py:where' --id a").json == ["night-job", "next door"]


def test_a_module_is_found_from_the_current_directory_and_resumed_by_that_name(outlast):
    write("shop/__init__.py", "WORD = 'package'")
    write("shop/jobs.py", NAMED.format("."))
    command = outlast("run shop.jobs:where --id a --detach --json").json["next"]
    assert command == "outlast run shop.jobs:where --id a"
    assert outlast(command).json == ["shop.jobs", "package"]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("gone.py:task", ["gone.py", "No such file"]),
        ("gone.away:task", ["No module named 'gone'"]),
        ("squares", ["No module named 'squares'", "app.py:task"]),
        ("app.py", ["Say which task", "app.py:squares"]),
        ("app.py:sqares", ["no task 'sqares'", "app.py:squares"]),
        ("app.py:square", ["not a task", "@outlast.task"]),
        ("app.py:squares --input {count:1}", ["--input is not JSON", "column 2"]),
        ('app.py:squares --input "{"count": 1}"', ["is not JSON", "single quotes"]),
        ("app.py:squares --input waits.py", ["To read that file, give @waits.py"]),
        ("app.py:squares --input [1]", ["JSON object"]),
        ("app.py:squares --input @gone.json", ["@gone.json", "No such file"]),
        ("""app.py:squares --input '{"count": "many"}'""", ["'count'", "does not fit"]),
        ("""app.py:squares --input '{"size": 1}'""", ["'size'", "no such parameter"]),
        ("app.py:echo", ["'value' is missing"]),
        ("app.py:squares --budget 5", ["usd=5"]),
        ("app.py:squares --budget usd=nan", ["usd=5"]),
        ("app.py:squares --deadline soon", ["ISO time", "30m"]),
        ("app.py:squares --deadline 99999999d", ["too far"]),
        ("app.py:squares --source gone", ["gone"]),
        ("app.py:squares --source ''", ["--source is empty"]),
        ("app.py:squares --sandbox docker", ["bubblewrap, gvisor or none"]),
        ("app.py:squares --lease 0", ["--lease"]),
        ("app.py:squares --frobnicate", ["No such option"]),
    ],
)
def test_bad_input_is_named_and_makes_no_run(outlast, line, words):
    outlast(f"run {line} --id a").refused(*words)
    assert outlast("ls --json").json == []


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("\n1 / 0", "ZeroDivisionError"),
        ("\ndef (", "SyntaxError"),
        ("\nimport not_installed", "No module named 'not_installed'"),
        ("\nraise SystemExit", "SystemExit"),
    ],
)
def test_a_file_that_raises_on_import_is_shown_at_its_own_line(outlast, source, cause):
    write("faulty.py", source)
    result = outlast("run faulty.py:task --id a")
    assert result.code == 2
    assert cause in result.err
    assert 'faulty.py", line 2' in result.err
    assert result.err.count('File "') == 1


def test_a_file_may_not_replace_a_module_in_use(outlast):
    write("json.py", "")
    outlast("run json.py:task --id a").refused("Rename")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_input_file_is_read_as_editors_save_it(outlast, encoding):
    Path("in.json").write_bytes('{\r\n  "value": "café"\r\n}\r\n'.encode(encoding))
    assert outlast("run app.py:echo --id a --input @in.json").json == "café"


def test_an_input_file_in_a_legacy_encoding_is_refused(outlast):
    Path("in.json").write_bytes('{"value": "café"}'.encode("cp1252"))
    outlast("run app.py:echo --id a --input @in.json").refused("UTF-8")


def test_a_deadline_may_be_a_duration():
    durations = ["90s", "30m", "1.5h", "2d"]
    assert [*map(parse_deadline, durations)] == [90, 1800, 5400, 172_800]


def test_a_flag_wins_over_its_variable(outlast, monkeypatch):
    monkeypatch.setenv("OUTLAST_STORE", "usual")
    outlast("run app.py:squares --id a --detach")
    outlast("run app.py:squares --id b --detach --store other")
    assert [run["id"] for run in outlast("ls --json --store usual").json] == ["a"]
    assert [run["id"] for run in outlast("ls --json --store other").json] == ["b"]


def test_help_loads_neither_the_runtime_nor_its_libraries():
    script = "import sys; from outlast.cli import invoke; invoke(['--help']); print(*sys.modules)"
    words = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "resolve" in words
    assert not {"asyncio", "apsw", "pydantic", "pydantic_ai", "rich"} & set(words)


@pytest.mark.parametrize("verb", [verb.__name__.rstrip("_") for verb in VERBS])
def test_every_verb_that_reports_takes_json_and_has_its_flags_in_the_docs(outlast, verb):
    docs = (Path(__file__).parents[2] / "docs/reference/cli.md").read_text()
    lines = outlast(f"{verb} --help").out.splitlines()
    flags = [line.split()[0] for line in lines if line.startswith("  --")]
    assert ("--json" in flags) == (verb not in ("worker", "serve"))
    assert [word for word in (f"`{verb}", *flags) if word not in docs] == []


def test_the_version_is_the_installed_release(outlast):
    assert outlast("--version").out == f"outlast {version('outlast')}\n"


def test_an_app_and_its_input_may_be_saved_as_windows_saves_them(outlast):
    app = "import outlast\n@outlast.task\ndef greet(name):\n    return 'À toi, ' + name\n"
    Path("greet.py").write_text(app, encoding="utf-8-sig", newline="\r\n")
    pasted = '\ufeff{\r\n"name": "Zoë"}\r'
    assert outlast("run greet.py:greet --id a --input", pasted).json == "À toi, Zoë"


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
@pytest.mark.parametrize("command", ["run greet.py:greet --id a", "worker greet.py"])
def test_an_app_that_python_cannot_decode_is_to_be_saved_as_utf_8(outlast, encoding, command):
    Path("greet.py").write_text("import outlast\n\nWORD = 'À toi'\n", encoding=encoding)
    outlast(command).refused("greet.py", "Save it as UTF-8")


def test_an_app_may_declare_its_encoding(outlast):
    app = "# coding: cp1252\nimport outlast\n@outlast.task\ndef price():\n    return '5 €'\n"
    Path("shop.py").write_text(app, encoding="cp1252")
    assert outlast("run shop.py:price --id a").json == "5 €"
