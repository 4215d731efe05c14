import json
import math

import pytest

import outlast
from outlast.state.json_text import as_json_text
from tests.server.api import Run, listed, ok, post, refused, start
from tests.server.process import route


@pytest.mark.stores
def test_a_started_run_has_the_state_that_the_client_reports(api):
    options = {"goal": "Say it", "constraints": ["Once"], "budget": {"usd": 2}, "deadline": 3600}
    run = start(api, "echo", input={"value": 7}, **options)
    state = run.until("done")
    assert (state["result"], state["goal"], state["constraints"]) == (7, "Say it", ["Once"])
    assert state["budget"]["limit"] == {"usd": 2}
    assert state["deadline"]
    with outlast.sync.connect(api.store) as client:
        assert state == json.loads(as_json_text(client.get(run.id).state()))
    assert ok(run.get(at=0))["outputs"] == ok(run.get(outputs=False))["outputs"] == []
    refused(run.get(at=9), 400, "UsageError", "checkpoints 0 to")


@pytest.mark.stores
def test_starting_again_changes_nothing_and_other_input_is_refused(api):
    run = start(api, "echo", input={"value": 1})
    run.until("done")
    log, body = run.log(), {"task": "echo", "id": run.id, "input": {"value": 1}}
    assert ok(post(api, "/v1/runs", body))["status"] == "done"
    refused(post(api, "/v1/runs", body | {"input": {}}), 400, "UsageError", "other input")
    assert run.log() == log


@pytest.mark.parametrize(
    ("change", "status", "kind", "words"),
    [
        ({"task": "app.py:echo"}, 400, "UsageError", "It has: blocking, build"),
        ({"id": "a\0"}, 400, "UsageError", "control characters"),
        ({"id": ""}, 400, "UsageError", "1 to 512"),
        ({"input": {"valeu": 1}}, 400, "UsageError", "valeu"),
        ({"input": []}, 422, "BadRequest", "body.input"),
        ({"source": "."}, 422, "BadRequest", "body.source"),
        ({"budget": {"usd": math.nan}}, 400, "UsageError", "usd"),
        ({"budget": {"a\0": 1}}, 400, "UsageError", "control characters"),
        ({"deadline": math.inf}, 400, "UsageError", "seconds"),
        ({"deadline": "0001-01-01T00:00:00"}, 400, "UsageError", "deadline"),
        ({"deadline": "0001-01-01T00:00:00+10:00"}, 400, "UsageError", "deadline"),
        ({"deadline": "9999-12-31T23:59:59"}, 400, "UsageError", "deadline"),
    ],
    ids=ascii,
)
def test_a_bad_start_names_its_cause_and_makes_no_run(api, change, status, kind, words):
    id = f"refused {change!a}"
    refused(post(api, "/v1/runs", {"task": "echo", "id": id} | change), status, kind, words)
    assert not listed(api, search=id)


@pytest.mark.stores
def test_any_id_works_when_it_is_escaped(api):
    ids = ["a/b", "a/b/log", "a/signals/b", "/a//", "50%", "a%2Fb", "a b+c?#", "été/😀", "it's"]
    runs = [start(api, "listen", id) for id in ids]
    for run in runs:
        assert ok(run.post("signals/word", value=run.id))["id"] == run.id
    for run in runs:
        assert run.until("done")["result"] == [run.id]
        assert run.log()[-1][1]["name"] == "done"


def test_a_slash_may_be_sent_as_it_is(api):
    run = start(api, "listen", "team/one", {"name": "cancel"})
    ok(api.http.post("/v1/runs/team/one/signals/cancel"))
    assert run.until("done")["result"] == [None]
    assert ok(api.http.get("/v1/runs/team/one"))["id"] == run.id
    assert ok(api.http.get("/v1/runs/team/one/timeline"))["state"]["id"] == run.id


@pytest.mark.stores
def test_pages_hold_each_run_once_though_more_are_started(api):
    ids = [start(api, "echo", f"paged-{n}").id for n in range(4)]
    first = ok(api.http.get("/v1/runs?search=paged-&limit=2"))
    start(api, "echo", "paged-late")
    second = ok(api.http.get(f"/v1/runs?search=paged-&limit=2&before={first['next']}"))
    assert [run["id"] for run in first["runs"] + second["runs"]] == ids[::-1]
    assert second["next"] is None


