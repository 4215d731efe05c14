"""`check app.py`."""

import json
from contextlib import closing
from importlib import import_module
from pathlib import Path

import apsw
import pytest

from outlast.runtime.scheduling import scheduler
from outlast.store.sqlite import FILE_NAME
from tests.cli.terminal import calls, edit, wait_for

QUOTE = '    await quote("tea")\n    await reserve("tea")\n'
EFFECT = "@outlast.effect(idempotent=True)\n"
SMS = EFFECT + "async def sms() -> None: ...\n\n\n"


@pytest.fixture(autouse=True)
def _short_standstill(monkeypatch):
    monkeypatch.setattr(scheduler, "STANDSTILL_S", 0.2)


def contents():
    with closing(apsw.Connection(f".outlast/{FILE_NAME}")) as database:
        tables = database.execute("select name from sqlite_master where type = 'table'").fetchall()
        return {name: database.execute(f'select * from "{name}"').fetchall() for (name,) in tables}


def check(outlast, flags=""):
    """The exit code, and the one run's outcome and message. Nothing is executed or written."""
    before = contents(), calls()
    result = outlast(f"check waits.py --json {flags}")
    assert (contents(), calls()) == before
    [replay] = json.loads(result.out)["replays"]
    return result.code, replay["outcome"], replay["message"]


@pytest.mark.long
@pytest.mark.parametrize(
    ("old", "new", "code", "outcome", "words"),
    [
        ('"first"', '"second"', 0, "resumes", []),
        (QUOTE, QUOTE + "    await label()\n", 0, "resumes", []),
        (QUOTE, '    await reserve("tea")\n', 0, "resumes", []),
        (QUOTE, "    await hold()\n" + QUOTE, 0, "unsure", ["quote(item='tea')"]),
        ('reserve("tea")', 'reserve("pie")', 1, "diverges", ["(item='pie')", "(item='tea')"]),
        ('quote("tea")', 'quote("pie")', 1, "diverges", ["(item='pie')", "(item='tea')"]),
        ("cents: int", "euros: int", 1, "fails", ["quote", "Price"]),
        (" -> Price:", ' -> "Gone":', 1, "fails", ["quote", "Gone"]),
        (QUOTE, QUOTE + "    1 / 0\n", 1, "fails", ["ZeroDivisionError"]),
        ("def order()", "def order(size: int)", 1, "fails", ["'size' is missing"]),
        ("def order()", "def purchase()", 0, "unknown_task", ["order"]),
    ],
)
def test_an_edit_is_judged_by_what_it_does_to_a_waiting_run(
    outlast, old, new, code, outcome, words
):
    outlast.leave_waiting("order", "a")
    import_module("outlast.runtime.declaring.task")._defined.clear()  # As in a new process.
    edit(old, new)

    found = check(outlast)
    assert found[:2] == (code, outcome), found
    assert [word for word in words if word not in found[2]] == [], found


@pytest.mark.long
@pytest.mark.parametrize(
    ("edits", "code", "outcome", "words"),
    [
        ({"quote": "price"}, 1, "unsure", "is not known"),
        ({QUOTE: "    await hold()\n" + QUOTE, "reserve": "book"}, 1, "unsure", "looks harmful"),
        ({"def order()": "def purchase()"}, 1, "unknown_task", "name='order'"),
        ({EFFECT: SMS + EFFECT, QUOTE: "    await sms()\n" + QUOTE}, 1, "diverges", "patched"),
        (
            {QUOTE: '    if outlast.patched("hold"):\n        await hold()\n' + QUOTE},
            0,
            "resumes",
            "",
        ),
    ],
)
def test_strict_passes_only_a_run_that_was_checked_in_full(outlast, edits, code, outcome, words):
    outlast.leave_waiting("order", "a")
    import_module("outlast.runtime.declaring.task")._defined.clear()  # As in a new process.
    import_module("outlast.runtime.declaring.definition")._defined.clear()
    for old, new in edits.items():
        edit(old, new)

    found = check(outlast, "--strict")
    assert found[:2] == (code, outcome), found
    assert words in found[2]


def test_a_renamed_step_with_no_effect_after_it_looks_harmless(outlast):
    outlast.leave_waiting("listen", "a")
    edit("quote", "price")
    result = outlast("check waits.py")
    assert result.code == 0
    assert "This looks harmless" in result.out
    assert "1 could be checked only in part" in result.out


def test_strict_asks_for_the_code(outlast):
    result = outlast("check --strict")
    assert result.code == 2
    assert "outlast check app.py --strict" in result.err


@pytest.mark.long
def test_a_step_added_before_recorded_steps_leaves_them_unchecked(outlast):
    outlast.leave_waiting("listen", "a")
    edit('    await quote("tea")\n    try', '    await hold()\n    await quote("pie")\n    try')
    assert check(outlast)[:2] == (0, "unsure")


def test_a_failed_run_would_resume_and_stays_failed(outlast):
    Path("broken").touch()
    assert outlast("run waits.py:order --id a").code == 1
    assert check(outlast)[:2] == (0, "resumes")


@pytest.mark.long
def test_a_run_on_a_live_worker_is_checked_and_left_alone(outlast):
    outlast("run waits.py:slow --id a --detach")
    outlast.worker()
    wait_for(lambda: "holding" in calls())
    edit("    await label()\n", "    await label()\n    return 'early'\n")

    assert "1 of 1 unfinished run would resume" in outlast("check waits.py").out
    assert list(Path(".outlast/work").rglob("label.txt"))
    Path("go").touch()
    state = outlast.until("a", "done")
    assert (state["result"], state["recoveries"]) == ("first", [])
    assert calls() == ["label", "holding", "quote"]


@pytest.mark.long
def test_each_broken_run_is_named_and_finished_ones_are_left_out(outlast):
    outlast("run app.py:squares --id done")
    outlast.leave_waiting("order", "a")
    edit('reserve("tea")', 'reserve("pie")')

    result = outlast("check waits.py")
    assert result.code == 1
    assert "Run 'a' would diverge. The task asks for reserve(item='pie')" in result.out
    assert "0 of 1 unfinished run would resume" in result.out


def test_no_hook_runs_for_an_effect_in_doubt(outlast):
    edit("effect(idempotent=True)", "effect(reconcile=lambda item: note('reconcile'))")
    edit('note("reserve")', "__import__('os')._exit(9)")
    assert outlast.in_a_process("run waits.py:order --id a").code == 9
    assert check(outlast)[:2] == (0, "resumes")


def test_no_child_is_spawned(outlast):
    outlast("run waits.py:parent --id a --detach")
    assert check(outlast)[:2] == (0, "resumes")
