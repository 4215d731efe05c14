"""Runs in every status, the built-in agent, and LangGraph's threads."""

from pathlib import Path

import outlast
from tests.releases.apps.app import bulk
from tests.releases.stage import run
from tests.releases.subjects.thread import remember, texts_in

APP = "agents_app.py"
SETTLED = "done", "failed", "running", "rewound", "over-budget", "queued", "waiting", "paused"
RESULTS = {
    **{id: f"{id}: paid 1400" for id in SETTLED},
    "parked": "parked: paid by hand",
    "cancelled": None,
    "parent": "Hello. child: paid 1400",
    "parent/child": "child: paid 1400",
    "agent": "That is all.",
    "graph": "paid 7: True",
    "talk": ["One.", "Noted.", "Two.", "Noted."],
    "sundries": lambda then: f"{then['effects'][0]['key']} bird",
}
WHOLE = "look_up {0}", "look_up {0}", "refuse {0}", "write {0}", "pay {0}"
NOT_YET_RUN = {
    "queued": [body.format("queued") for body in WHOLE],
    "over-budget": [body.format("over-budget") for body in WHOLE[1:]],
    "agent": ["model 3"],
    "sundries": ["keyed"],
    "talk": ["look_up Two."] * 2,
}


def settle(id, **input):
    return run("app.py:settle", id, id=id, **input)


def fill(stage):
    Path("break-failed").touch()
    stage.kill_at("pay-parked", settle("parked"))
    stage.kill_at("read-running", settle("running"))
    for id, code in ("done", 0), ("failed", 1), ("parked", 3), ("rewound", 0):
        stage.do(*settle(id), exits=code)
    stage.do("rewind", "rewound", "4", "--note", "Once more")
    stage.do(*settle("over-budget"), "--budget", "usd=0.25", exits=3)
    stage.do(*settle("queued"), "--detach")
    for id in "waiting", "paused", "cancelled":
        stage.until_waiting(settle(id, asks=True), id)
    stage.do("pause", "paused")
    stage.do("cancel", "cancelled")
    stage.until_waiting(run("app.py:parent", "parent"), "parent", "parent/child")
    stage.until_waiting(run("agents_app.py:graph", "graph"), "graph")
    stage.until_waiting(run("agents_app.py:agent", "agent", goal="Pay."), "agent")
    stage.do(*run("agents_app.py:talk", "talk"))
    talk = stage.client.get("talk")
    talk.rewind(
        [output.checkpoint for output in talk.state().outputs if output.name == "look_up"][1]
    )
    talk.pause()
    sundries = run("app.py:sundries", "sundries", "--sandbox", "none")
    stage.do(*sundries, "--detach")
    stage.do("signal", "sundries", "early", '"bird"')
    stage.kill_at("keyed", sundries)
    remember(stage.store, "First.")


def move_on(stage, then):
    get = stage.client.get
    for id in "waiting", "paused", "parent/child", "graph":
        get(id).approve(then[id]["pending"][0]["call"])
    get("parked").resolve(then["parked"]["pending"][0]["call"], done="paid by hand")
    get("over-budget").resume(budget={"usd": 1})
    get("agent").signal("message", "No.")
    get("parent").signal("word", "Hello.")
    assert stage.is_imported or texts_in(stage.store, "talk") == ["One.", "Noted."]
    for id in "failed", "paused", "talk":
        get(id).resume()
    get("done").files("files")
    assert {name: Path("files/café", name).read_bytes() for name in bulk()} == bulk()


def verify(stage):
    assert remember(stage.store, "Second.") == ["First.", "Noted.", "Second.", "Noted."]
    assert stage.client.run(outlast.task(recall)()) == ["a broken mug", True]


async def recall():
    orders = outlast.memory("orders")
    return [await orders.get("done"), "done" in [f.key for f in await orders.search("mugs", 20)]]