@pytest.mark.stores
def test_each_filter_narrows_the_list(api):
    start(api, "family", "Sift_1").until("done")
    start(api, "doubtful", "sift%2").until("parked")
    assert listed(api, search="SIFT") == ["sift%2", "Sift_1/child", "Sift_1"]
    assert listed(api, search="sift%") == ["sift%2"]
    assert listed(api, search="sift", status="parked") == ["sift%2"]
    assert listed(api, search="sift", task="family") == ["Sift_1"]
    assert listed(api, search="sift", needs_person=True) == ["sift%2"]
    assert listed(api, search="sift_", needs_person=False) == ["Sift_1/child", "Sift_1"]
    assert listed(api, parent="Sift_1", search="") == ["Sift_1/child"]
    refused(api.http.get("/v1/runs?search=%00"), 400, "UsageError", "control characters")


@pytest.mark.stores
def test_a_signal_with_a_repeated_key_is_dropped(api):
    run = start(api, "listen", input={"name": "a/b", "times": 2})
    for value, key in ("first", "k"), ("again", "k"), ("second", None):
        ok(run.post("signals/a%2Fb", value=value, key=key))
    assert run.until("done")["result"] == ["first", "second"]
    refused(run.post("signals/a%2Fb"), 400, "UsageError", "is done")


@pytest.mark.stores
@pytest.mark.parametrize(
    ("sent", "shown"),
    [("a\ud800\0\nb", "a\ud800\0\nb"), ({"\udc80": [math.nan]}, {"\udc80": ["NaN"]}), (2**80,) * 2],
    ids=["text", "nan", "huge"],
)
def test_awkward_values_come_back_as_strict_json(api, sent, shown):
    echo = start(api, "echo", input={"value": sent}, goal="\ud800\0")
    listener = start(api, "listen")
    ok(listener.post("signals/word", value=sent))
    assert echo.until("done")["result"] == shown
    assert listener.until("done")["result"] == [shown]
    assert [line["value"] for _, line in echo.log() if line["name"] == "seen"] == [shown]
    for verb in "", "timeline", "diff":
        ok(echo.get(verb))
        ok(listener.get(verb))


@pytest.mark.parametrize("depth", [100, 250, 400, 480, 900, 100_000])
def test_a_deeply_nested_value_is_refused_or_can_be_read_back(api, depth):
    run, value = start(api, "listen"), "[" * depth + "]" * depth
    for path, body in (
        (route(run.id, "signals/word"), f'{{"value": {value}}}'),
        ("/v1/runs", f'{{"task": "echo", "id": "{run.id}+", "input": {{"value": {value}}}}}'),
    ):
        reply = api.http.post(path, content=body, headers={"Content-Type": "application/json"})
        if reply.status_code != 400:
            taker = Run(api, ok(reply)["id"])
            api.wait_until(lambda taker=taker: ok(taker.get())["status"] in ("done", "failed"))
            assert "[[[" in taker.get("timeline").text
            assert taker.log()


@pytest.mark.stores
def test_a_run_is_paused_resumed_and_cancelled(api):
    run = start(api, "listen")
    run.until("waiting")
    assert ok(run.post("pause"))["status"] == "paused"
    assert ok(api.http.post(route(run.id, "resume")))["status"] != "paused"
    run.until("waiting")
    ok(run.post("cancel"))
    run.until("cancelled")
    refused(run.post("resume"), 400, "UsageError", "is cancelled")


def test_a_larger_budget_lets_a_conversation_go_on(api):
    run = start(api, "chat", budget={"usd": 1})
    assert run.until("parked")["reason"] == "budget"
    refused(run.post("resume", accept=True), 400, "UsageError", "has not diverged")
    ok(run.post("resume", budget={"usd": 5}))
    run.until("done")
    assert [m["text"] for m in ok(run.get("conversation"))] == ["one", "ONE", "two", "TWO"]
    assert [m["text"] for m in ok(run.get("conversation", at=1))] == ["one", "ONE"]


@pytest.mark.stores
def test_an_effect_in_doubt_is_retried_then_settled_with_null(api):
    run = start(api, "doubtful")
    call = run.until("parked")["pending"][0]["call"]
    refused(run.post("resolve", call=call), 400, "UsageError", "exactly one")
    refused(run.post("resolve", call="c99", retry=True), 400, "UsageError", "no call 'c99'")
    ok(run.post("resolve", call=call, retry=True))
    run.until("parked")
    assert not ok(run.post("resolve", call=call, done=None))["needs_person"]
    assert [effect["status"] for effect in run.until("done")["effects"]] == ["done"]


