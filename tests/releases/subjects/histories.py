"""`patched`, inherited effects, unread signals, exact values, vectors, and a refused commit."""

from pathlib import Path

from tests.releases.stage import CWD, run
from tests.support.worker import wait_until

APP = "histories_app.py"
POSTGRES = "pgvector"
EXPORTS_ALL = True
RESULTS = {
    "veteran": ["paid 1", "paid 2"],
    "sponsor": "paid 1",
    "sponsor/child": "paid 1",
    "fork": "paid 1",
    "fork/child": "paid 1",
    "generations": "paid 2 Bye.",
    "oddities": "Refund Europe/Oslo",
    "librarian": "a kettle",
    "refused": "let in",
}
NOT_YET_RUN = {"veteran": ["pay fee 2"], "refused": ["unwelcome"]}
AFTER_IMPORT = ["embed kettle"]


def task(name, *flags):
    return run(f"{APP}:{name}", name, *flags)


def fill(stage):
    Path("old-code").touch()
    with stage.running("worker", APP):
        for name in "veteran", "sponsor", "generations", "oddities", "librarian":
            stage.do(*task(name, "--detach"))
            stage.wait_for("waiting", name)
        stage.tell("veteran")
        Path("old-code").unlink()
        stage.tell("veteran")
        stage.tell("sponsor", until="done")
        for _ in range(3):
            stage.tell("generations")
        wait_until(lambda: stage.client.get("generations").state().outputs[1:], "the payment")
        stage.wait_for("waiting", "generations")

    stage.client.get("sponsor").fork(0, "fork")
    stage.client.get("generations").rewind(0)
    stage.kill_at("generation-1", task("generations"))
    refuse_a_result(stage)


def refuse_a_result(stage):
    if stage.store == "store":
        rule = "CREATE TRIGGER picky BEFORE INSERT ON journal WHEN new.name = 'unwelcome' "
        rule, no_rule = rule + "BEGIN SELECT RAISE(ABORT, 'picky'); END", "DROP TRIGGER picky"
        flags = "--store", f"{CWD}/store"  # The stored error names the store.
    else:
        rule = "ALTER TABLE outlast.journal ADD CONSTRAINT picky CHECK (name <> 'unwelcome')"
        no_rule = "ALTER TABLE outlast.journal DROP CONSTRAINT picky"
        flags = ()
    stage.sql(rule)
    stage.do(*task("refused", *flags), exits=1)
    stage.sql(no_rule)


def move_on(stage, then):
    for id in "veteran", "oddities", "librarian":
        stage.client.get(id).signal("word")
    stage.client.get("generations").signal("note", "Bye.")
    stage.client.get("refused").resume()
