"""The checker passes sound evidence, and fails each way of doctoring it."""

import subprocess
import sys

import pytest

from soak.chaos.checker import check
from soak.chaos.evidence import FAULTS, Entry
from soak.machine import ROOT
from tests.chaos.story import NEW, OLD, story

LOOK, SEND, LATE_SEND = range(3)
THOUGHT, TAKEOVER, RESUMED, EDITED = 2, 4, 5, 6


def figures(evidence):
    return {figure.name: figure for figure in check(evidence)}


def assert_finds(evidence, name, words):
    figure = figures(evidence)[name]
    assert not figure.right
    assert words in figure.text


def change(rows, index, **fields):
    rows[index] = rows[index]._replace(**fields)


@pytest.fixture
def evidence():
    return story()


@pytest.fixture
def run(evidence):
    return evidence.runs[evidence.started[0]]


@pytest.mark.parametrize("effect", ["publish", "notify", "ship"])
def test_sound_evidence_passes(effect):
    assert [figure.name for figure in check(story(effect)) if not figure.right] == ["faults"]


def test_it_loads_nothing_of_outlast():
    code = "import sys, soak.chaos.checker; sys.exit('outlast' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True)


def test_a_fault_counts_only_if_it_struck_a_run(evidence):
    assert "no freeze" not in figures(evidence)["faults"].text
    assert_finds(evidence, "faults", f"no {FAULTS[0]} struck")
    change(evidence.faults, 0, process="cedar.1")
    assert_finds(evidence, "faults", "no freeze struck")


def test_a_lost_checkpoint(evidence, run):
    del run.journal[THOUGHT]
    assert_finds(evidence, "checkpoints kept", "was acknowledged, and is lost")


def test_a_checkpoint_that_was_lost_and_made_again(evidence):
    evidence.tapes.append(evidence.tapes[0]._replace(receipt="an earlier one"))
    assert_finds(evidence, "checkpoints kept", "an earlier one was acknowledged")


def test_a_call_recorded_twice(evidence, run):
    run.journal.insert(EDITED, run.journal[EDITED])
    assert_finds(evidence, "checkpoints kept", "recorded 2 times")


def test_empty_tapes_prove_nothing(evidence):
    evidence.tapes.clear()
    assert_finds(evidence, "checkpoints kept", "on no tape")


@pytest.mark.parametrize("path", ["notes.txt", "stray.txt"])
def test_wrong_files(evidence, run, path):
    run.files[path] = "another digest"
    assert_finds(evidence, "final files", "right in 0 of 1")


@pytest.mark.parametrize("author", [f"{OLD} 1", f"{NEW} 0"])
def test_a_stale_commit_under_the_next_lease(evidence, run, author):
    run.journal[EDITED].value["by"] = author
    assert_finds(evidence, "one at a time", "the lease from entry 6 has results by")


def test_a_commit_between_two_leases(evidence, run):
    journal = run.journal
    journal[RESUMED], journal[EDITED] = journal[EDITED], journal[RESUMED]
    run.journal = [entry._replace(seq=seq) for seq, entry in enumerate(journal, start=1)]
    assert_finds(evidence, "one at a time", "entry 6 was committed under no lease")


def test_a_lease_that_begins_inside_another(evidence, run):
    change(run.journal, TAKEOVER, kind="event")
    assert_finds(evidence, "one at a time", "had not ended")


def test_two_processes_under_one_worker(evidence, run):
    run.journal[RESUMED].meta["worker"] = "old"
    assert_finds(evidence, "one at a time", "worker old has results by")


@pytest.mark.parametrize("field", ["seq", "checkpoint"])
def test_a_number_used_twice(evidence, run, field):
    change(run.journal, EDITED, **{field: 1})
    assert_finds(evidence, "one at a time", "not numbered in a row")


def test_a_late_request_is_counted(evidence):
    assert "1 shown to be late" in figures(evidence)["effects"].text


@pytest.mark.parametrize(
    "fault",
    [
        {"kind": "kill"},
        {"process": NEW},
        {"began": 2.5},
        {"began": 5.5},
        {"ended": 11},
    ],
    ids=["not held up", "another worker", "before the lease check", "too late", "not over"],
)
def test_a_repeat_that_no_fault_explains(evidence, fault):
    change(evidence.faults, 0, **fault)
    assert_finds(evidence, "effects", "not shown to be late")


def test_a_repeat_with_no_look_first(evidence):
    del evidence.requests[LOOK]
    assert_finds(evidence, "effects", "not shown to be late")


def test_a_repeat_after_too_early_a_look(evidence):
    change(evidence.requests, LOOK, time=5.5)
    assert_finds(evidence, "effects", "not shown to be late")


def test_a_repeat_of_what_had_already_arrived(evidence):
    change(evidence.faults, 0, ended=6)
    change(evidence.requests, LATE_SEND, time=6.2)
    assert_finds(evidence, "effects", "not shown to be late")


def test_a_repeat_after_a_clean_handover(evidence, run):
    run.journal[TAKEOVER].meta["cause"] = "drain"
    assert_finds(evidence, "effects", "not shown to be late")


def test_one_intent_excuses_one_request(evidence):
    evidence.requests.append(evidence.requests[LATE_SEND])
    assert_finds(evidence, "effects", "not shown to be late")


def test_a_plain_effect_is_never_sent_again():
    assert_finds(story("charge"), "effects", "repeated")


def test_an_idempotent_effect_keeps_its_key():
    evidence = story("publish")
    change(evidence.requests, SEND, key="another")
    assert_finds(evidence, "effects", "several keys")


def test_a_request_before_its_intent(evidence):
    change(evidence.requests, SEND, time=6.6)
    assert_finds(evidence, "effects", "without an intent")


def test_an_effect_that_never_arrived(evidence):
    evidence.requests.clear()
    assert_finds(evidence, "effects", "never arrived")


@pytest.mark.parametrize("status", ["running", "parked", "failed"])
def test_an_unfinished_run(evidence, run, status):
    run.status = status
    assert_finds(evidence, "runs finished", f"is {status}")


def test_a_lost_run(evidence):
    evidence.runs.clear()
    assert_finds(evidence, "runs finished", "is not in the store")


def test_a_run_that_skipped_a_call(evidence, run):
    del run.journal[EDITED]
    assert_finds(evidence, "runs finished", "differ from its script in ['edit 0']")


def test_a_turn_charged_twice(evidence, run):
    run.spent = 2
    assert_finds(evidence, "runs finished", "charged 2 for 1")


def test_an_attempt_that_was_cut_short_is_charged_too(evidence, run):
    run.journal.insert(TAKEOVER, Entry(0, 4, "started", "think", 9, None, {"spent": {}}, None))
    assert_finds(evidence, "runs finished", "charged 1 for 2")


def test_a_worker_that_died_by_itself(evidence):
    evidence.trouble.append("ash.1 exited with 1")
    assert_finds(evidence, "runs finished", "exited")
