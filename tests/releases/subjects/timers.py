"""Runs in a sleep, between a retry's attempts, and in a wait that has a timeout.

Each is there twice: with a time that has passed when the fixture is opened, and one that has not.
"""

from tests.releases.stage import run

APP = "timers_app.py"
SECONDS = {"due": 20, "distant": 200 * 365 * 86_400}
"""The first is long enough for the maker to stop the run before it wakes."""
ENDS = {"nap": "paid 1", "insist": "paid 2: No answer.", "listen": "paid 3: silence"}
RESULTS = {f"{task}-{when}": end for task, end in ENDS.items() for when in SECONDS}
RESULTS["listen-distant"] = "Hello."
NOT_YET_RUN = {id: [f"ring {id}"] for id in ("insist-due", "insist-distant")}


def fill(stage):
    for when, seconds in SECONDS.items():
        for task in ENDS:
            id = f"{task}-{when}"
            stage.until_waiting(run(f"{APP}:{task}", id, id=id, seconds=seconds), id)


def move_on(stage, then):
    stage.wait_for("done", *(f"{task}-due" for task in ENDS))
    for task in ENDS:
        now = stage.states()[id := f"{task}-distant"]
        assert (now["status"], now["wake_at"]) == ("waiting", then[id]["wake_at"])
    for id in "nap-distant", "insist-distant":
        stage.client.get(id).resolve(stage.pending(id), retry=True)
    stage.client.get("listen-distant").signal("word", "Hello.")