def test_an_effect_that_is_said_to_have_failed_fails_its_run(api):
    run = start(api, "doubtful")
    ok(run.post("resolve", call=run.until("parked")["pending"][0]["call"], fail=True))
    assert run.until("failed")["error"]["type"] == "NotDone"
    assert "resolved as failed" in ok(run.get("timeline"))["why"]


@pytest.mark.stores
def test_a_rewind_does_what_its_preview_said(api):
    run = start(api, "review")
    run.until("waiting")
    log, preview = run.log(), ok(run.post("rewind", checkpoint=1, dry_run=True))
    assert [change["path"] for change in preview["files"]] == ["reply.txt"]
    assert run.log() == log
    assert ok(run.post("rewind", checkpoint=1, note="Shorter")) == preview
    assert "Shorter" in str(run.until("waiting")["notes"])


@pytest.mark.stores
def test_a_fork_goes_on_by_itself(api):
    run = start(api, "review")
    run.until("waiting")
    fork = Run(api, ok(run.post("fork", checkpoint=1, id=f"{run.id}/fork"))["id"])
    ok(fork.post("approve", call=fork.question()["call"]))
    ok(fork.post("signals/finish"))
    assert fork.until("done")["result"] is True
    assert run.needs_person()
    refused(run.post("fork", checkpoint=1, id=fork.id), 400, "UsageError", fork.id)


def test_the_log_starts_after_the_last_event_that_was_seen(api):
    run = start(api, "echo")
    run.until("done")
    log = run.log()
    assert [id for id, _ in log] == [line["seq"] for _, line in log] == [*range(1, len(log) + 1)]
    assert run.log(after=2) == log[2:]
    reply = api.http.get(route(run.id, "log?after=1"), headers={"Last-Event-ID": f"{len(log) - 1}"})
    assert reply.headers["content-type"].startswith("text/event-stream")
    assert reply.text.count("data: ") == 1


def test_a_timeline_has_an_effect_in_doubt_in_one_place(api):
    run = start(api, "doubtful")
    run.until("parked")
    timeline = ok(run.get("timeline"))
    assert (len(timeline["doubts"]), timeline["state"]["effects"]) == (1, [])


def test_a_timeline_is_sent_again_only_once_it_has_changed(api):
    run = start(api, "listen")
    run.until("waiting")
    path, seen = route(run.id, "timeline"), {"If-None-Match": run.get("timeline").headers["etag"]}
    assert api.http.get(path, headers=seen).status_code == 304
    ok(run.post("pause"))
    assert ok(api.http.get(path, headers=seen))["state"]["status"] == "paused"


def test_a_timeline_is_sent_again_once_a_child_needs_something_else(api):
    run = start(api, "guardian")
    child = Run(api, f"{run.id}/child")
    child.until("waiting")
    run.until("waiting")
    path, seen = route(run.id, "timeline"), {"If-None-Match": run.get("timeline").headers["etag"]}
    ok(child.post("pause"))
    assert f"resume {child.id}" in ok(api.http.get(path, headers=seen))["state"]["next"]


def test_what_is_not_there_is_named_in_json(api):
    for verb in "", "log", "timeline", "conversation", "diff", "patch", "files":
        refused(Run(api, "nobody").get(verb), 404, "RunNotFound", "'nobody'")
    refused(api.http.get("/v2"), 404, "NotFound", "openapi.json")
    refused(api.http.get("/console/nothing.js"), 404, "NotFound")
    refused(api.http.delete("/v1/runs/nobody"), 405, "BadRequest", "Method Not Allowed")
    refused(api.http.post("/v1/runs", content="{"), 422, "BadRequest", "application/json")
    refused(api.http.get("/v1/runs?limit=0"), 422, "BadRequest", "query.limit")


@pytest.mark.stores
def test_a_question_takes_one_answer_that_fits(api):
    run = start(api, "haggle")
    state = run.until("waiting")
    [asked] = state["pending"]
    call = asked["call"]
    assert (asked["question"], asked["schema"]) == ("How much?", {"type": "integer"})
    for _ in range(2):
        assert ok(run.post("signals/aside", key="once"))["seq"] == state["seq"]

    refused(run.post("resolve", call=call, done="forty"), 400, "UsageError", "a whole number")
    ok(run.post("resolve", call=call, done=40, by="Ann", comment="agreed"))
    refused(run.post("resolve", call=call, done=41), 400, "UsageError", "answered with 40 by Ann")
    assert run.until("waiting")["generation"] == 1
    assert [output["result"] for output in ok(run.get(generation=0))["outputs"]] == [40]
