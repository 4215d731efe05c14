"""The horizon benchmark counts truly: a small task, with real kills at known turns."""

import itertools
from dataclasses import replace
from xml.etree import ElementTree

import pytest

from benchmarks.horizon import task as t
from benchmarks.horizon import tasks, trial
from benchmarks.horizon.chart import chart
from benchmarks.horizon.checklist import checks_passed
from benchmarks.horizon.kills import Kill, best_interval, seeded_kills
from benchmarks.horizon.report import Results, tables
from benchmarks.horizon.trial import Result, Trial, run_trial
from benchmarks.horizon.ways import CRASH_LOOP
from tests.support.sandboxes import require
from tests.support.worker import fork_with

FETCH = "import urllib.request as r; print(r.urlopen('http://127.0.0.1:8000/b').read())"
SMALL = t.Task(
    name="small",
    package="none==0",
    wheels=(),
    goal="Write two files.",
    checklist=[
        t.Command("a is written", "grep one a"),
        t.Received("people are told", "comment", "Halfway"),
        t.Command("b is written", "grep two b"),
    ],
    solution=[
        t.look("ls"),
        t.write("a", "one"),
        t.start_service("web", "python3 -m http.server 8000", 8000),
        t.comment("Halfway there."),
        t.look("cat a", "one"),
        t.write("b", "two"),
        t.look(f'python3 -c "{FETCH}"', "two"),
    ],
)
AS_THE_EFFECT_LANDS = Kill(4, delay_s=100)
IN_THE_SIXTH_REPLY = Kill(6, delay_s=0)


@pytest.fixture
def play(tmp_path, monkeypatch):
    require("bubblewrap")
    fork_with(monkeypatch, "benchmarks.horizon.preload")

    def play(way, kills, task=SMALL):
        schedule = itertools.chain(kills, itertools.repeat(None))
        monkeypatch.setattr(trial, "seeded_kills", lambda *_: schedule)
        return run_trial(Trial(task, tmp_path, way, every=1, interval=3))

    return play


@pytest.mark.long
@pytest.mark.parametrize(
    ("way", "kill", "turns_redone", "effects_repeated"),
    [
        ("restart", IN_THE_SIXTH_REPLY, 6, 1),
        ("transcript", IN_THE_SIXTH_REPLY, 3, 0),
        ("pause", IN_THE_SIXTH_REPLY, 3, 1),
        ("outlast", IN_THE_SIXTH_REPLY, 1, 0),
        ("transcript", AS_THE_EFFECT_LANDS, 2, 0),
        ("pause", AS_THE_EFFECT_LANDS, 1, 1),
        ("outlast", AS_THE_EFFECT_LANDS, 0, 0),
    ],
)
def test_each_way_redoes_what_it_has_lost(play, way, kill, turns_redone, effects_repeated):
    result = play(way, [kill])

    assert (result.finished, result.attempts, result.fault()) == (True, 2, None)
    assert (result.turns_redone, result.effects_repeated) == (turns_redone, effects_repeated)
    assert result.turns == len(SMALL.solution) + 1 + turns_redone


@pytest.mark.long
def test_a_way_that_never_gets_to_the_end_stops_at_the_cap_with_its_best_progress(play):
    kills = itertools.chain([Kill(5, 0)], itertools.repeat(Kill(2, 0)))
    result = play("restart", kills, replace(SMALL, solution=SMALL.solution[:5]))

    assert (result.finished, result.turns, result.passed, result.fault()) == (False, 15, 2, None)


@pytest.mark.long
def test_with_the_transcript_a_command_that_was_cut_off_waits_for_the_changes_before_it(play):
    task = replace(SMALL, solution=[t.change("mkdir once"), *SMALL.solution])

    assert play("transcript", [Kill(1, delay_s=0.002)], task).finished


@pytest.mark.long
def test_outlast_does_not_finish_when_it_is_always_killed_before_a_checkpoint(play):
    result = play("outlast", itertools.repeat(Kill(1, 0)))

    assert (result.finished, result.error, result.fault()) == (False, CRASH_LOOP, None)


@pytest.mark.long
def test_a_turn_that_goes_wrong_is_a_fault(play):
    result = play("outlast", [], replace(SMALL, solution=[t.look("cat absent")]))

    assert "Turn 0 went wrong" in result.fault()


def test_progress_ends_at_the_first_check_that_fails(tmp_path):
    require("bubblewrap")
    (tmp_path / "workspace").mkdir()
    (tmp_path / "workspace/a").write_text("one")
    (tmp_path / "workspace/b").write_text("two")

    assert checks_passed(SMALL, tmp_path, [("publish", "Halfway")]) == 1
    assert checks_passed(SMALL, tmp_path, [("comment", "Halfway")]) == 3


def test_a_seed_gives_the_same_kills_at_the_rate_asked_for():
    first, second = ([*itertools.islice(seeded_kills("0", 20), 2000)] for _ in range(2))

    assert first == second
    assert sum(kill.turn for kill in first) / len(first) == pytest.approx(20, rel=0.05)


def test_the_best_interval_is_youngs_for_rare_kills_and_shorter_for_frequent_ones():
    assert best_interval(5000, pause_s=4, turn_s=1) == pytest.approx((2 * 5000 * 4) ** 0.5, abs=4)
    assert best_interval(2, pause_s=4, turn_s=1) == 2


@pytest.mark.parametrize("name", tasks.NAMES)
def test_every_task_is_long_and_pinned(name):
    task = tasks.load(name)

    assert (task.name, len(task.solution) >= 50, len(task.checklist) >= 5) == (name, True, True)
    assert all("==" in pin for pin in [task.package, *task.wheels])


def test_the_report_sums_the_tasks_up():
    done = Result("a", "outlast", 10, None, checks=4, passed=4, answer="Done.", tokens=1_000_000)
    killed = [done, replace(done, task="b", passed=2, answer=None, turns_redone=7)]
    unkilled = [replace(done, way="restart", every=None, seconds=50, pauses_s=[0.5])]
    unkilled.append(replace(done, every=None, seconds=51))
    results = Results(None, 0, unkilled[:1], unkilled, killed)
    rows = [
        [cell.strip() for cell in line.split("|")[1:-1]] for line in tables(results).split("\n")
    ]

    assert ["10 turns", "Outlast", "1 of 2", "75%", "2.00 M, unfinished", "7", "0", "0"] in rows
    assert ["all", "50.0 s", "51.0 s", "2.0%"] in rows
    assert "Outlast" in ElementTree.fromstring(chart(results)).itertext()
