"""The rarer entries and tables: every reason to park, forks, undoing, clean-up and `gc`."""

import signal
from datetime import timedelta
from pathlib import Path

from tests.releases.stage import run
from tests.support.worker import wait_until

APP = "upsets_app.py"
AGES = timedelta(days=200 * 365)
RESULTS = {
    "pruned": "Hello.",
    "mishaps": "posted Hello.",
    "drained": "Hello.",
    "idle": "Hello.",
    "forked": "booked forked Hello.",
    "fork": "booked forked Hello.",
    "undone": "booked undone Hello.",
    "undoing": "booked undoing Hello.",
    "overdue": "booked overdue Hello.",
    "cancelling": None,
    "guardian": "booked child Early. Hello.",
    "guardian/child": "booked child Early.",
    "diverged": "paid 2 Hello.",
    "crash-loop": "survived",
    "misresolved": 7,
    "unanswered": "Hello.",
}
NOT_YET_RUN = {
    "undoing": ["release booked undoing", "book undoing"],
    "cancelling": ["tidied Hello."],
    "diverged": ["pay fickle"],
}


def task(name, id, *flags, **input):
    return run(f"{APP}:{name}", id, *flags, **input)


def fill(stage):
    stage.until_waiting(task("hoard", "pruned"), "pruned")
    stage.client.gc(keep=1)
    for part in mishaps, rewinds, parkings, requests:
        part(stage)


def mishaps(stage):
    stage.kill_at("post", task("mishaps", "mishaps"))
    Path("gate-post").unlink()
    stage.until_waiting(task("mishaps", "mishaps"), "mishaps")
    stage.client.get("mishaps").resume(budget={"tokens": 100}, deadline=AGES)

    with stage.held_at("linger", task("busy", "drained", "--grace", "0")) as worker:
        worker.terminate()
        worker.wait()

    stage.until_waiting(task("doze", "idle"), "idle")
    stage.client.get("idle").pause()
    stage.client.get("idle").resume()
    stage.kill_at("doze", task("doze", "idle"))
    Path("gate-doze").unlink()
    stage.until_waiting(task("doze", "idle"), "idle")


def rewinds(stage):
    for id in "forked", "undone", "undoing":
        stage.until_waiting(task("trip", id, seat=id), id)
    stage.client.get("forked").fork(0, "fork")
    for id in "undone", "undoing":
        stage.client.get(id).rewind(0, undo=True)
    stage.until_waiting(task("trip", "undone", seat="undone"), "undone")


def parkings(stage):
    stage.until_waiting(overdue := task("trip", "overdue", seat="overdue"), "overdue")
    stage.client.get("overdue").resume(deadline=1)
    stage.do(*overdue, exits=3)

    Path("at-first").touch()
    stage.until_waiting(task("fickle", "diverged"), "diverged")
    Path("at-first").unlink()
    stage.client.get("diverged").signal("word", "Hello.")
    stage.do(*task("fickle", "diverged"), exits=3)

    Path("poison").touch()
    for code in 1, 1, 1, 1, 1, 3:
        stage.do(*task("poisoned", "crash-loop"), exits=code)

    stage.kill_at("count", stocktake := task("odd_stocktake", "misresolved"))
    stage.do(*stocktake, exits=3)
    stage.client.get("misresolved").resolve(stage.pending("misresolved"), done=8)
    stage.do(*stocktake, exits=3)


def requests(stage):
    get = stage.client.get

    def wait_at(id, result):
        def is_there():
            state = get(id).state()
            return state.status == "waiting" and result in [o.result for o in state.outputs]

        wait_until(is_there, (id, result))

    with stage.running(*task("tidy", "cancelling")):
        stage.wait_for("waiting", "cancelling")
        get("cancelling").cancel()
        wait_at("cancelling", "paid 1")

    with stage.running(*task("guardian", "guardian")):
        stage.wait_for("waiting", "guardian", "guardian/child")
        get("guardian/child").signal("word", "Early.")
        wait_at("guardian", "booked child Early.")

    # A worker that holds the lease and answers nothing leaves the signal in the inbox.
    with stage.held_at("linger", task("busy", "unanswered", "--lease", "30")) as worker:
        worker.send_signal(signal.SIGSTOP)
        get("unanswered").signal("word", "Hello.", key="once")


def move_on(stage, then):
    get = stage.client.get
    get("mishaps").files("files", half_done=True)
    assert Path("files/spoilt").read_text() == "Half."
    get("overdue").resume(deadline=AGES)
    get("diverged").resume(accept=True)
    get("crash-loop").resume()
    get("misresolved").resolve(then["misresolved"]["pending"][0]["call"], done=7)
    if stage.is_imported:  # An archive has no inbox.
        get("unanswered").signal("word", "Hello.")
    told = "guardian/child", "diverged", "crash-loop", "misresolved", "unanswered"
    for id in then.keys() - told:
        get(id).signal("word", "Hello.")
