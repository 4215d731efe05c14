"""Limits and priorities, over HTTP and on the command line of the same store."""

from outlast.cli import invoke
from tests.server.process import Served
from tests.support.worker import wait_until

APP = """
import outlast

@outlast.task(limit=outlast.Limit("the desk", concurrency=1))
async def visit() -> None:
    await outlast.receive("go")
"""


def test_a_limit_is_listed_with_its_line_in_order_of_priority(tmp_path, capfd):
    (tmp_path / "desk.py").write_text(APP)
    with Served(tmp_path, tmp_path / "desk.py") as served:
        served.http.post("/v1/runs", json={"task": "visit", "id": "first"})
        served.wait_for("first", "waiting")
        for id, priority in ("usual", 0), ("urgent", 5):
            served.http.post("/v1/runs", json={"task": "visit", "id": id, "priority": priority})
        wait_until(lambda: served.http.get("/v1/runs/urgent").json()["held_by"], "it was held")

        [desk] = served.http.get("/v1/limits").json()
        refused = served.http.post("/v1/runs", json={"task": "visit", "id": "x", "priority": 1001})
        assert invoke(["show", "urgent", "--store", str(served.store)]) == 0

    assert [desk[name] for name in ("name", "declared", "holding")] == ["the desk", True, 1]
    assert [(w["run"], w["priority"]) for w in desk["waiters"]] == [("urgent", 5), ("usual", 0)]
    assert refused.status_code == 400
    assert "the limit 'the desk'" in capfd.readouterr().out
