"""Schedules and labels, over HTTP and on the command line of the same store."""

import json

import pytest

from outlast.cli import invoke
from tests.server.process import Served
from tests.support.worker import wait_until

APP = """
import outlast

@outlast.task
async def report(fails: bool = False) -> None:
    assert not fails

outlast.schedule(report(), "reports/leap", cron="0 3 29 2 *", timezone="Europe/Oslo")
"""


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    home = tmp_path_factory.mktemp("schedules")
    (home / "reports.py").write_text(APP)
    with Served(home, home / "reports.py") as served:
        wait_until(lambda: served.http.get("/v1/schedules").json(), "the schedule")
        yield served


@pytest.fixture
def cli(served, capfd):
    def cli(*words):
        assert invoke([*words, "--store", str(served.store)]) == 0
        return capfd.readouterr().out

    return cli


def test_a_schedule_is_paused_triggered_and_resumed(served, cli):
    assert served.http.post("/v1/schedules/reports/leap/pause", json={}).json()["paused"]
    assert cli("schedules").split()[-1] == "paused"
    run = served.http.post("/v1/schedules/reports%2Fleap/trigger", json={}).json()["last_run"]
    served.wait_for(run["id"], "done")
    [listed] = json.loads(cli("schedules", "--resume", "reports/leap", "--json"))
    assert (listed["last_run"]["status"], listed["next_at"][4:]) == (
        "done",
        "-02-29T02:00:00+00:00",
    )
    assert served.http.post("/v1/schedules/other/resume", json={}).status_code == 400


def test_a_trigger_that_repeats_its_key_replies_with_the_same_run(served):
    def trigger(key):
        return served.http.post("/v1/schedules/reports/leap/trigger", json={"key": key})

    ids = [trigger(key).json()["last_run"]["id"] for key in ("one", "two", "one")]

    assert ids == ["reports/leap@one", "reports/leap@two", "reports/leap@one"]
    assert trigger("2032-02-29T02:00:00Z").status_code == 422  # That is a tick's name.
    for id in ids:
        served.wait_for(id, "done")


def test_runs_are_found_by_label_and_by_their_need_for_attention(served, cli):
    for id, more in {"a": {"input": {"fails": True}}, "b": {"start_at": 3600}}.items():
        body = {"task": "report", "id": id, "labels": {"team": "x", "who": id}, **more}
        assert served.http.post("/v1/runs", json=body).json()["labels"] == body["labels"]
    served.wait_for("a", "failed")

    def found(**query):
        return [run["id"] for run in served.http.get("/v1/runs", params=query).json()["runs"]]

    assert found(label="team=x") == ["b", "a"]
    assert found(label=["team=x", "who=b"]) == found(status="queued") == ["b"]
    assert (found(needs_attention=True), found(needs_person=True)) == (["a"], [])
    assert served.http.get("/v1/runs", params={"label": "team"}).status_code == 400
    newest = cli("ls", "--task", "report", "--label", "team=x", "--count", "1", "--json")
    assert [run["id"] for run in json.loads(newest)] == ["b"]
