"""`drill`, as it is typed."""

import json
import re
import shlex
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tests.cli.terminal import calls, finished, read_until, wait_for

APP = Path(__file__).with_name("drilled_app.py").read_text()
SOUND = "drill shop.py:sound --scenario crash --boundary 'after-body greet#1'"
IN_DOUBT = "--scenario crash --boundary 'after-body pay#1'"


@pytest.fixture(autouse=True)
def _shop(outlast):
    Path("shop.py").write_text(APP)


@pytest.mark.long
def test_a_sound_task_passes_and_leaves_only_its_reports(outlast, monkeypatch):
    monkeypatch.setenv("OUTLAST_STORE", "real")
    before = {*Path().iterdir()}
    report = outlast("drill shop.py:sound --sample 1 --seed 7 --json --report r --junit j").json
    assert (report["passed"], report["seed"]) == (True, 7)
    scenarios = [trial["scenario"] for trial in report["trials"]]
    assert scenarios == ["crash", "deploy", "oom", "reload", "drain"]
    assert json.loads(Path("r").read_text()) == report
    assert len(ElementTree.parse("j").findall(".//testcase")) == 5
    assert {*Path().iterdir()} - before == {Path("r"), Path("j")}


@pytest.mark.long
def test_a_failure_gives_a_command_that_repeats_that_one_trial(outlast):
    Path("my shop.py").write_text(APP)
    order = json.dumps({"order": "it's $HOME <b>\x1b"})
    first = outlast(
        "drill 'my shop.py:pays_twice' --world 'my shop.py:world' --canned ask --sandbox none "
        """--signal 'a="x=y"' --signal 'b=" z"' --scenario crash,deploy --report r.html """
        "--upgrade shop.py:pays_twice --boundary 'after-body false_pay#1' --input",
        order,
    )
    assert first.code == 1, first.err
    assert "1 of 2 trials failed" in first.out
    assert "x=y z" in first.out
    assert calls() == ["first"]
    assert "it&#x27;s $HOME &lt;b&gt;" in Path("r.html").read_text()
    assert not Path(".outlast").exists()

    command = re.search("Repeat it: (.*)", first.out)[1]
    again = outlast(command, "--json")
    [trial] = json.loads(again.out)["trials"]
    assert (again.code, trial["scenario"], trial["repeat"]) == (1, "crash", command)
    assert trial["problems"][0] in first.out
    assert re.search(r"seed (\d+)", first.out)[1] in shlex.split(command)


@pytest.mark.long
def test_a_run_that_asks_fails_only_under_strict(outlast):
    lenient = outlast(f"drill shop.py:asks --world shop.py:world {IN_DOUBT}")
    assert (lenient.code, "fails under --strict" in lenient.out) == (0, True), lenient.err
    strict = outlast(f"drill shop.py:asks --world shop.py:world {IN_DOUBT} --strict")
    assert strict.code == 1
    assert re.search("Repeat it: .* --strict", strict.out)


@pytest.mark.long
def test_only_the_trial_of_a_stop_command_is_repeated_with_it(outlast):
    line = "drill shop.py:sound --scenario crash --sample 1 --stop 'kill -9' --json"
    crash, stop = outlast(line).json["trials"]
    assert "--stop" not in crash["repeat"]
    assert [t["scenario"] for t in outlast(stop["repeat"], "--json").json["trials"]] == ["stop"]


@pytest.mark.long
def test_an_upgrade_may_share_the_names_of_the_old_codes_modules(outlast):
    app = "from wording import WORD\n" + APP.replace('return "hello"', "return WORD")
    for version in ("old", "new"):
        Path(version).mkdir()
        Path(version, "shop.py").write_text(app)
        Path(version, "wording.py").write_text(f"WORD = {version!r}")
    result = outlast(
        "drill old/shop.py:sound --upgrade new/shop.py:sound --scenario crash,deploy "
        "--boundary 'before greet#1' --json"
    )
    crash, deploy = json.loads(result.out)["trials"]
    assert crash["outcome"] == "resumed"
    assert deploy["problems"] == ['result is "new", and was "old" in the clean run.']


@pytest.mark.long
@pytest.mark.parametrize("target", ["pkg/shop.py:asks", "pkg.shop:asks"])
def test_a_module_that_the_app_imports_sees_the_world_and_not_the_real_setting(
    outlast, monkeypatch, target
):
    monkeypatch.setenv("BANK", "real-bank")
    monkeypatch.syspath_prepend(".")
    Path("pkg").mkdir()
    Path("pkg/config.py").write_text("import os\nBANK = os.environ['BANK']")
    Path("pkg/shop.py").write_text(f"{APP}\nfrom pkg.config import BANK")
    try:
        result = outlast(f"drill {target} --world shop.py:world {IN_DOUBT} --json")
    finally:
        sys.modules.pop("pkg", None)
    assert result.json["trials"][0]["outcome"] == "asked"
    assert not Path("real-bank").exists()


@pytest.mark.long
def test_an_app_that_needs_the_world_to_import_needs_it_in_another_file(outlast):
    Path("needy.py").write_text(APP.replace('environ.get("BANK")', 'environ["BANK"]'))
    assert outlast(f"drill needy.py:asks --world shop.py:world {IN_DOUBT} --json").json["passed"]
    refusal = outlast("drill needy.py:asks --world needy.py:world")
    assert (refusal.code, "move the world to a file" in refusal.err) == (2, True)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--report missing/r.html", "cannot be written"),
        ("--junit .", "cannot be written"),
        ("--report r --junit ./r", "its own file"),
        ("--report r --scenario flood", "no scenario 'flood'"),
        ("--sample 0", "1 or more"),
        ("--signal a", "NAME=JSON"),
        ("--signal a=yes", "not JSON"),
        ("--source ''", "--source is empty"),
        ("--source missing", "missing"),
        ("--recording missing", "missing"),
        ("--sandbox docker", "bubblewrap, gvisor or none"),
        ("--world shop.py", "shop.py:world"),
        ("--world shop.py:earth", "no world 'earth'"),
        ("--world shop.py:undecorated", "contextlib.contextmanager"),
        ("--upgrade shop.py:gone", "no task 'gone'"),
        ("--input '{}'", "'order' is missing"),
    ],
)
def test_wrong_usage_is_refused_before_the_task_runs(outlast, flags, words):
    outlast(f"""drill shop.py:pays_twice --input '{{"order": "A"}}' {flags}""").refused(words)
    assert calls() == []
    assert not Path("r").exists()


def test_a_task_with_effects_is_refused_without_a_world(outlast, monkeypatch):
    monkeypatch.setenv("BANK", "real-bank")
    outlast("drill shop.py:asks").refused("pay", "--world")
    assert not Path("real-bank").exists()


@pytest.mark.long
def test_a_terminal_gets_a_progress_bar(outlast, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    process, screen = outlast.at_a_keyboard(SOUND)
    assert "Hello" not in read_until(screen, "1/1")
    assert "passed the drill" in finished(process).out


@pytest.mark.long
def test_sigterm_ends_the_drill_and_its_world(outlast):
    process = outlast.start("drill shop.py:endless --world shop.py:world")
    wait_for(calls)
    process.terminate()
    assert finished(process).code == 143
    assert not Path(calls()[0]).exists()
