"""Runs and calls that limits hold, schedules, handlers, labels, priorities and questions."""

from pathlib import Path

from tests.releases.stage import run
from tests.support.worker import wait_until

APP = "crowds_app.py"
RESULTS = {
    "holder": "paid 5",
    "held": "paid 6",
    "thirst": 3,
    "later": "reported",
    "report": "reported",
    "heard": None,
    "unheard": None,
    "page": lambda state: f"{state['input']['event']['run']} failed",
}
NOT_YET_RUN = {"holder": ["pay refund"], "held": ["pay held", "pay refund"], "thirst": ["sip 2"]}


def task(name, id, /, *flags, **input):
    return run(f"{APP}:{name}", id, *flags, **input)


def wait_for_runs(stage, task, count):
    wait_until(lambda: len(stage.client.list("done", task=task)) == count, (task, count))


def fill(stage):
    Path("scarce").touch()
    with stage.running("worker", APP):
        stage.do(*task("ticket", "holder", "--detach", customer="Ann", id="holder"))
        stage.wait_for("waiting", "holder")
        urgent = "--detach", "--priority", "7", "--label", "customer=Ann"
        stage.do(*task("ticket", "held", *urgent, customer="Ann", id="held"))
        stage.do(*task("thirst", "thirst", "--detach"))
        stage.do(*task("doomed", "heard", "--detach"))
        stage.client.pause_schedule("leap")
        stage.client.trigger_schedule("rare")
        stage.wait_for("waiting", "thirst")
        for name in "page", "report":
            wait_for_runs(stage, name, 1)
    stage.do(*task("doomed", "unheard"), exits=1)  # Its event waits for a worker.
    stage.do(*task("report", "later", "--detach", "--start-at", "1s"))


def move_on(stage, then):
    for id, cents in ("holder", 5), ("held", 6):
        stage.wait_for("waiting", id)
        refund = {"id": "refund", "cents": cents}
        stage.client.get(id).resolve(stage.pending(id), done=refund, by="Bo", comment="Fair.")
    if not stage.is_imported:
        wait_for_runs(stage, "page", 2)


def verify(stage):
    assert [run.id for run in stage.client.list(labels={"customer": "Ann"})] == ["held"]
    schedules = {each.id: (each.paused, bool(each.last_run)) for each in stage.client.schedules()}
    assert schedules == {"leap": (True, False), "rare": (False, True)}
