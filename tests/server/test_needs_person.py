import pytest

import outlast
from tests.server.api import listed, ok, start

pytestmark = pytest.mark.stores


def is_counted_right(api):
    return ok(api.http.get("/v1/server"))["need_person"] == len(listed(api, needs_person=True))


@pytest.mark.parametrize("deny", [False, True])
def test_an_approval_needs_a_person_until_it_is_answered(api, deny):
    run = start(api, "review")
    question = run.question()
    assert (question["text"], question["is_approval"]) == ("Send it?", True)
    assert run.needs_person()
    api.wait_until(lambda: is_counted_right(api))
    assert not ok(run.post("approve", call=question["call"], deny=deny))["needs_person"]
    run.until("waiting")
    assert (run.needs_person(), run.questions()) == (False, [])
    ok(run.post("signals/finish"))
    assert run.until("done")["result"] is not deny


def test_an_approval_counts_while_another_branch_runs(api):
    run = start(api, "busy_review", input={"gate": "gate"})
    call = run.question()["call"]
    assert (ok(run.get())["status"], run.needs_person()) == ("running", True)
    summary = ok(run.post("approve", call=call))
    assert (summary["status"], summary["needs_person"]) == ("running", False)
    (api.directory / "gate").touch()
    run.until("done")


@pytest.mark.long
def test_an_approval_that_timed_out_needs_nobody(api):
    run = start(api, "review", input={"timeout": 0.05})
    api.wait_until(lambda: "receive" in [call["name"] for call in ok(run.get())["pending"]])
    assert (run.needs_person(), run.questions()) == (False, [])


@pytest.mark.parametrize(("timeout", "counts"), [(None, True), (3600, False)])
def test_a_paused_run_is_not_listed_for_an_approval_that_can_time_out(api, timeout, counts):
    run = start(api, "review", input={"timeout": timeout})
    run.question()
    assert ok(run.post("pause"))["needs_person"] is counts
    assert run.questions()
    assert ok(run.post("resume"))["needs_person"]


def test_a_rewind_asks_afresh_and_a_cancel_withdraws_the_question(api):
    run = start(api, "review")
    ok(run.post("approve", call=run.question()["call"]))
    run.until("waiting")
    ok(run.post("rewind", checkpoint=2))
    run.question()
    assert run.needs_person()
    assert not ok(run.post("cancel"))["needs_person"]


def test_a_question_in_words_needs_a_person_once(api):
    run = start(api, "curious")
    question = run.question()
    assert (question["text"], question["is_approval"]) == ("Which one?", False)
    assert run.needs_person()
    ok(run.post("signals/message", value="That one"))
    api.wait_until(lambda: "answered" in [out["result"] for out in ok(run.get())["outputs"]])
    run.until("waiting")
    assert (run.needs_person(), run.questions()) == (False, [])


def test_an_imported_run_needs_a_person_until_it_is_rewound(api, tmp_path):
    run = start(api, "review")
    run.until("waiting")
    with outlast.sync.connect(api.store) as client:
        client.get(run.id).export(tmp_path / "archive")
    with outlast.sync.connect(tmp_path / "elsewhere") as client:
        copy = client.import_(tmp_path / "archive")
        assert [summary.needs_person for summary in client.list()] == [True]
        copy.fork(1, "fork")
        copy.rewind(1)
        assert [summary.needs_person for summary in client.list()] == [False, False]
